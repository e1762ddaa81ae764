// Values that ranks combine in the middle of a local form. A kernel of the runtime gives each
// rank's term, even from an empty shard, and an all-reduce follows.

#include "dialect/aten/op.h"

static AsShape statistic_shape(const AsShape *of, unsigned dims) {
  AsShape shape = *of;
  shape.dtype = of->dtype == AS_F64 ? AS_F64 : AS_F32;
  for (int dim = 0; dim < shape.rank; dim++)
    shape.sizes[dim] = dims >> dim & 1 ? 1 : shape.sizes[dim];
  return shape;
}

int as_aten_widening(const AsShape *shape) {
  return AS_MAX(1, as_dtypes[AS_F32].bytes / as_dtypes[shape->dtype].bytes);
}

// All are live at the end, and the last has a term beside it. Its all-reduce may need two buffers.
void as_aten_expect_statistics(AsRule *rule, uint32_t factors, int count, int tensor,
                               unsigned dims) {
  AsShape shape = statistic_shape(as_rule_shape(rule, tensor), dims);
  as_rule_add_collective(rule,
                         (AsRuleCollective){AS_ALL_REDUCE, factors, count, as_shape_bytes(&shape)});
  rule->statistic_bytes = AS_MAX(rule->statistic_bytes, (count + 3) * as_shape_bytes(&shape));
}

static MlirType tensor_of(MlirContext context, AsDtype dtype) {
  MlirType element = mlirTypeParseGet(context, as_ref(as_dtypes[dtype].mlir_name));
  return mlirRankedTensorTypeGet(0, NULL, element, mlirAttributeGetNull());
}

static int64_t scratch_bytes(const AsLocal *local, AsAtenStatistic statistic) {
  const AsMachine *machine = local->program->machine;
  AsShape shape =
      as_example_local_shape(&machine->sizes, &local->placements[statistic.tensor], &machine->mesh,
                             as_rule_shape(local->strategy.rule, statistic.tensor));
  return as_shape_bytes(&shape) * as_aten_widening(&shape) * statistic.copies;
}

MlirValue as_aten_call_combine(AsAtenCall *call, AsAtenStatistic statistic) {
  AsLocal *local = call->local;
  AsProgramBuilder *program = local->program;
  MlirContext context = program->builder.context;
  AsShape shape =
      statistic_shape(as_rule_shape(local->strategy.rule, statistic.tensor), statistic.dims);
  shape.dtype = statistic.is_index ? AS_I64 : shape.dtype;
  AsPlacement terms = local->placements[statistic.tensor], combined = terms;
  for (AsAxes axes = statistic.axes | as_local_axes(local, statistic.tensor, statistic.dims); axes;
       axes &= axes - 1) {
    terms.axes[__builtin_ctz(axes)] = as_entry_partial(statistic.reduction);
    combined.axes[__builtin_ctz(axes)] = (AsEntry){0};
  }
  AsLayouts *layouts = as_machine_layouts(program->machine, &shape);
  int from = as_layouts_number(layouts, &terms), to = as_layouts_number(layouts, &combined);

  const AsFormula *bytes =
      as_sizes_local_bytes(&program->machine->sizes, &terms, &program->machine->mesh, &shape);
  if (statistic.copies > 0)
    as_aten_call_set(call, AS_ATTR_SCRATCH,
                     as_local_scratch_attribute(local, scratch_bytes(local, statistic)));
  MlirType type = as_program_builder_type(program, tensor_of(context, shape.dtype), layouts, from);
  return as_program_builder_reshard(program, as_aten_call_add(call, type, bytes), layouts, from,
                                    to);
}

MlirValue as_aten_call_reduce(const AsAtenCall *call, int operand, unsigned dims,
                              AsReduction reduction) {
  AsAtenCall term = as_aten_call_on(
      call, reduction == AS_REDUCE_MAX ? AS_ATEN_LOCAL "line_max" : AS_ATEN_LOCAL "line_sum",
      call->local->operands[operand]);
  as_aten_call_set_dims(&term, "dims", dims);
  return as_aten_call_combine(&term, (AsAtenStatistic){operand, dims, reduction});
}

// If the maximum loses a NaN, the sum still has it.
void as_aten_call_set_softmax_statistics(AsAtenCall *call, unsigned dims, bool finite) {
  MlirValue peak = as_aten_call_reduce(call, 0, dims, AS_REDUCE_MAX);
  AsAtenCall sum = as_aten_call_on(call, AS_ATEN_LOCAL "line_exp_sum", call->local->operands[0]);
  as_aten_call_set_tensor(&sum, "peak", peak);
  as_aten_call_set_dims(&sum, "dims", dims);
  if (finite)
    as_aten_call_set_integer(&sum, "finite", true);
  as_aten_call_set_tensor(call, "peak", peak);
  as_aten_call_set_tensor(call, "total",
                          as_aten_call_combine(&sum, (AsAtenStatistic){0, dims, .copies = 1}));
}

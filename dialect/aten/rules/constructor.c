// Ops that make a tensor from nothing. Each rank makes only its own part.

#include "dialect/aten/op.h"

// An operand lends only its type, and stays whole.
static bool filled(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  for (int dim = 0; dim < shape->rank; dim++)
    as_rule_place(op->rule, as_rule_add_factor(op->rule, shape->sizes[dim]),
                  op->rule->operand_count, dim, 1);
  return true;
}

static void place_on_device(AsAtenCall *call) {
  const AsLocal *local = call->local;
  as_aten_call_set(call, "device",
                   mlirFlatSymbolRefAttrGet(local->program->builder.context, as_ref("device")));
  as_aten_call_set(call, "dtype",
                   mlirTypeAttrGet(mlirShapedTypeGetElementType(local->result_types[0])));
}

static void localize_filled(AsAtenCall *call) {
  as_aten_call_set(call, "size",
                   as_aten_call_sizes(call, call->local->strategy.rule->operand_count));
  place_on_device(call);
}

static bool is_integer_or_absent(MlirAttribute attribute) {
  return mlirAttributeIsNull(attribute) || mlirAttributeIsAInteger(attribute);
}

// A range of floats rounds in a way that depends on where it starts, so it stays whole.
static bool arange(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  if (op->rule->operand_count != 0 || shape->rank != 1)
    return false;
  if ((shape->dtype == AS_I64 || shape->dtype == AS_I32) &&
      is_integer_or_absent(as_op_get(op->op, "start")) &&
      is_integer_or_absent(as_op_get(op->op, "step")) && filled(op)) {
    op->rule->factors[0].contiguous = true;
    op->rule->factors[0].scratch = 1;
  }
  return true;
}

static void apply(const AsAtenCall *call, const char *name, AsExtent other) {
  AsAtenCall next = as_aten_call_on(call, name, call->local->results[0]);
  as_aten_call_set(&next, "other", as_aten_call_extent(&next, other));
  as_aten_call_finish(&next);
}

static void localize_arange(AsAtenCall *call) {
  AsLocal *local = call->local;
  if (!as_local_is_split(local, 0, 0)) {
    place_on_device(call);
    return;
  }
  as_aten_call_become(call, "aten.arange", 0);
  as_aten_call_set(call, "end", as_aten_call_extent(call, as_local_size(local, 0, 0)));
  place_on_device(call);
  as_aten_call_finish(call);
  apply(call, "aten.add.Scalar", as_local_offset(local, 0, 0));
  int64_t step = as_aten_integer(local->op, "step", 1),
          start = as_aten_integer(local->op, "start", 0);
  if (step != 1)
    apply(call, "aten.mul.Scalar", (AsExtent){.constant = step});
  if (start != 0)
    apply(call, "aten.add.Scalar", (AsExtent){.constant = start});
}

const AsAtenRow as_aten_constructor_rows[] = {
    {"zeros ones full empty.memory_format new_zeros new_ones new_full new_empty",
     .describe = filled, .unread = "0", .localize = localize_filled, .takes_empty = true},
    {"scalar_tensor", .describe = filled, .localize = place_on_device},
    {"arange arange.start arange.start_step", .describe = arange, .localize = localize_arange,
     .takes_empty = true},
    {0},
};

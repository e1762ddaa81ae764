// Ops that have the batch's size among their attributes, or take it from an operand's type.

#include "dialect/aten/microbatch/microbatch.h"

// The op with no operand that makes what this one does, or NULL.
static const char *find_constructor(MlirOperation op) {
  static const struct {
    const char *names, *constructor;
  } rows[] = {
      {"zeros_like new_zeros zero", "aten.zeros"},
      {"ones_like new_ones", "aten.ones"},
      {"full_like new_full fill.Scalar", "aten.full"},
      {"empty_like new_empty new_empty_strided", "aten.empty.memory_format"},
  };
  for (int i = 0; i < AS_COUNT(rows); i++)
    if (as_aten_is_among(op, rows[i].names))
      return rows[i].constructor;
  return NULL;
}

static MlirAttribute fill_value(MlirOperation op) {
  return as_op_get(op, as_op_is(op, "aten.fill.Scalar") ? "value" : "fill_value");
}

bool as_aten_reads_only_types(MlirOperation op) {
  if (mlirOperationGetNumOperands(op) != 1 || mlirOperationGetNumResults(op) != 1)
    return false;
  const char *constructor = find_constructor(op);
  return constructor && as_aten_positional_count(op) == 1 &&
         (strcmp(constructor, "aten.full") != 0 || !mlirAttributeIsNull(fill_value(op)));
}

void as_aten_write_filled(const AsMicroCall *call) {
  const char *constructor = find_constructor(call->op->op);
  call->results[0] = as_aten_micro_make(call->builder, constructor, as_aten_micro_result(call),
                                        strcmp(constructor, "aten.full") == 0 ? "fill_value" : NULL,
                                        fill_value(call->op->op));
}

// A squeeze would also drop a microbatch of one row.
static void write_view(const AsMicroCall *call) {
  call->results[0] =
      as_aten_micro_reshape(call->builder, call->operands[0], as_aten_micro_result(call));
}

static MlirNamedAttribute result_sizes(const AsMicroCall *call, const char *name) {
  MlirContext context = as_aten_micro_context(call);
  return as_named(context, name, as_aten_micro_sizes(context, as_aten_micro_result(call)));
}

static void write_size(const AsMicroCall *call) {
  as_aten_micro_copy(call, 1, (MlirNamedAttribute[]){result_sizes(call, "size")});
}

static void write_input_size(const AsMicroCall *call) {
  as_aten_micro_copy(call, 1, (MlirNamedAttribute[]){result_sizes(call, "input_size")});
}

static void write_input_sizes(const AsMicroCall *call) {
  as_aten_micro_copy(call, 1, (MlirNamedAttribute[]){result_sizes(call, "input_sizes")});
}

static void write_strided(const AsMicroCall *call) {
  call->results[0] = as_aten_micro_make(call->builder, "aten.empty.memory_format",
                                        as_aten_micro_result(call), NULL, AS_NO_ATTRIBUTE);
}

static void write_interleave(const AsMicroCall *call) {
  as_aten_micro_copy(call, 1,
                     (MlirNamedAttribute[]){
                         as_named(as_aten_micro_context(call), "output_size", AS_NO_ATTRIBUTE)});
}

// Along the batch's dimension, the rule admits only one of some equal pieces, each with every row.
static void write_slice(const AsMicroCall *call) {
  const AsMicroOp *op = call->op;
  MlirContext context = as_aten_micro_context(call);
  bool backward = as_op_is(op->op, "aten.slice_backward");
  int whole = backward, part = !backward, count = 0;
  int dim = as_aten_dim(op->op, "dim", 0, call->shapes[whole].rank);
  MlirNamedAttribute changes[3];
  if (backward)
    changes[count++] = result_sizes(call, "input_sizes");
  if (dim == op->forms[whole].dim) {
    int64_t start = as_aten_integer(op->op, "start", 0);
    if (start < 0)
      start = AS_MAX(start + as_rule_shape(op->rule, whole)->sizes[dim], 0);
    start = start / op->batch_size * call->rows;
    changes[count++] = as_named(context, "start", as_integer_attribute(context, start));
    changes[count++] = as_named(
        context, "end", as_integer_attribute(context, start + call->shapes[part].sizes[dim]));
  }
  as_aten_micro_copy(call, count, changes);
}

static void write_split(const AsMicroCall *call) {
  MlirContext context = as_aten_micro_context(call);
  AsArena *arena = call->builder->builder.arena;
  int count = call->op->rule->result_count;
  int dim = as_aten_dim(call->op->op, "dim", 0, call->shapes[0].rank);
  MlirAttribute *sizes = AS_NEW(arena, MlirAttribute, count);
  MlirType *types = AS_NEW(arena, MlirType, count);
  for (int i = 0; i < count; i++) {
    sizes[i] = as_integer_attribute(context, call->shapes[1 + i].sizes[dim]);
    types[i] = as_micro_type(context, &call->shapes[1 + i]);
  }
  MlirNamedAttribute attributes[] = {
      as_named(context, "split_sizes", mlirArrayAttrGet(context, count, sizes)),
      as_named(context, "dim", as_integer_attribute(context, dim))};
  MlirOperation op = as_micro_add(call->builder, "aten.split_with_sizes", 1, call->operands, count,
                                  types, AS_COUNT(attributes), attributes);
  for (int i = 0; i < count; i++)
    call->results[i] = mlirOperationGetResult(op, i);
}

const AsAtenMethod as_aten_size_methods[] = {
    {"view _unsafe_view reshape flatten.using_ints unflatten.int squeeze squeeze.dim squeeze.dims "
     "ravel atleast_1d atleast_2d atleast_3d lift_fresh view_copy squeeze_copy squeeze_copy.dim "
     "squeeze_copy.dims",
     .write = write_view},
    {"expand broadcast_to expand_copy sum_to_size zeros ones full empty.memory_format rand randn "
     "randint randint.low normal.float_float",
     .write = write_size},
    {"slice.Tensor slice_copy.Tensor slice_backward slice_scatter", .write = write_slice},
    {"split.Tensor split.sizes split_with_sizes chunk unsafe_split.Tensor unsafe_split_with_sizes "
     "unsafe_chunk tensor_split.sections tensor_split.indices split_copy.Tensor "
     "split_with_sizes_copy",
     .write = write_split},
    {"select_backward unfold_backward diagonal_backward", .write = write_input_sizes},
    {"upsample_nearest1d_backward upsample_linear1d_backward _upsample_nearest_exact1d_backward "
     "upsample_nearest2d_backward upsample_bilinear2d_backward upsample_bicubic2d_backward "
     "_upsample_nearest_exact2d_backward _upsample_bilinear2d_aa_backward "
     "_upsample_bicubic2d_aa_backward upsample_nearest3d_backward upsample_trilinear3d_backward "
     "_upsample_nearest_exact3d_backward",
     .write = write_input_size},
    {"empty_strided", .write = write_strided},
    {"repeat_interleave.self_int", .write = write_interleave},
    {0},
};

// Ops that write into a copy of their first operand, at places that an index gives.
//
// If the writes add, the index splits: each rank adds its own entries, and one adds the operand. Or
// the dimensions that it points into split, and a rank adds the entries that fall in its part. If
// the writes replace, both stay whole, since their order matters.

#include "dialect/aten/op.h"

static void accumulates(AsRule *rule, int values) {
  rule->tensors[0].once = true;
  rule->tensors[values].linear = true;
}

// One mask over the leading dimensions, with values that broadcast over it, is pointwise.
static bool masked_put(AsAtenOp *op, int mask, int values) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_shape(op, 0);
  int masked = as_aten_shape(op, mask)->rank,
      missing = shape->rank - as_aten_shape(op, values)->rank;
  bool ok = missing >= masked;
  for (int dim = 0; ok && dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    ok = as_rule_bind(rule, factor, 0, dim) &&
         as_rule_bind(rule, factor, rule->operand_count, dim) &&
         (dim < masked ? as_rule_bind(rule, factor, mask, dim)
                       : as_rule_bind(rule, factor, values, dim - missing));
  }
  return ok;
}

static bool index_put(AsAtenOp *op) {
  MlirAttribute indices = as_op_get(op->op, "indices");
  int values = as_aten_named(op->op, "values");
  if (as_aten_positional_count(op->op) != 1 || values < 0)
    return false;
  int only = as_attribute_count(indices) == 1
                 ? as_aten_reference(mlirArrayAttrGetElement(indices, 0))
                 : -1;
  if (only >= 0 && as_aten_shape(op, only)->dtype == AS_BOOL)
    return masked_put(op, only, values);
  bool adds = as_aten_integer(op->op, "accumulate", false);
  if (adds)
    accumulates(op->rule, values);
  return as_aten_bind_indices(op, values, adds);
}

static void localize_index_put(AsAtenCall *call) {
  const AsRule *rule = call->local->strategy.rule;
  if (rule->tensors[0].once)
    as_aten_call_offset_indices(call, AS_ATEN_LOCAL "index_put_part");
}

// Off `dim`, position in the index is position in the other tensors, so they split together only
// where all have one size.
static bool bind_scatter(AsAtenOp *op, bool adds) {
  AsRule *rule = op->rule;
  int index = as_aten_named(op->op, "index"), result = rule->operand_count;
  if (as_aten_positional_count(op->op) != 1 || index < 0)
    return false;
  const AsShape *shape = as_aten_shape(op, index);
  int along = as_aten_dim(op->op, "dim", 0, shape->rank);
  for (int dim = 0; dim < shape->rank; dim++) {
    int first = dim == along, end = dim == along ? result : as_rule_tensor_count(rule);
    bool splits = dim != along || adds;
    for (int tensor = first; tensor < end; tensor++)
      splits &= as_aten_shape(op, tensor)->rank == shape->rank &&
                as_aten_shape(op, tensor)->sizes[dim] == shape->sizes[dim];
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    for (int tensor = first; splits && tensor < end; tensor++)
      as_rule_place(rule, factor, tensor, dim, 1);
  }
  if (adds && along >= 0 && as_aten_shape(op, 0)->rank == shape->rank)
    as_aten_split_indexed(op, along, index);
  return along >= 0;
}

static bool scatter(AsAtenOp *op) {
  return bind_scatter(op, false);
}

static bool scatter_add(AsAtenOp *op) {
  int source = as_aten_named(op->op, "src");
  if (source < 0)
    return false;
  accumulates(op->rule, source);
  return bind_scatter(op, true);
}

static void localize_scatter_add(AsAtenCall *call) {
  as_aten_call_offset_index(call, AS_ATEN_LOCAL "scatter_add_part");
}

// The index is a vector, with an entry for each slice of the source along `dim`.
static bool bind_slices(AsAtenOp *op, bool adds) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_result_shape(op);
  int index = as_aten_named(op->op, "index"), source = as_aten_named(op->op, "source");
  int along = as_aten_dim(op->op, "dim", 0, shape->rank);
  bool ok =
      as_aten_positional_count(op->op) == 1 && index >= 0 && along >= 0 && (source >= 0 || !adds);
  for (int dim = 0; ok && dim < shape->rank; dim++) {
    if (dim == along)
      continue;
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    ok = as_rule_bind(rule, factor, 0, dim) &&
         as_rule_bind(rule, factor, rule->operand_count, dim) &&
         (source < 0 || as_rule_bind(rule, factor, source, dim));
  }
  if (!ok || !adds || as_aten_shape(op, index)->rank != 1)
    return ok;
  accumulates(rule, source);
  as_aten_split_indexed(op, along, source);
  int entries = as_rule_add_factor(rule, as_aten_shape(op, index)->sizes[0]);
  return as_rule_bind(rule, entries, index, 0) && as_rule_bind(rule, entries, source, along);
}

static bool index_copy(AsAtenOp *op) {
  return bind_slices(op, false);
}

static bool index_add(AsAtenOp *op) {
  return bind_slices(op, true);
}

static void localize_index_add(AsAtenCall *call) {
  as_aten_call_offset_index(call, AS_ATEN_LOCAL "index_add_part");
}

const AsAtenRow as_aten_scatter_rows[] = {
    {"index_put _unsafe_index_put", .describe = index_put, .localize = localize_index_put},
    {"scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two",
     .describe = scatter},
    {"scatter_add", .describe = scatter_add, .localize = localize_scatter_add},
    {"index_copy index_reduce index_fill.int_Scalar index_fill.int_Tensor", .describe = index_copy},
    {"index_add", .describe = index_add, .localize = localize_index_add},
    {"masked_scatter masked_scatter_backward",
     .whole = "where an element goes depends on the whole mask before it"},
    {0},
};

// Ops that look elements up by the values of another tensor.

#include "dialect/aten/op.h"

// A rank with some of the rows answers for those, and gives zeros for the rest.
static bool embedding(AsAtenOp *op) {
  AsFactor *rows = &op->rule->factors[op->letters['v' - 'a']];
  rows->contiguous = true;
  rows->scratch = 1;
  return true;
}

static void localize_embedding(AsAtenCall *call) {
  if (!as_local_is_split(call->local, 0, 0))
    return;
  as_aten_call_become(call, AS_ATEN_LOCAL "embedding_rows", 2);
  as_aten_call_set(call, "row_offset",
                   as_aten_call_extent(call, as_local_offset(call->local, 0, 0)));
}

// Scaling by frequency needs counts over the whole batch.
static bool embedding_backward(AsAtenOp *op) {
  op->rule->factors[op->letters['v' - 'a']].contiguous = true;
  return op->rule->operand_count == 2 && !as_aten_integer(op->op, "scale_grad_by_freq", false);
}

static void localize_embedding_backward(AsAtenCall *call) {
  AsLocal *local = call->local;
  if (!as_local_is_split(local, 2, 0))
    return;
  as_aten_call_become(call, AS_ATEN_LOCAL "embedding_rows_backward", 2);
  as_aten_call_set(call, "row_offset", as_aten_call_extent(call, as_local_offset(local, 2, 0)));
  as_aten_call_set(call, "row_count", as_aten_call_extent(call, as_local_size(local, 2, 0)));
  as_aten_call_set_integer(call, "padding_idx", as_aten_integer(local->op, "padding_idx", -1));
}

// The indexed dimensions stay whole. In the result, the indices' common shape takes their place
// if they are neighbours, and comes first if they are not.
static bool index_tensor(AsAtenOp *op) {
  AsRule *rule = op->rule;
  MlirAttribute indices = as_op_get(op->op, "indices");
  if (as_aten_positional_count(op->op) != 1 ||
      as_attribute_count(indices) > as_aten_shape(op, 0)->rank)
    return false;
  unsigned indexed = 0;
  int index_rank = 0, result = rule->operand_count;
  for (int dim = 0; dim < as_attribute_count(indices); dim++) {
    int operand = as_aten_reference(mlirArrayAttrGetElement(indices, dim));
    if (operand < 0)
      continue;
    if (as_aten_shape(op, operand)->dtype == AS_BOOL || as_aten_shape(op, operand)->dtype == AS_U8)
      return false; // a mask
    indexed |= 1u << dim;
    index_rank = AS_MAX(index_rank, as_aten_shape(op, operand)->rank);
  }
  const AsShape *source = as_aten_shape(op, 0), *shape = as_aten_result_shape(op);
  if (!indexed || shape->rank != source->rank - __builtin_popcount(indexed) + index_rank)
    return false;
  unsigned run = indexed >> __builtin_ctz(indexed);
  int first = (run & (run + 1)) == 0 ? __builtin_ctz(indexed) : 0;

  bool ok = true;
  for (int dim = 0, from = 0; dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    as_rule_place(rule, factor, result, dim, 1);
    if (dim >= first && dim < first + index_rank) {
      for (int i = 1; i < rule->operand_count; i++)
        ok &= as_rule_bind(rule, factor, i, dim - first - index_rank + as_aten_shape(op, i)->rank);
      continue;
    }
    while (indexed >> from & 1)
      from++;
    ok &= as_rule_bind(rule, factor, 0, from++);
  }
  return ok;
}

// Off `dim`, position in the index is position in the source, so the two split together only
// where they have one size.
static bool gather(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_result_shape(op);
  int along = as_aten_dim(op->op, "dim", 0, shape->rank);
  if (rule->operand_count != 2 || along < 0 || as_aten_shape(op, 0)->rank != shape->rank)
    return false;
  bool ok = true;
  for (int dim = 0; dim < shape->rank; dim++) {
    if (dim != along && as_aten_shape(op, 0)->sizes[dim] != shape->sizes[dim])
      continue;
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    for (int tensor = dim == along; tensor < 3; tensor++)
      ok &= as_rule_bind(rule, factor, tensor, dim);
  }
  return ok;
}

const AsAtenRow as_aten_index_rows[] = {
    {"embedding", "v d, ... -> ... d", embedding, .linear = "0", .unread = "0",
     .localize = localize_embedding},
    {"embedding_dense_backward", "... d, ... -> v d", embedding_backward, .linear = "0",
     .localize = localize_embedding_backward},
    {"index.Tensor", .describe = index_tensor, .linear = "0", .unread = "0"},
    {"gather", .describe = gather, .linear = "0", .unread = "0"},
    {0},
};

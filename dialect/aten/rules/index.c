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
  for (int f = 0;
       as_aten_integer(op->op, "scale_grad_by_freq", false) && f < op->rule->factor_count; f++)
    if (f != op->letters['d' - 'a'])
      as_rule_keep_whole(op->rule, f);
  return op->rule->operand_count == 2;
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

void as_aten_split_indexed(AsAtenOp *op, int dim, int values) {
  AsRule *rule = op->rule;
  const AsShape *source = as_aten_shape(op, 0);
  if (as_shape_elements(as_aten_shape(op, values)) >= as_shape_elements(source))
    return;
  int factor = as_rule_add_factor(rule, source->sizes[dim]);
  rule->factors[factor].contiguous = true;
  rule->factors[factor].scratch = values == rule->operand_count;
  as_rule_place(rule, factor, 0, dim, 1);
  if (values != rule->operand_count)
    as_rule_place(rule, factor, rule->operand_count, dim, 1);
}

void as_aten_call_offset_index(AsAtenCall *call, const char *kernel) {
  const AsLocal *local = call->local;
  int dim = as_aten_dim(local->op, "dim", 0, as_rule_shape(local->strategy.rule, 0)->rank);
  if (dim < 0 || !as_local_is_split(local, 0, dim))
    return;
  call->name = kernel;
  as_aten_call_set(call, "sparse_grad", AS_NO_ATTRIBUTE);
  as_aten_call_set_integer(call, "dim", dim);
  as_aten_call_set_offset(call, "offset", 0, dim);
}

// Passes `place`: the offset and the whole size of each dimension that `indices` may index.
void as_aten_call_offset_indices(AsAtenCall *call, const char *kernel) {
  AsLocal *local = call->local;
  MlirContext context = local->program->builder.context;
  MlirAttribute indices = as_op_get(local->op, "indices"), place[AS_MAX_DIMS];
  unsigned indexed = 0;
  for (int dim = 0; dim < as_attribute_count(indices); dim++)
    indexed |= (unsigned)(as_aten_reference(mlirArrayAttrGetElement(indices, dim)) >= 0) << dim;
  if (!as_local_axes(local, 0, indexed))
    return;
  for (int dim = 0; dim < as_attribute_count(indices); dim++) {
    MlirAttribute pair[] = {
        as_aten_call_extent(call, indexed >> dim & 1 ? as_local_offset(local, 0, dim)
                                                     : (AsExtent){.constant = 0}),
        as_aten_call_whole(call, as_rule_shape(local->strategy.rule, 0)->sizes[dim])};
    place[dim] = mlirArrayAttrGet(context, AS_COUNT(pair), pair);
  }
  call->name = kernel;
  as_aten_call_set(call, "accumulate", AS_NO_ATTRIBUTE);
  as_aten_call_set(call, "place", mlirArrayAttrGet(context, as_attribute_count(indices), place));
}

// Finds the set of indexed dimensions, and the common shape of the indices. Fails on a mask.
static bool read_indices(const AsAtenOp *op, unsigned *indexed, AsShape *common) {
  MlirAttribute indices = as_op_get(op->op, "indices");
  if (as_attribute_count(indices) > as_aten_shape(op, 0)->rank)
    return false;
  for (int dim = 0; dim < as_attribute_count(indices); dim++) {
    int operand = as_aten_reference(mlirArrayAttrGetElement(indices, dim));
    if (operand < 0)
      continue;
    const AsShape *index = as_aten_shape(op, operand);
    if (index->dtype == AS_BOOL || index->dtype == AS_U8)
      return false;
    *indexed |= 1u << dim;
    AsShape shorter = index->rank > common->rank ? *common : *index;
    *common = index->rank > common->rank ? *index : *common;
    for (int i = 0; i < shorter.rank; i++)
      if (shorter.sizes[i] != 1)
        common->sizes[i + common->rank - shorter.rank] = shorter.sizes[i];
  }
  return *indexed != 0;
}

// The indices' common shape takes the place of the indexed dimensions if those are neighbours, and
// comes first if they are not.
bool as_aten_bind_indices(AsAtenOp *op, int values, bool reads_or_adds) {
  AsRule *rule = op->rule;
  unsigned indexed = 0;
  AsShape common = {0};
  if (!read_indices(op, &indexed, &common))
    return false;
  const AsShape *source = as_aten_shape(op, 0);
  unsigned run = indexed >> __builtin_ctz(indexed);
  int first = (run & (run + 1)) == 0 ? __builtin_ctz(indexed) : 0, result = rule->operand_count;
  int rank = source->rank - __builtin_popcount(indexed) + common.rank;
  int missing = rank - as_aten_shape(op, values)->rank;

  if (rank > AS_MAX_DIMS)
    return false;

  bool ok = values != result || missing == 0;
  for (int dim = 0, from = 0; dim < rank; dim++) {
    bool of_indices = dim >= first && dim < first + common.rank;
    if (of_indices && !reads_or_adds)
      continue;
    while (!of_indices && (indexed >> from & 1))
      from++;
    int factor =
        as_rule_add_factor(rule, of_indices ? common.sizes[dim - first] : source->sizes[from]);
    ok &= as_rule_bind(rule, factor, values, dim - missing);
    for (int i = 1; of_indices && i < rule->operand_count; i++)
      ok &= i == values ||
            as_rule_bind(rule, factor, i, dim - first - common.rank + as_aten_shape(op, i)->rank);
    if (!of_indices) {
      ok &= as_rule_bind(rule, factor, 0, from) &&
            (values == result || as_rule_bind(rule, factor, result, from));
      from++;
    }
  }
  for (int dim = 0; ok && reads_or_adds && dim < source->rank; dim++)
    if (indexed >> dim & 1)
      as_aten_split_indexed(op, dim, values);
  return ok;
}

static bool index_tensor(AsAtenOp *op) {
  return as_aten_positional_count(op->op) == 1 &&
         as_aten_bind_indices(op, op->rule->operand_count, true);
}

static void localize_index_tensor(AsAtenCall *call) {
  as_aten_call_offset_indices(call, AS_ATEN_LOCAL "index_part");
}

static bool index_select(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_result_shape(op);
  int along = as_aten_dim(op->op, "dim", 0, shape->rank);
  bool ok = rule->operand_count == 2 && as_aten_named(op->op, "index") == 1 && along >= 0;
  for (int dim = 0; ok && dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    as_rule_place(rule, factor, 2, dim, 1);
    ok = dim == along ? as_rule_bind(rule, factor, 1, as_aten_shape(op, 1)->rank - 1)
                      : as_rule_bind(rule, factor, 0, dim);
  }
  if (ok)
    as_aten_split_indexed(op, along, 2);
  return ok;
}

static void localize_index_select(AsAtenCall *call) {
  as_aten_call_offset_index(call, AS_ATEN_LOCAL "index_select_part");
}

static bool one_hot(AsAtenOp *op) {
  return as_aten_integer(op->op, "num_classes", -1) > 0;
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
  as_aten_split_indexed(op, along, 2);
  return ok;
}

static void localize_gather(AsAtenCall *call) {
  as_aten_call_offset_index(call, AS_ATEN_LOCAL "gather_part");
}

// Unlike `gather`, it broadcasts. With no `dim`, it flattens both operands.
static bool take_along_dim(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  int along = as_aten_dim(op->op, "dim", shape->rank, shape->rank);
  return along < 0 || as_aten_align(op, shape, 1u << along, 0);
}

// Operand `table` stays whole, and the other is looked up in it element by element.
static bool bind_lookup(AsAtenOp *op, int table) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_result_shape(op);
  bool ok = rule->operand_count == 2 && as_aten_shape(op, 1 - table)->rank == shape->rank;
  for (int dim = 0; ok && dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    ok = as_rule_bind(rule, factor, 1 - table, dim) && as_rule_bind(rule, factor, 2, dim);
  }
  return ok;
}

static bool take(AsAtenOp *op) {
  return bind_lookup(op, 0);
}

static bool is_in(AsAtenOp *op) {
  return bind_lookup(op, 1);
}

static bool search_sorted(AsAtenOp *op) {
  return op->rule->operand_count >= 2 &&
         as_aten_read(op, as_aten_shape(op, 0)->rank == 1 ? "_, ..., sorter: _ -> ..."
                                                          : "... _, ... n, sorter: ... _ -> ... n");
}

const AsAtenRow as_aten_index_rows[] = {
    {"embedding", "v d, ... -> ... d", embedding, .linear = "0", .unread = "0",
     .localize = localize_embedding},
    {"embedding_dense_backward", "... d, ... -> v d", embedding_backward, .linear = "0",
     .localize = localize_embedding_backward},
    {"index.Tensor _unsafe_index.Tensor", .describe = index_tensor, .linear = "0", .unread = "0",
     .localize = localize_index_tensor},
    {"gather", .describe = gather, .linear = "0", .unread = "0", .localize = localize_gather},
    {"index_select", .describe = index_select, .linear = "0", .unread = "0",
     .localize = localize_index_select},
    {"take_along_dim", .describe = take_along_dim, .linear = "0", .unread = "0"},
    {"take", .describe = take, .linear = "0", .unread = "0"},
    {"isin.Tensor_Tensor", .describe = is_in},
    {"searchsorted.Tensor", .describe = search_sorted},
    {"one_hot", "... -> ... _", one_hot},
    {"bucketize.Tensor", "..., _ -> ..."},
    {0},
};

// Ops that move elements to places that are known when compiling, and those that change nothing.

#include "dialect/stablehlo/op.h"

static void reshape(AsHloOp *op) {
  op->rule->effect = AS_REARRANGES;
  as_hlo_expect(op, op->rule->result_count == 1 && as_rule_reshape(op->rule));
}

static void transpose(AsHloOp *op) {
  AsIntegers permutation = as_hlo_list(op, "permutation");
  op->rule->effect = AS_REARRANGES;
  as_hlo_expect(op, op->rule->result_count == 1 && permutation.count == as_hlo_rank(op, 0) &&
                        permutation.count == as_hlo_rank(op, op->result));
  for (int dim = 0; dim < permutation.count; dim++)
    as_hlo_bind(op, as_hlo_factor_of(op, op->result, dim), 0, permutation.items[dim]);
}

// XLA fuses a broadcast into its users, so it is a view.
static void broadcast(AsHloOp *op) {
  AsIntegers dims = as_hlo_list(op, "broadcast_dimensions");
  const AsShape *from = as_rule_shape(op->rule, 0), *to = as_rule_shape(op->rule, op->result);
  as_hlo_expect(op, op->rule->result_count == 1 && dims.count == from->rank);
  for (int dim = 0; dim < to->rank; dim++)
    as_hlo_factor_of(op, op->result, dim);
  for (int dim = 0; dim < dims.count; dim++)
    if (as_hlo_size(op, 0, dim) != 1 &&
        as_hlo_expect(op, dims.items[dim] >= 0 && dims.items[dim] < to->rank))
      as_hlo_bind(op, (int)dims.items[dim], 0, dim);
  op->rule->effect = as_shape_elements(from) == as_shape_elements(to) && as_shape_elements(to) > 0
                         ? AS_REARRANGES
                         : AS_ALIASES;
}

static void reverse(AsHloOp *op) {
  AsIntegers dims = as_hlo_list(op, "dimensions");
  for (int dim = 0; dim < as_hlo_rank(op, 0); dim++)
    if (as_integers_find(&dims, dim) == AS_NONE)
      as_hlo_share(op, dim);
}

// A dimension can be split if `part` is one of the equal pieces of `whole`, as of a fused query,
// key and value, or all of it. Each rank then holds the same indices of every piece.
static void share_piece(AsHloOp *op, int whole, int part, int dim, int64_t start) {
  int64_t size = as_hlo_size(op, part, dim), total = as_hlo_size(op, whole, dim);
  if (size > 1 && start >= 0 && start <= total - size && start % size == 0 && total % size == 0)
    as_hlo_place(op, as_hlo_factor_of(op, part, dim), whole, dim, total / size);
}

static void slice(AsHloOp *op) {
  int rank = as_hlo_rank(op, 0);
  AsIntegers starts = as_hlo_list_of(op, "start_indices", rank, 0);
  AsIntegers strides = as_hlo_list_of(op, "strides", rank, 1);
  as_hlo_list_of(op, "limit_indices", rank, 0);
  op->rule->tensors[0].unread = true;
  for (int dim = 0; dim < rank; dim++) {
    int64_t size = as_hlo_size(op, op->result, dim), total = as_hlo_size(op, 0, dim);
    if (strides.items[dim] == 1)
      share_piece(op, 0, op->result, dim, starts.items[dim]);
    else if (size > 1 && total % size == 0 && total / size == strides.items[dim])
      as_hlo_place(op, as_hlo_factor_of(op, op->result, dim), 0, dim, 1);
  }
}

static void localize_slice(AsHloOp *op, AsLocal *local) {
  AsShape shape = as_hlo_local_shape(local, op->result);
  AsIntegers starts = as_hlo_list_of(op, "start_indices", shape.rank, 0);
  AsIntegers limits = as_hlo_list_of(op, "limit_indices", shape.rank, 0);
  AsIntegers strides = as_hlo_list_of(op, "strides", shape.rank, 1);
  for (int dim = 0; dim < shape.rank; dim++) {
    if (!as_local_is_split(local, 0, dim))
      continue;
    int64_t *start = &starts.items[dim], stride = strides.items[dim];
    if (stride == 1)
      *start = *start / as_hlo_size(op, op->result, dim) * shape.sizes[dim];
    limits.items[dim] = (stride == 1 ? *start : 0) + shape.sizes[dim] * stride;
  }
  MlirOperation copy = as_hlo_clone(local);
  as_hlo_set_list(copy, "start_indices", &starts);
  as_hlo_set_list(copy, "limit_indices", &limits);
}

static void pad(AsHloOp *op) {
  int rank = as_hlo_rank(op, 0);
  AsIntegers low = as_hlo_list_of(op, "edge_padding_low", rank, 0);
  AsIntegers interior = as_hlo_list_of(op, "interior_padding", rank, 0);
  as_hlo_list_of(op, "edge_padding_high", rank, 0);
  op->rule->tensors[1].linear &= !as_hlo_is_zero(mlirOperationGetOperand(op->op, 1));
  for (int dim = 0; dim < rank; dim++)
    if (interior.items[dim] == 0)
      share_piece(op, op->result, 0, dim, low.items[dim]);
}

static void localize_pad(AsHloOp *op, AsLocal *local) {
  AsShape from = as_hlo_local_shape(local, 0), to = as_hlo_local_shape(local, op->result);
  AsIntegers low = as_hlo_list_of(op, "edge_padding_low", from.rank, 0);
  AsIntegers high = as_hlo_list_of(op, "edge_padding_high", from.rank, 0);
  for (int dim = 0; dim < from.rank; dim++)
    if (as_local_is_split(local, 0, dim)) {
      low.items[dim] = low.items[dim] / as_hlo_size(op, 0, dim) * from.sizes[dim];
      high.items[dim] = to.sizes[dim] - from.sizes[dim] - low.items[dim];
    }
  MlirOperation copy = as_hlo_clone(local);
  as_hlo_set_list(copy, "edge_padding_low", &low);
  as_hlo_set_list(copy, "edge_padding_high", &high);
}

static void concatenate(AsHloOp *op) {
  int64_t joined = as_attribute_integer(as_op_get(op->op, "dimension"), AS_NONE);
  bool equal = true;
  for (int i = 0; i < op->operand_count; i++) {
    op->rule->tensors[i].linear = op->rule->tensors[0].linear;
    equal &= as_hlo_size(op, i, joined) == as_hlo_size(op, 0, joined);
  }
  for (int dim = 0; dim < as_hlo_rank(op, op->result); dim++)
    if (dim != joined)
      as_hlo_share(op, dim);
  if (!equal)
    return;
  int factor = as_hlo_factor_of(op, 0, joined);
  op->rule->factors[factor].passive = true;
  for (int i = 1; i < op->operand_count; i++)
    as_hlo_bind(op, factor, i, joined);
  as_hlo_place(op, factor, op->result, joined, op->operand_count);
}

// The results have the memory of operand 0. A barrier of several operands has been split.
static void alias(AsHloOp *op) {
  op->rule->effect = AS_ALIASES;
  as_hlo_expect(op, op->rule->result_count == 1);
  for (int tensor = 0; tensor < op->operand_count; tensor++)
    as_hlo_expect(op, as_hlo_rank(op, tensor) == as_hlo_rank(op, op->result));
  for (int dim = 0; dim < as_hlo_rank(op, op->result); dim++)
    as_hlo_share(op, dim);
}

static void annotation(AsHloOp *op) {
  alias(op);
  op->rule->effect = AS_REARRANGES;
}

static void localize_annotation(AsHloOp *op, AsLocal *local) {
  (void)op;
  local->results[0] = local->operands[0];
}

const AsHloRow as_hlo_shape_rows[] = {
    {"stablehlo.reshape", 1, reshape, .linear = 1},
    {"stablehlo.transpose", 1, transpose, .linear = 1},
    {"stablehlo.broadcast_in_dim", 1, broadcast, .linear = 1},
    {"stablehlo.reverse", 1, reverse, .linear = 1},
    {"stablehlo.slice", 1, slice, localize_slice, .linear = 1},
    {"stablehlo.pad", 2, pad, localize_pad, .linear = 3, .additive = true},
    {"stablehlo.concatenate", AS_VARIADIC, concatenate, .linear = 1, .additive = true},
    {"stablehlo.optimization_barrier", 1, alias, .linear = 1},
    {AS_HLO_OVERWRITE, 2, alias},
    {"sdy.sharding_constraint", 1, annotation, localize_annotation, .linear = 1},
    {"sdy.reshard", 1, annotation, localize_annotation, .linear = 1},
    {"sdy.propagation_barrier", 1, annotation, localize_annotation, .linear = 1},
    {0},
};

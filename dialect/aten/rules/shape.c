// Ops that move elements and compute nothing: views, slices and concatenation.

#include "dialect/aten/op.h"

#include <string.h>

static bool has_one_operand(const AsAtenOp *op) {
  return op->rule->operand_count == 1;
}

static bool reshape(AsAtenOp *op) {
  return has_one_operand(op) && as_rule_reshape(op->rule);
}

// Kernels may return other strides than tracing saw, so a view runs as a reshape. So does a
// squeeze, which would otherwise also drop a dimension whose local size happens to be 1.
static void localize_reshape(AsAtenCall *call) {
  as_aten_call_become(call, "aten.reshape", 1);
  as_aten_call_set(call, "shape", as_aten_call_sizes(call, 1));
}

// The second operand has the result's shape, so it splits as the result does.
static bool reshape_as(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (rule->operand_count != 2 || !as_rule_reshape(rule) ||
      memcmp(as_aten_shape(op, 1)->sizes, as_aten_shape(op, 2)->sizes,
             sizeof as_aten_shape(op, 1)->sizes) != 0)
    return false;
  for (int i = 0, count = rule->occurrences.count; i < count; i++) {
    AsOccurrence at = rule->occurrences.items[i];
    if (at.tensor == 2)
      as_rule_place(rule, at.factor, 1, at.dim, at.outer);
  }
  return true;
}

static void localize_reshape_as(AsAtenCall *call) {
  call->name = "aten.reshape_as";
}

// Result dimension i is dimension order[i] of the operand.
static bool reorder(AsAtenOp *op, const int *order) {
  const AsShape *from = as_aten_shape(op, 0), *to = as_aten_result_shape(op);
  unsigned taken = 0;
  for (int dim = 0; dim < from->rank; dim++) {
    if (order[dim] < 0 || (taken >> order[dim] & 1) || from->sizes[order[dim]] != to->sizes[dim])
      return false;
    taken |= 1u << order[dim];
    int factor = as_rule_add_factor(op->rule, to->sizes[dim]);
    as_rule_place(op->rule, factor, 0, order[dim], 1);
    as_rule_place(op->rule, factor, 1, dim, 1);
  }
  return from->rank == to->rank;
}

static bool transpose(AsAtenOp *op) {
  if (!has_one_operand(op))
    return false;
  int rank = as_aten_shape(op, 0)->rank, order[AS_MAX_DIMS] = {0};
  for (int dim = 0; dim < rank; dim++)
    order[dim] = dim;
  int a = as_aten_dim(op->op, "dim0", 0, rank), b = as_aten_dim(op->op, "dim1", -1, rank);
  if (a >= 0 && b >= 0) {
    order[a] = b;
    order[b] = a;
  }
  return reorder(op, order);
}

static bool permute(AsAtenOp *op) {
  MlirAttribute dims = as_op_get(op->op, "dims");
  if (!has_one_operand(op) || as_attribute_count(dims) != as_aten_shape(op, 0)->rank)
    return false;
  int rank = as_aten_shape(op, 0)->rank, order[AS_MAX_DIMS] = {0};
  for (int dim = 0; dim < rank; dim++) {
    int64_t from = as_attribute_integer(mlirArrayAttrGetElement(dims, dim), rank);
    order[dim] = from < -rank || from >= rank ? -1 : (int)(from + rank) % rank;
  }
  return reorder(op, order);
}

static bool move_dim(AsAtenOp *op) {
  if (!has_one_operand(op))
    return false;
  int rank = as_aten_shape(op, 0)->rank, order[AS_MAX_DIMS] = {0};
  int source = as_aten_dim(op->op, "source", rank, rank),
      target = as_aten_dim(op->op, "destination", rank, rank);
  for (int dim = 0, from = 0; dim < rank; dim++) {
    from += dim != target && from == source;
    order[dim] = dim == target ? source : from++;
  }
  return source >= 0 && target >= 0 && reorder(op, order);
}

static bool expand(AsAtenOp *op) {
  if (!has_one_operand(op))
    return false;
  if (as_shape_elements(as_aten_shape(op, 0)) == as_shape_elements(as_aten_result_shape(op)))
    op->rule->effect = AS_REARRANGES;
  return as_rule_broadcast(op->rule, as_aten_result_shape(op), 0);
}

static void localize_expand(AsAtenCall *call) {
  as_aten_call_set(call, "size", as_aten_call_sizes(call, 1));
}

// Keeps `dim` of `shape` whole, and the rest in place. Returns the dimension, or -1.
static int align_around_dim(AsAtenOp *op, const AsShape *shape) {
  int dim = as_aten_dim(op->op, "dim", 0, shape->rank);
  return dim >= 0 && as_aten_align(op, shape, 1u << dim, 0) ? dim : -1;
}

static bool part_of_operand(AsAtenOp *op) {
  return op->rule->operand_count > 0 && align_around_dim(op, as_aten_shape(op, 0)) >= 0;
}

static bool part_of_result(AsAtenOp *op) {
  return align_around_dim(op, as_aten_result_shape(op)) >= 0;
}

static bool takes_everything(const AsRule *rule) {
  return rule->operand_count == 1 &&
         memcmp(as_rule_shape(rule, 0), as_rule_shape(rule, 1), sizeof(AsShape)) == 0;
}

static bool slice(AsAtenOp *op) {
  if (!takes_everything(op->rule))
    return part_of_operand(op);
  op->rule->effect = AS_REARRANGES;
  return as_rule_reshape(op->rule);
}

static void localize_slice(AsAtenCall *call) {
  if (takes_everything(call->local->strategy.rule))
    as_aten_call_become(call, "aten.alias", 1);
}

// Tensor `whole` is the others laid end to end. If they have one size, that is a factor: each rank
// holds the same part of every piece, as it would of a fused query, key and value.
static bool pieces(AsAtenOp *op, int whole) {
  AsRule *rule = op->rule;
  int dim = align_around_dim(op, as_aten_shape(op, whole));
  if (dim < 0)
    return false;
  int count = as_rule_tensor_count(rule) - 1;
  int64_t total = as_aten_shape(op, whole)->sizes[dim];
  for (int tensor = 0; tensor <= count; tensor++)
    if (tensor != whole && as_aten_shape(op, tensor)->sizes[dim] * count != total)
      return true;
  int factor = as_rule_add_factor(rule, total / count);
  // Halves that are joined, as in a rotary embedding, are seldom worth a split of their own.
  rule->factors[factor].passive = whole != 0;
  for (int tensor = 0; tensor <= count; tensor++)
    as_rule_place(rule, factor, tensor, dim, tensor == whole ? count : 1);
  return true;
}

static bool split(AsAtenOp *op) {
  return has_one_operand(op) && pieces(op, 0);
}

static void localize_split(AsAtenCall *call) {
  AsLocal *local = call->local;
  AsBuilder *builder = &local->program->builder;
  int dim = as_aten_dim(local->op, "dim", 0, as_rule_shape(local->strategy.rule, 0)->rank);
  as_aten_call_become(call, "aten.split_with_sizes", 1);
  MlirAttribute *sizes = AS_NEW(builder->arena, MlirAttribute, call->result_count);
  for (int i = 0; i < call->result_count; i++)
    sizes[i] = as_aten_call_extent(call, as_local_size(local, 1 + i, dim));
  as_aten_call_set(call, "split_sizes",
                   mlirArrayAttrGet(builder->context, call->result_count, sizes));
  as_aten_call_set_integer(call, "dim", dim);
}

static bool concatenate(AsAtenOp *op) {
  return op->rule->operand_count > 0 && op->rule->result_count == 1 &&
         as_attribute_count(as_op_get(op->op, "tensors")) == op->rule->operand_count &&
         pieces(op, op->rule->operand_count);
}

const AsAtenRow as_aten_shape_rows[] = {
    {"view _unsafe_view reshape flatten.using_ints unflatten.int squeeze squeeze.dim squeeze.dims",
     .describe = reshape, .effect = AS_REARRANGES, .linear = "0", .localize = localize_reshape},
    {"unsqueeze alias detach", .describe = reshape, .effect = AS_REARRANGES, .linear = "0"},
    {"t transpose.int", .describe = transpose, .effect = AS_REARRANGES, .linear = "0"},
    {"permute", .describe = permute, .effect = AS_REARRANGES, .linear = "0"},
    {"movedim.int", .describe = move_dim, .effect = AS_REARRANGES, .linear = "0"},
    {"mT", "... m n -> ... n m", .effect = AS_REARRANGES, .linear = "0"},
    {"view_as reshape_as", .describe = reshape_as, .linear = "0", .unread = "1",
     .localize = localize_reshape_as},
    {"view_as_real", "... -> ... _", .effect = AS_ALIASES},
    {"view_as_complex", "... _ -> ...", .kernel = "view_as_complex"},
    {"expand broadcast_to", .describe = expand, .effect = AS_ALIASES, .linear = "0",
     .localize = localize_expand},
    {"slice.Tensor", .describe = slice, .effect = AS_ALIASES, .linear = "0",
     .localize = localize_slice},
    {"select.int narrow", .describe = part_of_operand, .effect = AS_ALIASES, .linear = "0"},
    {"unbind.int", .describe = part_of_operand, .effect = AS_ALIASES, .linear = "0",
     .returns_list = true},
    {"split.Tensor split_with_sizes chunk", .describe = split, .effect = AS_ALIASES, .linear = "0",
     .localize = localize_split, .returns_list = true},
    {"slice_backward select_backward", .describe = part_of_result, .linear = "0",
     .localize = as_aten_localize_input_sizes},
    {"slice_scatter select_scatter stack", .describe = part_of_result, .linear = "*",
     .additive = true},
    {"cat", .describe = concatenate, .linear = "*", .additive = true},
    {0},
};

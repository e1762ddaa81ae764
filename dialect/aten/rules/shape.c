// Ops that move elements and compute nothing: reshapes, transposes and broadcasts.

#include "dialect/aten/op.h"

#include <string.h>

static bool has_one_operand(const AsAtenOp *op) {
  return op->rule->operand_count == 1;
}

// Two counts that vary may be equal though their formulas differ. Then only the leading dimensions
// that are alike can split.
static bool reshape(AsAtenOp *op) {
  AsRule *rule = op->rule;
  if (!has_one_operand(op) || as_rule_reshape(rule))
    return has_one_operand(op);
  const AsShape *from = as_aten_shape(op, 0), *to = as_aten_result_shape(op);
  for (int dim = 0; dim < AS_MIN(from->rank, to->rank) && from->sizes[dim] == to->sizes[dim];
       dim++) {
    int factor = as_rule_add_factor(rule, to->sizes[dim]);
    as_rule_place(rule, factor, 0, dim, 1);
    as_rule_place(rule, factor, 1, dim, 1);
  }
  rule->effect = AS_ALIASES;
  return as_rule_varies(rule, as_shape_elements(from));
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
  bool axes = as_op_is(op->op, "aten.swapaxes");
  int a = as_aten_dim(op->op, axes ? "axis0" : "dim0", 0, rank),
      b = as_aten_dim(op->op, axes ? "axis1" : "dim1", -1, rank);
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
  for (int dim = 0; dim < rank; dim++)
    order[dim] = as_aten_dim_at(dims, dim, rank);
  return reorder(op, order);
}

static bool reverse(AsAtenOp *op) {
  int order[AS_MAX_DIMS] = {0}, rank = as_aten_result_shape(op)->rank;
  for (int dim = 0; dim < rank; dim++)
    order[dim] = rank - 1 - dim;
  return has_one_operand(op) && reorder(op, order);
}

static bool move_dims(AsAtenOp *op) {
  MlirAttribute sources = as_op_get(op->op, "source"), targets = as_op_get(op->op, "destination");
  if (!has_one_operand(op) || mlirAttributeIsNull(sources))
    return false;
  int rank = as_aten_shape(op, 0)->rank, order[AS_MAX_DIMS] = {0};
  int count = mlirAttributeIsAArray(sources) ? as_attribute_count(sources) : rank > 0;
  unsigned moved = 0, filled = 0;
  for (int i = 0; i < count; i++) {
    int source = as_aten_dim_at(sources, i, rank), target = as_aten_dim_at(targets, i, rank);
    if (source < 0 || target < 0 || (moved >> source & 1) || (filled >> target & 1))
      return false;
    order[target] = source;
    moved |= 1u << source;
    filled |= 1u << target;
  }
  for (int dim = 0; dim < rank; dim++)
    if (!(filled >> dim & 1)) {
      order[dim] = __builtin_ctz(~moved);
      moved |= 1u << order[dim];
    }
  return reorder(op, order);
}

// The bytes of each element stay together only if the two types have one size.
static bool reinterpret(AsAtenOp *op) {
  return has_one_operand(op) &&
         as_dtypes[as_aten_shape(op, 0)->dtype].bytes ==
             as_dtypes[as_aten_result_shape(op)->dtype].bytes &&
         as_rule_reshape(op->rule);
}

static bool expand(AsAtenOp *op) {
  if (!has_one_operand(op))
    return false;
  if (as_shape_elements(as_aten_shape(op, 0)) == as_shape_elements(as_aten_result_shape(op)))
    op->rule->effect = AS_REARRANGES;
  return as_rule_broadcast(op->rule, as_aten_result_shape(op), 0);
}

static bool sum_to_size(AsAtenOp *op) {
  return has_one_operand(op) && as_rule_broadcast(op->rule, as_aten_shape(op, 0), 0);
}

static void localize_size(AsAtenCall *call) {
  as_aten_call_set(call, "size", as_aten_call_sizes(call, 1));
}

const AsAtenRow as_aten_shape_rows[] = {
    {"view _unsafe_view reshape flatten.using_ints unflatten.int squeeze squeeze.dim squeeze.dims "
     "ravel atleast_1d atleast_2d atleast_3d lift_fresh view_copy squeeze_copy squeeze_copy.dim "
     "squeeze_copy.dims",
     .describe = reshape, .effect = AS_REARRANGES, .linear = "0", .reshapes = true,
     .localize = localize_reshape},
    {"unsqueeze alias detach unsqueeze_copy alias_copy detach_copy", .describe = reshape,
     .effect = AS_REARRANGES, .linear = "0", .reshapes = true},
    {"t transpose.int swapaxes swapdims t_copy transpose_copy.int", .describe = transpose,
     .effect = AS_REARRANGES, .linear = "0"},
    {"permute permute_copy", .describe = permute, .effect = AS_REARRANGES, .linear = "0"},
    {"movedim.int movedim.intlist moveaxis.int moveaxis.intlist", .describe = move_dims,
     .effect = AS_REARRANGES, .linear = "0"},
    {"numpy_T", .describe = reverse, .effect = AS_REARRANGES, .linear = "0"},
    {"mT", "... m n -> ... n m", .effect = AS_REARRANGES, .linear = "0"},
    {"mH adjoint matrix_H", "... m n -> ... n m", .effect = AS_ALIASES, .linear = "0"},
    {"view_as reshape_as", .describe = reshape_as, .linear = "0", .unread = "1",
     .localize = localize_reshape_as},
    {"view.dtype", .describe = reinterpret, .effect = AS_ALIASES},
    {"view_as_real", "... -> ... _", .effect = AS_ALIASES, .kernel = "view_as_real"},
    {"view_as_complex", "... _ -> ...", .kernel = "view_as_complex"},
    {"expand broadcast_to expand_copy", .describe = expand, .effect = AS_ALIASES, .linear = "0",
     .localize = localize_size},
    {"sum_to_size", .describe = sum_to_size, .linear = "0", .localize = localize_size},
    {0},
};

// Ops that lay elements out in a pattern along some dimensions: padding, repeats, shifts, windows
// and diagonals. The other dimensions split freely.

#include "dialect/aten/op.h"

#include <string.h>

// Pairs of amounts count from the last dimension. Those that are padded stay whole.
static bool pad(AsAtenOp *op) {
  MlirAttribute amounts = as_op_get(op->op, "pad");
  const AsShape *shape = as_aten_result_shape(op);
  unsigned padded = 0;
  if (op->rule->operand_count != 1 || as_attribute_count(amounts) > 2 * shape->rank)
    return false;
  for (int i = 0; i < as_attribute_count(amounts); i++)
    if (as_attribute_integer(mlirArrayAttrGetElement(amounts, i), 1) != 0)
      padded |= 1u << (shape->rank - 1 - i / 2);
  return as_rule_broadcast(op->rule, shape, padded);
}

// Modes other than "constant" limit the sizes of every dimension that they are given amounts for.
static bool pad_in_mode(AsAtenOp *op) {
  const char *mode = as_attribute_string(as_op_get(op->op, "mode"), op->rule->arena);
  if (!mode || strcmp(mode, "constant") == 0)
    return pad(op);
  const AsShape *shape = as_aten_result_shape(op);
  int kept = shape->rank - as_attribute_count(as_op_get(op->op, "pad")) / 2;
  return kept >= 0 && as_rule_broadcast(op->rule, shape, ~0u << kept);
}

// With no `dims`, a roll is over the flattened tensor.
static bool shift(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  unsigned dims = as_aten_dims(op->op, "dims", shape->rank);
  return as_rule_broadcast(op->rule, shape, dims ? dims : ~0u);
}

static bool rotate(AsAtenOp *op) {
  const AsShape *shape = as_aten_result_shape(op);
  unsigned dims = as_aten_dims(op->op, "dims", shape->rank);
  return as_rule_broadcast(op->rule, shape, dims ? dims : 3);
}

static bool flip_default_dim(AsAtenOp *op) {
  return as_rule_broadcast(op->rule, as_aten_result_shape(op), 1u << op->row->default_dim);
}

// A dimension of the result is (copies, the operand's dimension).
static bool repeat(AsAtenOp *op) {
  if (op->rule->operand_count != 1)
    return false;
  const AsShape *from = as_aten_shape(op, 0), *to = as_aten_result_shape(op);
  for (int dim = 0; dim < from->rank; dim++) {
    int at = dim + to->rank - from->rank;
    if (at < 0 || from->sizes[dim] == 0 || to->sizes[at] % from->sizes[dim] != 0)
      return false;
    int factor = as_rule_add_factor(op->rule, from->sizes[dim]);
    as_rule_place(op->rule, factor, 0, dim, 1);
    as_rule_place(op->rule, factor, 1, at, to->sizes[at] / from->sizes[dim]);
  }
  return true;
}

// Here it is (the operand's dimension, copies). With no `dim`, the operand is flattened first.
static bool interleave(AsAtenOp *op) {
  if (op->rule->operand_count != 1)
    return false;
  const AsShape *from = as_aten_shape(op, 0), *to = as_aten_result_shape(op);
  int64_t outer = 1;
  bool flat = as_aten_dim(op->op, "dim", from->rank, from->rank) < 0;
  if (as_shape_elements(from) == 0 || to->rank != (flat ? 1 : from->rank))
    return false;
  for (int dim = 0; dim < from->rank; dim++) {
    int factor = as_rule_add_factor(op->rule, from->sizes[dim]), at = flat ? 0 : dim;
    if (to->sizes[at] % (outer * from->sizes[dim]) != 0)
      return false;
    as_rule_place(op->rule, factor, 0, dim, 1);
    as_rule_place(op->rule, factor, 1, at, outer);
    outer *= flat ? from->sizes[dim] : 1;
  }
  return true;
}

static void localize_interleave(AsAtenCall *call) {
  as_aten_call_set(call, "output_size", AS_NO_ATTRIBUTE);
}

// The windows are a new last dimension of the tensor that is not `plain`.
static bool bind_windows(AsAtenOp *op, int plain, const char *dim_name) {
  if (op->rule->operand_count != 1)
    return false;
  const AsShape *shape = as_aten_shape(op, plain);
  int along = as_aten_dim(op->op, dim_name, 0, shape->rank);
  bool ok = along >= 0;
  for (int dim = 0; dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(op->rule, shape->sizes[dim]);
    ok &= dim == along ||
          (as_rule_bind(op->rule, factor, 0, dim) && as_rule_bind(op->rule, factor, 1, dim));
  }
  return ok;
}

static bool unfold(AsAtenOp *op) {
  return bind_windows(op, 0, "dimension");
}

static bool unfold_backward(AsAtenOp *op) {
  return bind_windows(op, 1, "dim");
}

// Operand i gives dimension i of every result. With "xy", the first two trade places.
static bool grid(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const char *indexing = as_attribute_string(as_op_get(op->op, "indexing"), rule->arena);
  const AsShape *shape = as_aten_result_shape(op);
  bool swaps = indexing && strcmp(indexing, "xy") == 0 && shape->rank > 1;
  bool ok = rule->operand_count == shape->rank;
  for (int dim = 0; ok && dim < shape->rank; dim++) {
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    int operand = swaps && dim < 2 ? 1 - dim : dim;
    ok = as_rule_bind(rule, factor, operand, as_aten_shape(op, operand)->rank - 1);
    for (int i = 0; i < rule->result_count; i++)
      ok &= as_rule_bind(rule, factor, rule->operand_count + i, dim);
  }
  return ok;
}

// Tensor `part` lacks the two dimensions that the others have a diagonal in, and ends in its own.
static bool bind_diagonal(AsAtenOp *op, int part) {
  AsRule *rule = op->rule;
  const AsShape *shape = as_aten_shape(op, part == 0);
  int first = as_aten_dim(op->op, "dim1", op->row->default_dim, shape->rank),
      second = as_aten_dim(op->op, "dim2", op->row->default_dim + 1, shape->rank);
  bool ok = first >= 0 && second >= 0;
  for (int dim = 0, kept = 0; dim < shape->rank; dim++) {
    if (dim == first || dim == second)
      continue;
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
      ok &= as_rule_bind(rule, factor, tensor, tensor == part ? kept : dim);
    kept++;
  }
  return ok;
}

static bool diagonal(AsAtenOp *op) {
  return op->rule->operand_count == 1 && bind_diagonal(op, 1);
}

static bool diagonal_backward(AsAtenOp *op) {
  return op->rule->operand_count == 1 && bind_diagonal(op, 0);
}

static bool diagonal_scatter(AsAtenOp *op) {
  return op->rule->operand_count == 2 && bind_diagonal(op, 1);
}

const AsAtenRow as_aten_tiling_rows[] = {
    {"constant_pad_nd", .describe = pad},
    {"pad", .describe = pad_in_mode},
    {"flip roll", .describe = shift, .linear = "0"},
    {"rot90", .describe = rotate, .linear = "0"},
    {"flipud", .describe = flip_default_dim, .linear = "0"},
    {"fliplr channel_shuffle native_channel_shuffle", .describe = flip_default_dim, .linear = "0",
     .default_dim = 1},
    {"meshgrid meshgrid.indexing", .describe = grid, .returns_list = true},
    {"repeat_interleave.Tensor repeat_interleave.self_Tensor",
     .whole = "where a copy lands depends on all the counts before it"},
    {"repeat tile", .describe = repeat, .linear = "0"},
    {"repeat_interleave.self_int", .describe = interleave, .linear = "0",
     .localize = localize_interleave},
    {"unfold unfold_copy", .describe = unfold, .effect = AS_ALIASES, .linear = "0"},
    {"unfold_backward", .describe = unfold_backward, .linear = "0",
     .localize = as_aten_localize_input_sizes},
    {"linalg_diagonal", .describe = diagonal, .effect = AS_ALIASES, .linear = "0",
     .default_dim = -2},
    {"diag_embed", .describe = diagonal_backward, .linear = "0", .default_dim = -2},
    {"diag diagflat trace", .whole = "a diagonal crosses the shards of both dimensions"},
    {"diagonal diagonal_copy", .describe = diagonal, .effect = AS_ALIASES, .linear = "0"},
    {"diagonal_backward", .describe = diagonal_backward, .linear = "0",
     .localize = as_aten_localize_input_sizes},
    {"diagonal_scatter", .describe = diagonal_scatter, .linear = "01", .additive = true},
    {0},
};

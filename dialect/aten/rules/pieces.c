// Ops that cut a tensor along one dimension, or join pieces along it.
//
// If the pieces have one size, that size is a factor: each rank holds the same part of every piece,
// as it would of a fused query, key and value. Otherwise the dimension stays whole.

#include "dialect/aten/op.h"

#include <string.h>

// A vector is cut or joined along its only dimension, whichever the op's name says.
static int cut_dim(MlirOperation op, const AsAtenRow *row, int rank) {
  return as_aten_dim(op, "dim", AS_MIN(row->default_dim, rank - 1), rank);
}

// Keeps the op's dimension of `shape` whole, and the rest in place. Returns the dimension, or -1.
static int align_around_dim(AsAtenOp *op, const AsShape *shape) {
  int dim = cut_dim(op->op, op->row, shape->rank);
  return dim >= 0 && as_aten_align(op, shape, 1u << dim, 0) ? dim : -1;
}

static bool part_of_operand(AsAtenOp *op) {
  return op->rule->operand_count > 0 && align_around_dim(op, as_aten_shape(op, 0)) >= 0;
}

static bool part_of_result(AsAtenOp *op) {
  return align_around_dim(op, as_aten_result_shape(op)) >= 0;
}

// Every tensor is one piece of `size`, or all of them end to end.
static AsFactor *add_piece_factor(AsRule *rule, int dim, int64_t size) {
  int factor = as_rule_add_factor(rule, size);
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    as_rule_place(rule, factor, tensor, dim, as_rule_shape(rule, tensor)->sizes[dim] / size);
  return &rule->factors[factor];
}

// Which of some equal pieces a slice of `size` is, or -1.
static int64_t piece_index(MlirOperation op, const AsRule *rule, int64_t size, int64_t total) {
  if (as_rule_varies(rule, size) || as_rule_varies(rule, total) ||
      as_attribute_has_formula(as_op_get(op, "start")))
    return size == total && size > 1 ? 0 : -1;
  int64_t start = as_aten_integer(op, "start", 0);
  start = start < 0 ? AS_MAX(start + total, 0) : start;
  bool even = size > 1 && total % size == 0 && start % size == 0 && start < total &&
              as_aten_integer(op, "step", 1) == 1;
  return even ? start / size : -1;
}

// Tensor `part` is a slice of tensor `whole`.
static bool bind_slice(AsAtenOp *op, int part, int whole) {
  const AsShape *shape = as_aten_shape(op, whole);
  int dim = align_around_dim(op, shape);
  if (dim < 0 || as_aten_shape(op, part)->rank != shape->rank)
    return false;
  int64_t size = as_aten_shape(op, part)->sizes[dim];
  // The halves of a head, as a rotary embedding takes them, are not worth more strategies.
  bool halves_head = shape->rank > 3 && shape->sizes[dim] == 2 * size;
  if (piece_index(op->op, op->rule, size, shape->sizes[dim]) >= 0 && !halves_head)
    add_piece_factor(op->rule, dim, size);
  return true;
}

// If the piece is split, calls a kernel that counts in pieces, since their local size varies.
static bool localize_piece(AsAtenCall *call, const char *kernel, int part, int whole) {
  AsLocal *local = call->local;
  const AsRule *rule = local->strategy.rule;
  int dim = cut_dim(local->op, call->row, as_rule_shape(rule, whole)->rank);
  if (!as_local_is_split(local, part, dim))
    return false;
  int64_t size = as_rule_shape(rule, part)->sizes[dim],
          total = as_rule_shape(rule, whole)->sizes[dim];
  as_aten_call_become(call, kernel, rule->operand_count);
  as_aten_call_set_integer(call, "dim", dim);
  as_aten_call_set_integer(call, "index", piece_index(local->op, rule, size, total));
  as_aten_call_set_integer(call, "count", total / size);
  return true;
}

static bool takes_everything(const AsRule *rule) {
  return memcmp(as_rule_shape(rule, 0), as_rule_shape(rule, 1), sizeof(AsShape)) == 0;
}

static bool slice(AsAtenOp *op) {
  if (op->rule->operand_count != 1)
    return false;
  if (!takes_everything(op->rule))
    return bind_slice(op, 1, 0);
  op->rule->effect = AS_REARRANGES;
  return as_rule_reshape(op->rule);
}

static void localize_slice(AsAtenCall *call) {
  if (takes_everything(call->local->strategy.rule))
    as_aten_call_become(call, "aten.alias", 1);
  else
    localize_piece(call, AS_ATEN_LOCAL "piece", 1, 0);
}

static bool slice_backward(AsAtenOp *op) {
  return op->rule->operand_count == 1 && bind_slice(op, 0, 1);
}

static void localize_slice_backward(AsAtenCall *call) {
  if (!localize_piece(call, AS_ATEN_LOCAL "piece_backward", 0, 1))
    as_aten_localize_input_sizes(call);
}

static bool slice_scatter(AsAtenOp *op) {
  return as_aten_positional_count(op->op) == 2 && op->rule->operand_count == 2 &&
         bind_slice(op, 1, 2);
}

static void localize_slice_scatter(AsAtenCall *call) {
  localize_piece(call, AS_ATEN_LOCAL "piece_scatter", 1, 2);
}

// Tensor `whole` is the others laid end to end. Returns the dimension, or -1.
static int bind_pieces(AsAtenOp *op, int whole) {
  const AsShape *shape = as_aten_shape(op, whole);
  int dim = align_around_dim(op, shape), count = as_rule_tensor_count(op->rule) - 1;
  bool equal = dim >= 0 && shape->sizes[dim] > 0 && count > 0;
  for (int tensor = 0; equal && tensor <= count; tensor++) {
    const AsShape *piece = as_aten_shape(op, tensor);
    equal = tensor == whole ||
            (piece->rank == shape->rank && piece->sizes[dim] * count == shape->sizes[dim]);
  }
  if (!equal)
    return dim;
  // The gradients of a fused projection are joined for a product, which must then know of the
  // pieces. The halves of a head, which a rotary embedding joins, are not worth more strategies.
  enum { LARGEST_HEAD = 256 };
  bool within_head = shape->rank > 3 || (count == 2 && shape->sizes[dim] <= LARGEST_HEAD);
  add_piece_factor(op->rule, dim, shape->sizes[dim] / count)->passive = whole != 0 && within_head;
  return dim;
}

// Pieces that overlap are no split. Only cuts at given indices can overlap.
static bool split(AsAtenOp *op) {
  int dim = op->rule->operand_count == 1 ? bind_pieces(op, 0) : -1;
  int64_t total = 0;
  for (int i = 0; dim >= 0 && i < op->rule->result_count; i++)
    total += as_aten_shape(op, 1 + i)->sizes[dim];
  if (dim < 0 || !as_rule_varies(op->rule, as_aten_shape(op, 0)->sizes[dim]))
    return dim >= 0 && total == as_aten_shape(op, 0)->sizes[dim];
  return !as_op_has(op->op, "indices");
}

static void localize_split(AsAtenCall *call) {
  AsLocal *local = call->local;
  AsBuilder *builder = &local->program->builder;
  int dim = cut_dim(local->op, call->row, as_rule_shape(local->strategy.rule, 0)->rank);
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
         bind_pieces(op, op->rule->operand_count) >= 0;
}

#define VIEW .effect = AS_ALIASES, .linear = "0", .describe
#define SPLIT VIEW = split, .localize = localize_split, .returns_list = true
#define JOIN .linear = "*", .additive = true, .describe

const AsAtenRow as_aten_piece_rows[] = {
    {"slice.Tensor narrow slice_copy.Tensor narrow_copy", VIEW = slice, .localize = localize_slice},
    {"select.int select_copy.int", VIEW = part_of_operand},
    {"unbind.int unbind_copy.int", VIEW = part_of_operand, .returns_list = true},
    {"split.Tensor split.sizes split_with_sizes chunk unsafe_split.Tensor unsafe_split_with_sizes "
     "unsafe_chunk tensor_split.sections tensor_split.indices vsplit.int vsplit.array "
     "split_copy.Tensor split_with_sizes_copy",
     SPLIT},
    {"hsplit.int hsplit.array", SPLIT, .default_dim = 1},
    {"dsplit.int dsplit.array", SPLIT, .default_dim = 2},
    {"slice_backward", .describe = slice_backward, .linear = "0",
     .localize = localize_slice_backward},
    {"select_backward", .describe = part_of_result, .linear = "0",
     .localize = as_aten_localize_input_sizes},
    {"slice_scatter", JOIN = slice_scatter, .localize = localize_slice_scatter},
    {"select_scatter stack", JOIN = part_of_result},
    {"cat concat concatenate vstack row_stack", JOIN = concatenate},
    {"hstack column_stack", JOIN = concatenate, .default_dim = 1},
    {"dstack", JOIN = concatenate, .default_dim = 2},
    {0},
};

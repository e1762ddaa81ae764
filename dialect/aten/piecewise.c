// Writes the pieces of a product as calls to _runtime/kernels_pieces.py.

#include "dialect/aten/op.h"

int as_aten_row_operand(MlirOperation op, const AsAtenRow *row) {
  return row->row_operand && row->row_operand < as_aten_positional_count(op) &&
                 as_value_rank(mlirOperationGetOperand(op, row->row_operand)) == 2
             ? row->row_operand
             : 0;
}

static void describe(MlirOperation op, AsProgramOp *described) {
  const AsAtenRow *row = as_aten_find_row(as_op_name(op));
  if (!row || described->result_count != 1 || described->no_rule)
    return;
  described->reshapes = row->reshapes && described->aliases;
  MlirType type = mlirValueGetType(mlirOperationGetResult(op, 0));
  bool has_tensors = mlirTypeIsARankedTensor(type) && mlirShapedTypeGetRank(type) <= AS_MAX_DIMS;
  for (int i = 0; i < row->row_operand && i < mlirOperationGetNumOperands(op); i++)
    has_tensors &= as_value_rank(mlirOperationGetOperand(op, i)) != AS_NONE;
  if (!has_tensors || !as_aten_row_operand(op, row))
    return;
  described->row_operand = row->row_operand;
  described->rows = 1;
  for (int dim = 0; dim + 1 < mlirShapedTypeGetRank(type); dim++)
    if (mlirShapedTypeIsDynamicDim(type, dim) ||
        __builtin_mul_overflow(described->rows, mlirShapedTypeGetDimSize(type, dim),
                               &described->rows))
      described->rows = 0;
}

static void set_sizes(AsAtenCall *call, const char *name, MlirType type, int count) {
  MlirAttribute sizes[AS_MAX_DIMS];
  for (int dim = 0; dim < count; dim++)
    sizes[dim] = as_integer_attribute(call->builder->context, mlirShapedTypeGetDimSize(type, dim));
  as_aten_call_set(call, name, mlirArrayAttrGet(call->builder->context, count, sizes));
}

static void pass_factors(AsAtenCall *call, MlirOperation old, const MlirValue *operands) {
  int rows = as_aten_find_row(as_op_name(old))->row_operand - 1;
  int bias = rows > 0 ? 0 : as_aten_operand(old, 2, "bias");
  *AS_PUSH(call->builder->arena, &call->operands) = operands[rows];
  *AS_PUSH(call->builder->arena, &call->operands) = operands[rows + 1];
  if (bias >= 0)
    as_aten_call_set_tensor(call, "bias", operands[bias]);
  if (as_op_is(old, "aten.linear"))
    as_aten_call_set_integer(call, "transposed", true);
  as_aten_call_set(call, "alpha", as_op_get(old, "alpha"));
  as_aten_call_set(call, "beta", as_op_get(old, "beta"));
}

static MlirOperation add(AsBuilder *builder, const AsPiece *piece, MlirOperation old,
                         const MlirValue *operands, int operand_count, MlirType type) {
  static const char *const kernels[] = {[AS_PIECE_TAKE] = AS_ATEN_LOCAL "take_piece",
                                        [AS_PIECE_FILL] = AS_ATEN_LOCAL "multiply_piece",
                                        [AS_PIECE_PRODUCT] = AS_ATEN_LOCAL "piece_of_product",
                                        [AS_PIECE_JOIN] = AS_ATEN_LOCAL "join_pieces"};
  AsAtenCall call = {builder};
  bool fills = piece->kind == AS_PIECE_FILL;
  if (fills || piece->kind == AS_PIECE_PRODUCT)
    pass_factors(&call, old, operands);
  else
    for (int i = 0; i < operand_count; i++)
      *AS_PUSH(builder->arena, &call.operands) = operands[i];
  if (fills && piece->index > 0) {
    as_aten_call_set_integer(&call, AS_ATTR_OVERWRITES, call.operands.count);
    as_aten_call_set_tensor(&call, "out", operands[operand_count - 1]);
  }
  if (piece->kind != AS_PIECE_JOIN) {
    as_aten_call_set_integer(&call, "index", piece->index);
    as_aten_call_set_integer(&call, "count", piece->count);
  }
  if (piece->kind != AS_PIECE_TAKE)
    as_aten_call_set_integer(&call, "groups", piece->groups);
  set_sizes(&call, fills ? "rows" : "shape", type, (int)mlirShapedTypeGetRank(type) - fills);
  return as_builder_add(builder, kernels[piece->kind], call.operands.count, call.operands.items, 1,
                        &type, call.attributes.count, call.attributes.items);
}

const AsPieceVocabulary as_aten_pieces = {describe, add};

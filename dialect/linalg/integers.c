// Formulas for the integers that a function computes from its sizes. No sum or product of sizes is
// taken to overflow, so only integers of 32 bits or more are followed, and truth values.

#include "dialect/linalg/op.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>

// What its operands must be, for an op to agree with its operation.
typedef enum { ANY_SIGN, NOT_NEGATIVE } Sign;

typedef struct {
  const char *name;
  AsOperation operation;
  Sign sign;
  bool rounds_up;
} Binary;

static const Binary binaries[] = {
    {"arith.addi", AS_FORMULA_ADD},
    {"arith.subi", AS_FORMULA_SUBTRACT},
    {"arith.muli", AS_FORMULA_MULTIPLY},
    {"arith.floordivsi", AS_FORMULA_DIVIDE},
    {"arith.divsi", AS_FORMULA_DIVIDE, NOT_NEGATIVE},
    {"arith.divui", AS_FORMULA_DIVIDE, NOT_NEGATIVE},
    {"arith.ceildivsi", AS_FORMULA_DIVIDE, NOT_NEGATIVE, true},
    {"arith.ceildivui", AS_FORMULA_DIVIDE, NOT_NEGATIVE, true},
    {"arith.remsi", AS_FORMULA_MODULO, NOT_NEGATIVE},
    {"arith.remui", AS_FORMULA_MODULO, NOT_NEGATIVE},
    {"arith.minsi", AS_FORMULA_MIN},
    {"arith.maxsi", AS_FORMULA_MAX},
    {"arith.minui", AS_FORMULA_MIN, NOT_NEGATIVE},
    {"arith.maxui", AS_FORMULA_MAX, NOT_NEGATIVE},
    {"index.add", AS_FORMULA_ADD},
    {"index.sub", AS_FORMULA_SUBTRACT},
    {"index.mul", AS_FORMULA_MULTIPLY},
    {"index.floordivs", AS_FORMULA_DIVIDE},
    {"index.divs", AS_FORMULA_DIVIDE, NOT_NEGATIVE},
    {"index.divu", AS_FORMULA_DIVIDE, NOT_NEGATIVE},
    {"index.ceildivs", AS_FORMULA_DIVIDE, NOT_NEGATIVE, true},
    {"index.ceildivu", AS_FORMULA_DIVIDE, NOT_NEGATIVE, true},
    {"index.mins", AS_FORMULA_MIN},
    {"index.maxs", AS_FORMULA_MAX},
    {"index.minu", AS_FORMULA_MIN, NOT_NEGATIVE},
    {"index.maxu", AS_FORMULA_MAX, NOT_NEGATIVE},
};

// By the predicate of arith.cmpi.
static const Binary comparisons[] = {
    {"eq", AS_FORMULA_EQUAL},
    {"ne", AS_FORMULA_UNEQUAL},
    {"slt", AS_FORMULA_LESS},
    {"sle", AS_FORMULA_AT_MOST},
    {"sgt", AS_FORMULA_GREATER},
    {"sge", AS_FORMULA_AT_LEAST},
    {"ult", AS_FORMULA_LESS, NOT_NEGATIVE},
    {"ule", AS_FORMULA_AT_MOST, NOT_NEGATIVE},
    {"ugt", AS_FORMULA_GREATER, NOT_NEGATIVE},
    {"uge", AS_FORMULA_AT_LEAST, NOT_NEGATIVE},
};

static const Binary connectives[] = {
    {"arith.andi", AS_FORMULA_MIN},
    {"arith.ori", AS_FORMULA_MAX},
    {"arith.xori", AS_FORMULA_UNEQUAL},
};

static bool is_wide(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  return mlirTypeIsAIndex(type) ||
         (mlirTypeIsAInteger(type) &&
          (mlirIntegerTypeGetWidth(type) == 32 || mlirIntegerTypeGetWidth(type) == 64));
}

static const AsFormula *wide_operand(const AsInference *in, MlirOperation op, intptr_t index) {
  MlirValue operand = mlirOperationGetOperand(op, index);
  return is_wide(operand) ? as_inferred_integer(in, operand) : NULL;
}

static const AsFormula *divide_up(AsInference *in, const AsFormula *a, const AsFormula *b) {
  const AsFormula *last = as_infer_combine(in, AS_FORMULA_SUBTRACT, b, as_infer_constant(in, 1));
  return as_infer_combine(in, AS_FORMULA_DIVIDE, as_infer_combine(in, AS_FORMULA_ADD, a, last), b);
}

static bool assume_not_negative(AsInference *in, const AsFormula *formula) {
  return as_infer_assume(
      in, as_infer_combine(in, AS_FORMULA_AT_LEAST, formula, as_infer_constant(in, 0)));
}

static const AsFormula *apply(AsInference *in, MlirOperation op, const Binary *binary) {
  const AsFormula *a = wide_operand(in, op, 0), *b = wide_operand(in, op, 1);
  if (!a || !b ||
      (binary->sign == NOT_NEGATIVE && !(assume_not_negative(in, a) && assume_not_negative(in, b))))
    return NULL;
  return binary->rounds_up ? divide_up(in, a, b) : as_infer_combine(in, binary->operation, a, b);
}

static const AsFormula *pick(AsInference *in, MlirOperation op) {
  const AsFormula *condition = as_inferred_integer(in, mlirOperationGetOperand(op, 0));
  const AsFormula *a = wide_operand(in, op, 1), *b = wide_operand(in, op, 2);
  if (condition && condition->atom_count == 0)
    return condition->coefficient ? a : b;
  return as_infer_combine(in, AS_FORMULA_ADD, b,
                          as_infer_combine(in, AS_FORMULA_MULTIPLY, condition,
                                           as_infer_combine(in, AS_FORMULA_SUBTRACT, a, b)));
}

// The dimensions and then the symbols of the map are the operands of `op`.
static const AsFormula *read_affine(AsInference *in, MlirOperation op, intptr_t dim_count,
                                    MlirAffineExpr expression) {
  if (mlirAffineExprIsAConstant(expression))
    return as_infer_constant(in, mlirAffineConstantExprGetValue(expression));
  if (mlirAffineExprIsADim(expression))
    return wide_operand(in, op, mlirAffineDimExprGetPosition(expression));
  if (mlirAffineExprIsASymbol(expression))
    return wide_operand(in, op, dim_count + mlirAffineSymbolExprGetPosition(expression));
  const AsFormula *a = read_affine(in, op, dim_count, mlirAffineBinaryOpExprGetLHS(expression));
  const AsFormula *b = read_affine(in, op, dim_count, mlirAffineBinaryOpExprGetRHS(expression));
  if (mlirAffineExprIsACeilDiv(expression))
    return divide_up(in, a, b);
  return as_infer_combine(in,
                          mlirAffineExprIsAAdd(expression)   ? AS_FORMULA_ADD
                          : mlirAffineExprIsAMul(expression) ? AS_FORMULA_MULTIPLY
                          : mlirAffineExprIsAMod(expression) ? AS_FORMULA_MODULO
                                                             : AS_FORMULA_DIVIDE,
                          a, b);
}

// The least or the largest result of the op's map. affine.apply has just one.
static const AsFormula *read_map(AsInference *in, MlirOperation op) {
  MlirAffineMap map = mlirAffineMapAttrGetValue(as_op_get(op, "map"));
  AsOperation operation = as_op_is(op, "affine.min") ? AS_FORMULA_MIN : AS_FORMULA_MAX;
  const AsFormula *formula = NULL;
  for (intptr_t i = 0; i < mlirAffineMapGetNumResults(map); i++) {
    const AsFormula *next =
        read_affine(in, op, mlirAffineMapGetNumDims(map), mlirAffineMapGetResult(map, i));
    formula = i ? as_infer_combine(in, operation, formula, next) : next;
  }
  return formula;
}

static bool is_truth(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  return mlirTypeIsAInteger(type) && mlirIntegerTypeGetWidth(type) == 1;
}

// A truth value is 0 or 1.
static const AsFormula *truth_formula(AsInference *in, MlirOperation op) {
  if (as_op_is(op, "arith.cmpi"))
    return apply(in, op, &comparisons[as_attribute_integer(as_op_get(op, "predicate"), 0)]);
  if (as_op_is(op, "arith.constant"))
    return as_infer_constant(in, as_attribute_integer(as_op_get(op, "value"), 0) != 0);
  for (int i = 0; i < AS_COUNT(connectives); i++)
    if (as_op_is(op, connectives[i].name))
      return as_infer_combine(in, connectives[i].operation,
                              as_inferred_integer(in, mlirOperationGetOperand(op, 0)),
                              as_inferred_integer(in, mlirOperationGetOperand(op, 1)));
  return NULL;
}

const AsFormula *as_linalg_integer_formula(AsInference *in, MlirOperation op) {
  if (is_truth(mlirOperationGetResult(op, 0)))
    return truth_formula(in, op);
  if (!is_wide(mlirOperationGetResult(op, 0)))
    return NULL;
  for (int i = 0; i < AS_COUNT(binaries); i++)
    if (as_op_is(op, binaries[i].name))
      return apply(in, op, &binaries[i]);
  if (as_op_is(op, "arith.constant") || as_op_is(op, "index.constant"))
    return as_infer_constant(in, as_attribute_integer(as_op_get(op, "value"), 0));
  if (as_op_is(op, "arith.index_cast") || as_op_is(op, "arith.extsi") ||
      as_op_is(op, "index.casts"))
    return wide_operand(in, op, 0);
  if (as_op_is(op, "arith.extui") && is_truth(mlirOperationGetOperand(op, 0)))
    return as_inferred_integer(in, mlirOperationGetOperand(op, 0));
  if (as_op_is(op, "arith.select"))
    return pick(in, op);
  bool has_map =
      as_op_is(op, "affine.apply") || as_op_is(op, "affine.min") || as_op_is(op, "affine.max");
  return has_map ? read_map(in, op) : NULL;
}

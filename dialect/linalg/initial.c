// Front ends let many ops share one tensor.empty or one tensor of zeros, and pass any tensor of the
// right type where the initial value is never read. Each such use would tie two placements together
// or cost a reshard. So each op gets initial values of its own, made just before it.

#include "dialect/autoshard/flow.h"
#include "dialect/linalg/op.h"

static bool is_placed(MlirOperation op) {
  return as_op_has(op, AS_ATTR_PLACEMENT);
}

static bool is_made_by(MlirValue value, const char *name) {
  MlirOperation op = as_value_op(value);
  return !mlirOperationIsNull(op) && as_op_is(op, name);
}

// Whether the value is a tensor that is cheaper to make again than to keep.
static bool is_blank(MlirValue value) {
  AsShape shape;
  double number;
  MlirType type = mlirValueGetType(value);
  if (!(as_type_shape(type, &shape) || as_type_has_formulas(type)) ||
      !mlirValueIsAOpResult(value) || is_placed(as_value_op(value)))
    return false;
  if (is_made_by(value, "linalg.fill"))
    return is_made_by(mlirOperationGetOperand(as_value_op(value), 1), "tensor.empty");
  return is_made_by(value, "tensor.empty") || is_made_by(value, "tensor.splat") ||
         (is_made_by(value, "arith.constant") && as_linalg_constant(value, &number));
}

static void erase_if_unused(MlirValue value) {
  if (!is_blank(value) || as_value_use_count(value, 1) > 0)
    return;
  MlirOperation op = as_value_op(value);
  MlirValue init = as_op_is(op, "linalg.fill") ? mlirOperationGetOperand(op, 1) : (MlirValue){NULL};
  mlirOperationDestroy(op);
  if (!mlirValueIsNull(init))
    erase_if_unused(init);
}

static void drop_unread_initial_values(MlirOperation op) {
  int count = (int)mlirOperationGetNumResults(op);
  for (int result = 0; result < count; result++) {
    intptr_t operand = mlirOperationGetNumOperands(op) - count + result;
    if (!as_linalg_overwrites(op, result) ||
        is_made_by(mlirOperationGetOperand(op, operand), "tensor.empty"))
      continue;
    MlirValue old = mlirOperationGetOperand(op, operand);
    AsBuilder builder = as_builder_before(op, NULL);
    mlirOperationSetOperand(op, operand, as_linalg_empty(&builder, old));
    erase_if_unused(old);
  }
}

static void take_own_blanks(MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++) {
    MlirValue value = mlirOperationGetOperand(op, i);
    if (!is_blank(value))
      continue;
    MlirOperation maker = as_value_op(value);
    if (as_value_use_count(value, 2) > 1) {
      maker = mlirOperationClone(maker);
      mlirBlockInsertOwnedOperationBefore(mlirOperationGetBlock(op), op, maker);
      mlirOperationSetOperand(op, i, mlirOperationGetResult(maker, 0));
    } else {
      mlirOperationMoveBefore(maker, op);
    }
    take_own_blanks(maker);
  }
}

static bool separate(MlirOperation op, void *context) {
  (void)context;
  MlirStringRef name = as_op_name(op);
  bool is_linalg = as_ref_starts(name, "linalg.");
  AsFlow flow;
  if (is_placed(op) || !(is_linalg || as_ref_starts(name, "tensor.") ||
                         as_linalg_is_arithmetic(op) || as_op_read_flow(op, &flow)))
    return true;
  if (is_linalg)
    drop_unread_initial_values(op);
  take_own_blanks(op);
  return true;
}

void as_linalg_separate_initial_values(MlirOperation function) {
  as_block_visit(as_op_body(function), separate, NULL);
}

#include "dialect/aten/rewrite.h"

MlirOperation as_aten_add_beside(MlirOperation source, const char *name, int operand_count,
                                 const MlirValue *operands, int result_count, const MlirType *types,
                                 AsArena *arena) {
  AS_LIST(MlirNamedAttribute) marks = {0};
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(source); i++)
    if (as_ref_starts(mlirIdentifierStr(mlirOperationGetAttribute(source, i).name), AS_PREFIX) &&
        !as_ref_is(mlirIdentifierStr(mlirOperationGetAttribute(source, i).name), AS_ATTR_PLACEMENT))
      *AS_PUSH(arena, &marks) = mlirOperationGetAttribute(source, i);
  AsBuilder builder = as_builder_before(source, arena);
  return as_builder_add(&builder, name, operand_count, operands, result_count, types, marks.count,
                        marks.items);
}

void as_aten_remove_unused(MlirOperation function, AsArena *arena) {
  AS_LIST(MlirOperation) ops = {0};
  AS_EACH_OP(op, as_op_body(function)) {
    *AS_PUSH(arena, &ops) = op;
  }
  for (int i = ops.count - 1; i >= 0; i--) {
    bool is_used = mlirOperationGetNumResults(ops.items[i]) == 0;
    for (intptr_t j = 0; j < mlirOperationGetNumResults(ops.items[i]); j++)
      is_used |= as_value_use_count(mlirOperationGetResult(ops.items[i], j), 1) > 0;
    if (!is_used && as_aten_find_row(as_op_name(ops.items[i])))
      mlirOperationDestroy(ops.items[i]);
  }
}

// Ops that look elements up, or add them in, by the values of another tensor.

#include "dialect/aten/microbatch/microbatch.h"

static bool is_zeros(MlirValue value) {
  MlirOperation op = as_value_op(value);
  return !mlirOperationIsNull(op) &&
         (as_op_is(op, "aten.zeros") || as_op_is(op, "aten.new_zeros") ||
          as_op_is(op, "aten.zeros_like"));
}

// Every trip may add its entries to zeros.
static bool follow_scatter(AsMicroOp *op, int tensor, AsMicroForm rows) {
  return as_aten_follow_rule(op, op->rule, tensor, rows,
                             is_zeros(mlirOperationGetOperand(op->op, 0)) ? AS_MICRO_ONCE : 0);
}

const AsAtenMethod as_aten_lookup_methods[] = {
    // Their local forms differ only where they take an offset.
    {"embedding embedding_dense_backward gather index_select index.Tensor _unsafe_index.Tensor"},
    {"scatter_add index_add index_put _unsafe_index_put", follow_scatter},
    {0},
};

// Products of matrices and vectors.

#include "dialect/aten/op.h"

// A vector operand has no row or column to give the result.
static bool matmul(AsAtenOp *op) {
  static const char *const notations[2][2] = {
      {"k, k -> ", "k, ... k n -> ... n"},
      {"... k, k -> ...", "... m k, ... k n -> ... m n"},
  };
  return op->rule->operand_count == 2 &&
         as_aten_read(op,
                      notations[as_aten_shape(op, 0)->rank > 1][as_aten_shape(op, 1)->rank > 1]);
}

const AsAtenRow as_aten_matmul_rows[] = {
    {"mm", "m k, k n -> m n", .linear = "01", .flops = 2},
    {"bmm", "b m k, b k n -> b m n", .linear = "01", .flops = 2},
    {"mv", "m k, k -> m", .linear = "01", .flops = 2},
    {"dot", "k, k -> ", .linear = "01", .flops = 2},
    {"matmul", .describe = matmul, .linear = "01", .flops = 2},
    {"addmm", "self: m n, m k, k n -> m n", .linear = "12", .once = "0", .flops = 2},
    {"baddbmm", "self: b m n, b m k, b k n -> b m n", .linear = "12", .once = "0", .flops = 2},
    {"linear", "... k, n k, bias: ... n -> ... n", .linear = "01", .once = "2", .flops = 2},
    {0},
};

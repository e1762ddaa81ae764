// Products of matrices and vectors.

#include "dialect/aten/op.h"

#include <ctype.h>
#include <string.h>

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

// Rewrites an equation as notation, in place. Fails on what notation cannot say: a diagonal, "..."
// anywhere but first, or a letter in both cases.
static bool to_notation(char *equation) {
  char spelling[26] = {0}, *out = equation, *term = equation;
  for (const char *c = equation; *c; c++) {
    if (*c == ' ')
      continue;
    if (isascii(*c) && isalpha((unsigned char)*c)) {
      char letter = (char)tolower((unsigned char)*c), *spelled = &spelling[letter - 'a'];
      if ((*spelled && *spelled != *c) || memchr(term, letter, (size_t)(out - term)))
        return false;
      *spelled = *c;
      *out++ = letter;
    } else if (strchr(",->", *c)) {
      *out++ = *c;
      term = out;
    } else if (*c == '.' && (out == term || out[-1] == '.')) {
      *out++ = *c;
    } else {
      return false;
    }
  }
  *out = '\0';
  return strstr(equation, "->");
}

static bool einsum(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const char *equation = as_attribute_string(as_op_get(op->op, "equation"), rule->arena);
  MlirAttribute tensors = as_op_get(op->op, "tensors");
  if (!equation || as_attribute_count(tensors) != rule->operand_count || rule->result_count != 1)
    return false;
  int *terms = AS_NEW(rule->arena, int, as_rule_tensor_count(rule));
  int64_t dims = 0;
  for (int i = 0; i <= rule->operand_count; i++) {
    if (i < rule->operand_count && as_aten_reference(mlirArrayAttrGetElement(tensors, i)) != i)
      return false;
    terms[i] = i;
    dims += as_aten_shape(op, i)->rank;
  }
  char *notation = as_arena_format(rule->arena, "%s", equation);
  return dims <= AS_MAX_FACTORS && to_notation(notation) &&
         as_rule_read(rule, notation, terms, NULL);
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
    {"addmv", "self: m, m k, k -> m", .linear = "12", .once = "0", .flops = 2},
    {"addbmm", "self: m n, b m k, b k n -> m n", .linear = "12", .once = "0", .flops = 2},
    {"outer", "m, n -> m n", .linear = "01", .flops = 1},
    {"einsum", .describe = einsum, .linear = "*", .flops = 2},
    {"_cdist_forward cdist", "... m _, ... n _ -> ... m n"},
    {0},
};

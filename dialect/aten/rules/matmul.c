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

// The result has the dimensions that are left of the first operand, and then those of the second.
static bool tensordot(AsAtenOp *op) {
  AsRule *rule = op->rule;
  MlirAttribute lists[] = {as_op_get(op->op, "dims_self"), as_op_get(op->op, "dims_other")};
  if (rule->operand_count != 2 || as_attribute_count(lists[0]) != as_attribute_count(lists[1]))
    return false;
  unsigned summed[2] = {0};
  for (int i = 0; i < as_attribute_count(lists[0]); i++) {
    int dims[2];
    for (int side = 0; side < 2; side++) {
      dims[side] = as_aten_dim_at(lists[side], i, as_aten_shape(op, side)->rank);
      if (dims[side] < 0 || (summed[side] >> dims[side] & 1))
        return false;
      summed[side] |= 1u << dims[side];
    }
    int factor = as_rule_add_factor(
        rule, AS_MAX(as_aten_shape(op, 0)->sizes[dims[0]], as_aten_shape(op, 1)->sizes[dims[1]]));
    if (!as_rule_bind(rule, factor, 0, dims[0]) || !as_rule_bind(rule, factor, 1, dims[1]))
      return false;
  }
  for (int side = 0, at = 0; side < 2; side++)
    for (int dim = 0; dim < as_aten_shape(op, side)->rank; dim++) {
      if (summed[side] >> dim & 1)
        continue;
      int factor = as_rule_add_factor(rule, as_aten_shape(op, side)->sizes[dim]);
      if (!as_rule_bind(rule, factor, side, dim) || !as_rule_bind(rule, factor, 2, at++))
        return false;
    }
  return true;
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

// Without an arrow, the result has the letters that occur once, in order, after any "...".
static char *with_result(const char *equation, AsArena *arena) {
  if (strstr(equation, "->"))
    return as_arena_format(arena, "%s", equation);
  char letters['z' - 'A' + 2] = {0}, *out = letters;
  for (int letter = 'A'; letter <= 'z'; letter++)
    if (strchr(equation, letter) && strchr(equation, letter) == strrchr(equation, letter))
      *out++ = (char)letter;
  return as_arena_format(arena, "%s->%s%s", equation, strchr(equation, '.') ? "..." : "", letters);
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
  char *notation = with_result(equation, rule->arena);
  return dims <= AS_MAX_FACTORS && to_notation(notation) &&
         as_rule_read(rule, notation, terms, NULL);
}

const AsAtenRow as_aten_matmul_rows[] = {
    {"mm", "m k, k n -> m n", .linear = "01", .flops = 2, .row_operand = 1},
    {"bmm", "b m k, b k n -> b m n", .linear = "01", .flops = 2},
    {"mv", "m k, k -> m", .linear = "01", .flops = 2},
    {"dot vdot", "k, k -> ", .linear = "01", .flops = 2},
    {"matmul linalg_matmul", .describe = matmul, .linear = "01", .flops = 2},
    {"addmm", "self: m n, m k, k n -> m n", .linear = "12", .once = "0", .flops = 2,
     .row_operand = 2},
    {"baddbmm", "self: b m n, b m k, b k n -> b m n", .linear = "12", .once = "0", .flops = 2},
    {"linear", "... k, n k, bias: ... n -> ... n", .linear = "01", .once = "2", .flops = 2,
     .row_operand = 1},
    {"addmv", "self: m, m k, k -> m", .linear = "12", .once = "0", .flops = 2},
    {"addbmm", "self: m n, b m k, b k n -> m n", .linear = "12", .once = "0", .flops = 2},
    {"outer ger", "m, n -> m n", .linear = "01", .flops = 1},
    {"addr", "self: m n, m, n -> m n", .flops = 2},
    {"_int_mm", "m k, k n -> m n", .flops = 2},
    {"bilinear", "... i, ... j, n i j, bias: n -> ... n", .linear = "012", .once = "3", .flops = 2},
    {"tensordot", .describe = tensordot, .linear = "01", .flops = 2},
    {"einsum", .describe = einsum, .linear = "*", .flops = 2},
    {"_cdist_forward cdist", "... m _, ... n _ -> ... m n"},
    {"_cdist_backward", "... m n, ... m _, ... n _, cdist: ... m n -> ... m _"},
    {0},
};

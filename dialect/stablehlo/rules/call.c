// Custom calls, which are split by the Shardy rule that they carry.

#include "dialect/stablehlo/op.h"

#define CARRIED_RULE "sdy.sharding_rule"

// JAX gives a factor of its own to each dimension that a kernel needs whole, without saying so. So
// a factor is split only if an operand has it, and then every result has it or it is summed.
static uint32_t find_splittable(const AsCarriedRule *carried, AsArena *arena) {
  int operands = carried->tensor_counts[0], results = carried->tensor_counts[1];
  uint32_t *factors = AS_NEW(arena, uint32_t, operands + results);
  for (int i = 0; i < carried->occurrences.count; i++)
    factors[carried->occurrences.items[i].tensor] |= 1u << carried->occurrences.items[i].factor;
  uint32_t read = 0, in_all = UINT32_MAX, in_any = 0;
  for (int tensor = 0; tensor < operands; tensor++)
    read |= factors[tensor];
  for (int tensor = operands; tensor < operands + results; tensor++) {
    in_all &= factors[tensor];
    in_any |= factors[tensor];
  }
  return read & ~carried->whole & (in_all | (carried->summed & ~in_any));
}

static void custom_call(AsHloOp *op) {
  AsRule *rule = op->rule;
  AsCarriedRule carried;
  const char *text = as_hlo_text(as_op_get(op->op, CARRIED_RULE), rule->arena);
  if (!as_hlo_expect(op, as_syntax_read_rule(text, &carried, rule->arena) &&
                             carried.tensor_counts[0] == rule->operand_count &&
                             carried.tensor_counts[1] == rule->result_count &&
                             !as_attribute_integer(as_op_get(op->op, "has_side_effect"), 0)))
    return;
  uint32_t splittable = find_splittable(&carried, rule->arena);
  int factors[AS_MAX_FACTORS] = {0};
  for (uint32_t left = splittable; left; left &= left - 1)
    factors[__builtin_ctz(left)] = as_hlo_factor(op, carried.sizes[__builtin_ctz(left)]);
  int64_t outer = 1;
  for (int i = 0; i < carried.occurrences.count; i++) {
    const AsOccurrence *at = &carried.occurrences.items[i];
    if (i > 0 && (at[-1].tensor != at->tensor || at[-1].dim != at->dim))
      outer = 1;
    if (splittable >> at->factor & 1)
      as_hlo_place(op, factors[at->factor], at->tensor, at->dim, outer);
    as_hlo_expect(op, !__builtin_mul_overflow(outer, carried.sizes[at->factor], &outer));
  }
}

static void localize_custom_call(AsHloOp *op, AsLocal *local) {
  (void)op;
  as_op_set(as_hlo_clone(local), CARRIED_RULE, AS_NO_ATTRIBUTE);
}

const AsHloRow as_hlo_call_rows[] = {
    {"stablehlo.custom_call", AS_VARIADIC, custom_call, localize_custom_call},
    {0},
};

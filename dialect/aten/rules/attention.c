// Fused attention over [batch, head, position, feature], with masks and grouped queries.
//
// It splits by batch, by head and by query position. Keys and values stay whole in position, so
// their gradients are partial when the queries are split. Heads split in two ways:
//
// - The query heads are (key heads, group), and a rank takes key heads along with their queries.
// - With fewer key heads than ranks, only the query heads are split. Every rank holds all the keys
//   and picks those that its queries use.

#include "dialect/aten/op.h"

#include <string.h>

enum { BATCH, HEAD, POSITION, FEATURE };

// What each tensor is shaped like. Operands come in schema order, and a mask is the last.
static const char *roles_of(MlirOperation op) {
  bool has_mask =
      as_aten_operand(op, mlirOperationGetNumResults(op) == 3 ? 6 : 3, "attn_mask") >= 0;
  switch (mlirOperationGetNumResults(op)) {
  case 1:
    return has_mask ? "qkkmq" : "qkkq";
  case 2:
    return has_mask ? "qkkmqq" : "qkkqq";
  default:
    return has_mask ? "qqkkqqmqkk" : "qqkkqqqkk";
  }
}

static int first_key(const char *roles) {
  return roles[1] == 'k' ? 1 : 2;
}

static bool add_factors(AsRule *rule, const char *roles, bool causal, bool by_query_head) {
  const AsShape *query = as_rule_shape(rule, 0), *key = as_rule_shape(rule, first_key(roles));
  int64_t key_heads = key->sizes[HEAD];
  int batch = as_rule_add_factor(rule, query->sizes[BATCH]);
  int position = as_rule_add_factor(rule, query->sizes[POSITION]);
  int head = as_rule_add_factor(rule, by_query_head ? query->sizes[HEAD] : key_heads);
  int group = as_rule_add_factor(rule, by_query_head ? 1 : query->sizes[HEAD] / key_heads);
  rule->factors[position].contiguous = rule->factors[position].triangular = causal;
  rule->factors[position].scratch = causal; // two blocks are computed, and then merged
  rule->factors[head].contiguous = by_query_head;
  rule->factors[head].scratch = by_query_head;

  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsShape *shape = as_rule_shape(rule, tensor);
    int missing = roles[tensor] == 'm' ? 4 - shape->rank : 0;
    if (shape->rank + missing < 3 || missing < 0 ||
        !as_rule_bind(rule, batch, tensor, BATCH - missing))
      return false;
    if (roles[tensor] == 'k') {
      if (shape->sizes[HEAD] != key_heads || shape->sizes[BATCH] != query->sizes[BATCH])
        return false;
      if (!by_query_head)
        as_rule_place(rule, head, tensor, HEAD, 1);
      continue;
    }
    if (!as_rule_bind(rule, position, tensor, POSITION - missing))
      return false;
    if (missing > HEAD || shape->sizes[HEAD - missing] == 1)
      continue;
    if (shape->sizes[HEAD - missing] != query->sizes[HEAD])
      return false;
    as_rule_place(rule, head, tensor, HEAD - missing, 1);
    as_rule_place(rule, group, tensor, HEAD - missing, key_heads);
  }
  return true;
}

static bool attention(AsAtenOp *op) {
  AsRule *rule = op->rule;
  const char *roles = roles_of(op->op);
  // A fused kernel's backward op would have to repeat its draws. The composite op has none.
  rule->random = as_attribute_real(as_op_get(op->op, "dropout_p"), 0) != 0;
  if ((int)strlen(roles) != as_rule_tensor_count(rule) || (rule->random && rule->result_count != 1))
    return false;
  const AsShape *query = as_aten_shape(op, 0), *key = as_aten_shape(op, first_key(roles));
  if (query->rank != 4 || key->rank != 4 || as_shape_elements(query) == 0 ||
      as_shape_elements(key) == 0 || query->sizes[HEAD] % key->sizes[HEAD] != 0)
    return false;

  // Two products forward, and five backward. A causal mask leaves half of each.
  bool causal = as_aten_integer(op->op, "is_causal", false);
  rule->flops = (rule->result_count == 3 ? 10.0 : 4.0) * as_shape_elements(query) *
                key->sizes[POSITION] / (causal ? 2 : 1);
  bool grouped = key->sizes[HEAD] > 1 && key->sizes[HEAD] < query->sizes[HEAD];
  return add_factors(rule, roles, causal, false) &&
         (!grouped || add_factors(as_rule_add_alternative(rule), roles, causal, true));
}

static void localize_attention(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsRule *rule = local->strategy.rule;
  if (as_aten_integer(local->op, "is_causal", false) && as_local_is_split(local, 0, POSITION))
    as_aten_call_set(call, "query_offset",
                     as_aten_call_extent(call, as_local_offset(local, 0, POSITION)));
  int key = first_key(roles_of(local->op));
  int64_t query_heads = as_rule_shape(rule, 0)->sizes[HEAD];
  int64_t key_heads = as_rule_shape(rule, key)->sizes[HEAD];
  bool by_query_head =
      key_heads > 1 && !as_local_is_split(local, key, HEAD) &&
      as_placement_is_contiguous(&local->placements[0], &local->program->machine->mesh, HEAD);
  if (by_query_head && as_local_is_split(local, 0, HEAD)) {
    as_aten_call_set(call, "head_offset",
                     as_aten_call_extent(call, as_local_offset(local, 0, HEAD)));
    as_aten_call_set_integer(call, "group_size", query_heads / key_heads);
  }
}

const AsAtenRow as_aten_attention_rows[] = {
    {"scaled_dot_product_attention", .describe = attention, .localize = localize_attention,
     .kernel = "scaled_dot_product_attention"},
    {"_scaled_dot_product_flash_attention_for_cpu", .describe = attention,
     .localize = localize_attention, .kernel = "attention"},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", .describe = attention,
     .localize = localize_attention, .kernel = "attention_backward"},
    {0},
};

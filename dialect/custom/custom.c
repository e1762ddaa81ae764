#include "dialect/custom/custom.h"

#include "dialect/aten/aten.h"

#include <string.h>

// An operand takes the term that has its name, if an attribute names it, and otherwise the first
// that is free. Only a term with a name may be left over. Returns NULL if the counts differ.
static int *find_terms(const AsUserRule *user, MlirOperation op, const AsRule *rule) {
  int *terms = AS_NEW(rule->arena, int, as_rule_tensor_count(rule));
  bool taken[AS_MAX_RULE_TERMS] = {0};
  memset(terms, -1, rule->operand_count * sizeof *terms);
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute argument = mlirOperationGetAttribute(op, i);
    MlirStringRef name = mlirIdentifierStr(argument.name);
    int operand = as_aten_reference(argument.attribute);
    int term = as_notation_find_term(user->notation, name.data, name.length);
    if (term < 0 || term >= user->operand_terms)
      continue;
    if (operand >= 0 && operand < rule->operand_count)
      terms[operand] = term;
    taken[term] =
        (operand >= 0 && operand < rule->operand_count) || mlirAttributeIsAUnit(argument.attribute);
  }
  for (int operand = 0, term = 0; operand < rule->operand_count; operand++) {
    if (terms[operand] >= 0)
      continue;
    while (term < user->operand_terms && taken[term])
      term++;
    if (term == user->operand_terms)
      return NULL;
    terms[operand] = term;
    taken[term] = true;
  }
  for (int term = 0; term < user->operand_terms; term++)
    if (!taken[term] && !as_notation_has_name(user->notation, term))
      return NULL;
  for (int i = 0; i < rule->result_count; i++)
    terms[rule->operand_count + i] = user->operand_terms + i;
  return rule->result_count == user->result_terms ? terms : NULL;
}

// The op learns its local sizes from its operands, so it cannot split what they all broadcast.
static void keep_unsized_factors_whole(AsRule *rule) {
  uint32_t sized = 0;
  for (int i = 0; i < rule->occurrences.count; i++)
    if (rule->occurrences.items[i].tensor < rule->operand_count)
      sized |= 1u << rule->occurrences.items[i].factor;
  for (int f = 0; f < rule->factor_count; f++)
    if (!(sized >> f & 1))
      as_rule_keep_whole(rule, f);
}

static bool apply(const AsUserRule *user, MlirOperation op, AsRule *rule) {
  const int *terms = find_terms(user, op, rule);
  rule->factor_count = rule->occurrences.count = 0;
  if (!terms || !as_rule_read(rule, user->notation, terms, NULL))
    return false;
  keep_unsized_factors_whole(rule);
  for (int i = 0; i < rule->operand_count; i++) {
    uint64_t term = terms[i] < 0 ? 0 : (uint64_t)1 << terms[i];
    rule->tensors[i].linear = user->linear & term;
    rule->tensors[i].once = user->once & term;
  }
  rule->additive = user->additive;
  rule->random = user->random;
  rule->flops = user->flops;
  for (int f = 0; f < rule->factor_count; f++) {
    rule->factors[f].reduction = user->reduction;
    rule->flops *= (double)rule->factors[f].size;
  }
  return true;
}

static const char *format_sizes(const AsRule *rule) {
  AsText text = {0};
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    const AsShape *shape = as_rule_shape(rule, tensor);
    as_text_put(&text, tensor == rule->operand_count ? " -> [" : tensor ? ", [" : "[");
    for (int dim = 0; dim < shape->rank; dim++)
      as_text_print(&text, "%s%lld", dim ? "," : "", (long long)shape->sizes[dim]);
    as_text_put(&text, "]");
  }
  const char *sizes = as_arena_format(rule->arena, "%s", text.data ? text.data : "no tensors");
  as_text_release(&text);
  return sizes;
}

AsRuleStatus as_custom_describe(const AsUserRules *rules, MlirOperation op, AsRule *rule,
                                AsDiag *diag) {
  const char *name = as_ref_copy(as_op_name(op), rule->arena);
  const AsUserRule *first = as_user_rules_find(rules, name, rule->arena);
  if (!first || as_ref_starts(as_op_name(op), AS_ATEN_DYNAMIC))
    return AS_HAS_NO_RULE;
  const char *place = as_op_place(op, rule->arena);
  if (first->random && as_vocabulary_find(op) != &as_aten_vocabulary) {
    as_diag_error(diag, place, "'%s' is no PyTorch op, so its shards cannot be given seeds", name);
    return AS_CANNOT_RUN;
  }
  for (const AsUserRule *user = first; user; user = user->next)
    if (apply(user, op, rule))
      return AS_HAS_RULE;
  as_diag_error(diag, place, "the rule '%s' does not fit '%s' on %s%s", first->notation, name,
                format_sizes(rule), first->next ? ", and nor do its other rules" : "");
  as_diag_hint(diag, "give a term for each tensor; dimensions with one letter need one size, or 1");
  return AS_CANNOT_RUN;
}

static void localize(AsLocal *local) {
  if (as_vocabulary_find(local->op) == &as_aten_vocabulary)
    as_aten_localize_as_it_is(local);
  else
    as_local_clone(local);
}

const AsVocabulary as_custom_vocabulary = {.localize = localize};

#include "passes/analysis/rule_lookup.h"

#include <string.h>

// An op and the values of its tensors.
typedef struct {
  MlirOperation source;
  const AsOp *op;
  int input_count, tensor_count;
  AsArena *arena; // for its rule
} Subject;

static int value_of(const Subject *s, int tensor) {
  return tensor < s->input_count ? s->op->operands[tensor]
                                 : s->op->first_result + tensor - s->input_count;
}

static AsRule *create_rule(const AsRuleLookup *lookup, const Subject *s) {
  AsRule *rule = as_rule_create(s->input_count, s->tensor_count - s->input_count, s->arena);
  rule->sizes = &lookup->pass->machine->sizes;
  for (int tensor = 0; tensor < s->tensor_count; tensor++)
    rule->tensors[tensor].shape =
        lookup->function->graph.values[value_of(s, tensor)].layouts->shape;
  return rule;
}

static bool can_have_rule(const AsRuleLookup *lookup, const Subject *s,
                          const AsVocabulary *vocabulary) {
  for (int tensor = 0; tensor < s->tensor_count; tensor++) {
    int value = value_of(s, tensor);
    if (lookup->function->opaque[value] &&
        ((vocabulary && !vocabulary->takes_scalars) ||
         !as_type_is_scalar(mlirValueGetType(lookup->function->values[value]))))
      return false;
  }
  return true;
}

// A scalar cannot be partial, since no collective takes one.
static bool keeps_scalars_whole(const AsRuleLookup *lookup, const Subject *s, const AsRule *rule) {
  for (; rule; rule = rule->next)
    for (int tensor = 0; tensor < s->tensor_count; tensor++) {
      const AsRuleTensor *t = &rule->tensors[tensor];
      bool may_be_partial = tensor < s->input_count ? t->linear || t->once : !t->complete;
      if (may_be_partial && lookup->function->opaque[value_of(s, tensor)])
        return false;
    }
  return true;
}

// A rule over coded sizes has its work in codes too. The same op at the example's sizes has it in
// real numbers.
static void price_at_example(AsRuleLookup *lookup, const Subject *s, const AsVocabulary *vocabulary,
                             AsRule *rule) {
  AsRule *example = create_rule(lookup, s);
  bool varies = false;
  for (AsRuleTensor *t = example->tensors; t < example->tensors + s->tensor_count; t++) {
    varies |= as_sizes_vary_in(rule->sizes, &t->shape);
    t->shape = as_example_shape(rule->sizes, &t->shape);
  }
  if (!varies)
    return;
  example->sizes = NULL;
  AsDiag unheard = {0};
  if (vocabulary == &as_custom_vocabulary)
    as_custom_describe(&lookup->user_rules, s->source, example, &unheard);
  else
    vocabulary->describe(s->source, example, &unheard);
  as_diag_release(&unheard);
  for (const AsRule *priced = example; rule; rule = (AsRule *)rule->next) {
    rule->flops = priced->flops;
    rule->statistic_bytes = priced->statistic_bytes;
    for (int i = 0; i < rule->collective_count; i++)
      rule->collectives[i].bytes = priced->collectives[i].bytes;
    priced = priced->next ? priced->next : priced;
  }
}

static bool describe(AsRuleLookup *lookup, const Subject *s, AsFoundRule *found) {
  AsDiag *diag = lookup->pass->diag;
  AsRule *rule = create_rule(lookup, s);
  *found = (AsFoundRule){rule, as_vocabulary_find(s->source)};
  bool possible = can_have_rule(lookup, s, found->vocabulary);
  if (as_op_is(s->source, AS_OP_RESHARD)) {
    rule->effect = AS_REARRANGES;
    rule->tensors[0].linear = true;
    as_rule_reshape(rule);
    return possible || as_diag_error(diag, as_op_place(s->source, rule->arena),
                                     "only a tensor of static shape can be resharded");
  }
  AsRuleStatus verdict =
      possible ? as_custom_describe(&lookup->user_rules, s->source, rule, diag) : AS_HAS_NO_RULE;
  if (verdict == AS_HAS_RULE)
    found->vocabulary = &as_custom_vocabulary;
  else if (verdict == AS_HAS_NO_RULE && found->vocabulary &&
           (possible || !found->vocabulary->takes_scalars)) // it may still refuse the op
    verdict = found->vocabulary->describe(s->source, rule, diag);
  if (verdict == AS_HAS_NO_RULE || !possible || !keeps_scalars_whole(lookup, s, rule))
    *found = (AsFoundRule){create_rule(lookup, s)};
  else if (verdict == AS_HAS_RULE)
    price_at_example(lookup, s, found->vocabulary, rule);
  return verdict != AS_CANNOT_RUN;
}

static const AsRule *copy_rule(const AsRule *rule, AsArena *arena) {
  if (!rule)
    return NULL;
  AsRule *copy = as_arena_copy(arena, rule, 1, sizeof *rule);
  copy->tensors = as_arena_copy(arena, rule->tensors, (size_t)as_rule_tensor_count(rule),
                                sizeof *rule->tensors);
  copy->occurrences.capacity = rule->occurrences.count;
  copy->occurrences.items = as_arena_copy(arena, rule->occurrences.items,
                                          (size_t)rule->occurrences.count, sizeof(AsOccurrence));
  copy->next = copy_rule(rule->next, arena);
  copy->arena = arena;
  return copy;
}

// Returns a lasting copy of the first rule that was found with these contents.
static const AsFoundRule *share(AsRuleLookup *lookup, const AsFoundRule *found) {
  AsArena *arena = &lookup->pass->arena;
  AsText key = {0};
  as_text_append(&key, (const char *)&found->vocabulary, sizeof(void *));
  for (const AsRule *rule = found->rule; rule; rule = rule->next) {
    AsRule flat;
    memcpy(&flat, rule, sizeof flat);
    flat.tensors = NULL;
    flat.occurrences.items = NULL;
    flat.next = NULL;
    flat.arena = NULL;
    size_t used = offsetof(AsRule, factors) + flat.factor_count * sizeof *flat.factors;
    size_t rest = offsetof(AsRule, occurrences);
    as_text_append(&key, (const char *)&flat, used);
    as_text_append(&key, (const char *)&flat + rest, sizeof flat - rest);
    as_text_append(&key, (const char *)rule->tensors,
                   as_rule_tensor_count(rule) * sizeof *rule->tensors);
    for (int i = 0; i < rule->occurrences.count; i++) {
      const AsOccurrence *at = &rule->occurrences.items[i];
      int64_t fields[] = {at->tensor, at->dim, at->factor, at->outer};
      as_text_append(&key, (const char *)fields, sizeof fields);
    }
  }
  AsMapEntry *entry = as_map_insert(&lookup->by_contents, arena, key.data, key.length, NULL);
  as_text_release(&key);
  if (!entry->pointer)
    entry->pointer = as_arena_copy(
        arena, &(AsFoundRule){copy_rule(found->rule, arena), found->vocabulary}, 1, sizeof *found);
  return entry->pointer;
}

// Names, attributes and types are unique in their context, so their addresses make a key.
static AsMapEntry *find_alike(AsRuleLookup *lookup, const Subject *s) {
  AsArena *arena = &lookup->pass->arena;
  lookup->key.count = 0;
  *AS_PUSH(arena, &lookup->key) = mlirOperationGetName(s->source).ptr;
  for (int tensor = 0; tensor < s->tensor_count; tensor++) {
    if (tensor == s->input_count)
      *AS_PUSH(arena, &lookup->key) = NULL;
    *AS_PUSH(arena, &lookup->key) =
        mlirValueGetType(lookup->function->values[value_of(s, tensor)]).ptr;
  }
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(s->source); i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(s->source, i);
    if (as_ref_starts(mlirIdentifierStr(attribute.name), AS_PREFIX))
      continue;
    *AS_PUSH(arena, &lookup->key) = attribute.name.ptr;
    *AS_PUSH(arena, &lookup->key) = attribute.attribute.ptr;
  }
  return as_map_insert(&lookup->by_op, arena, (const void *)lookup->key.items,
                       lookup->key.count * sizeof *lookup->key.items, NULL);
}

// Adds the rules that the module carries, if any, to `rules`.
static bool read_user_rules(AsPass *pass, AsUserRules *rules) {
  MlirAttribute setting = as_op_get(pass->module, AS_SETTING_RULES);
  if (mlirAttributeIsNull(setting))
    return true;
  bool is_list = mlirAttributeIsAArray(setting);
  for (int i = 0; i < (is_list ? as_attribute_count(setting) : 1); i++) {
    AsDocument document;
    if (!as_attribute_document(&document, is_list ? mlirArrayAttrGetElement(setting, i) : setting,
                               AS_SETTING_RULES, &pass->arena))
      return as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                           AS_SETTING_RULES " must be the text of rules, or a list of such");
    if (!as_user_rules_parse(rules, document.text, document.bytes, document.file, &pass->arena,
                             pass->diag))
      return false;
  }
  return true;
}

bool as_rule_lookup_begin(AsRuleLookup *lookup, AsPass *pass, const AsFunction *function) {
  *lookup = (AsRuleLookup){pass, function};
  return read_user_rules(pass, &lookup->user_rules);
}

const AsFoundRule *as_rule_lookup_find(AsRuleLookup *lookup, MlirOperation source, const AsOp *op,
                                       int input_count) {
  Subject s = {source, op, input_count, input_count + (int)mlirOperationGetNumResults(source),
               &lookup->pass->arena};
  const AsVocabulary *vocabulary = as_vocabulary_find(source);
  AsFoundRule found;
  if (mlirOperationGetNumRegions(source) > 0 || (vocabulary && vocabulary->looks_around)) {
    AsArena scratch = {0};
    s.arena = &scratch;
    const AsFoundRule *shared = describe(lookup, &s, &found) ? share(lookup, &found) : NULL;
    as_arena_release(&scratch);
    return shared;
  }
  AsMapEntry *entry = find_alike(lookup, &s);
  if (!entry->pointer && describe(lookup, &s, &found))
    entry->pointer = as_arena_copy(&lookup->pass->arena, &found, 1, sizeof found);
  return entry->pointer;
}

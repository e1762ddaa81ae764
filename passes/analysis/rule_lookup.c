#include "passes/analysis/rule_lookup.h"

#include <string.h>

// An op and the values of its tensors.
typedef struct {
  MlirOperation source;
  const AsOp *op;
  int input_count, tensor_count;
} Subject;

static int value_of(const Subject *s, int tensor) {
  return tensor < s->input_count ? s->op->operands[tensor]
                                 : s->op->first_result + tensor - s->input_count;
}

static AsRule *create_rule(const AsKinds *k, const Subject *s) {
  AsRule *rule = as_rule_create(s->input_count, s->tensor_count - s->input_count, &k->pass->arena);
  for (int tensor = 0; tensor < s->tensor_count; tensor++)
    rule->tensors[tensor].shape = k->function->graph.values[value_of(s, tensor)].layouts->shape;
  return rule;
}

static bool can_have_rule(const AsKinds *k, const Subject *s, const AsVocabulary *vocabulary) {
  for (int tensor = 0; tensor < s->tensor_count; tensor++) {
    int value = value_of(s, tensor);
    if (k->function->opaque[value] &&
        ((vocabulary && !vocabulary->takes_scalars) ||
         !as_type_is_scalar(mlirValueGetType(k->function->values[value]))))
      return false;
  }
  return true;
}

// A scalar cannot be partial, since no collective takes one.
static bool keeps_scalars_whole(const AsKinds *k, const Subject *s, const AsRule *rule) {
  for (; rule; rule = rule->next)
    for (int tensor = 0; tensor < s->tensor_count; tensor++) {
      const AsRuleTensor *t = &rule->tensors[tensor];
      bool may_be_partial = tensor < s->input_count ? t->linear || t->once : !t->complete;
      if (may_be_partial && k->function->opaque[value_of(s, tensor)])
        return false;
    }
  return true;
}

static bool describe(AsKinds *k, const Subject *s, AsKind *kind) {
  AsDiag *diag = k->pass->diag;
  AsRule *rule = create_rule(k, s);
  *kind = (AsKind){rule, as_vocabulary_find(s->source)};
  bool possible = can_have_rule(k, s, kind->vocabulary);
  if (as_op_is(s->source, AS_OP_RESHARD)) {
    rule->effect = AS_REARRANGES;
    rule->tensors[0].linear = true;
    as_rule_reshape(rule);
    return possible || as_diag_error(diag, as_op_place(s->source, rule->arena),
                                     "only a tensor of static shape can be resharded");
  }
  AsVerdict verdict =
      possible ? as_custom_describe(&k->user_rules, s->source, rule, diag) : AS_HAS_NO_RULE;
  if (verdict == AS_HAS_RULE)
    kind->vocabulary = &as_custom_vocabulary;
  else if (verdict == AS_HAS_NO_RULE && kind->vocabulary &&
           (possible || !kind->vocabulary->takes_scalars)) // it may still refuse the op
    verdict = kind->vocabulary->describe(s->source, rule, diag);
  if (verdict == AS_HAS_NO_RULE || !possible || !keeps_scalars_whole(k, s, rule))
    *kind = (AsKind){create_rule(k, s)};
  return verdict != AS_CANNOT_RUN;
}

// Returns the first kind that was found with these contents.
static const AsKind *share(AsKinds *k, const AsKind *kind) {
  AsArena *arena = &k->pass->arena;
  AsText key = {0};
  as_text_append(&key, (const char *)&kind->vocabulary, sizeof(void *));
  for (const AsRule *rule = kind->rule; rule; rule = rule->next) {
    AsRule flat;
    memcpy(&flat, rule, sizeof flat);
    flat.tensors = NULL;
    flat.occurrences.items = NULL;
    flat.next = NULL;
    as_text_append(&key, (const char *)&flat, sizeof flat);
    as_text_append(&key, (const char *)rule->tensors,
                   as_rule_tensor_count(rule) * sizeof *rule->tensors);
    for (int i = 0; i < rule->occurrences.count; i++) {
      const AsOccurrence *at = &rule->occurrences.items[i];
      int64_t fields[] = {at->tensor, at->dim, at->factor, at->outer};
      as_text_append(&key, (const char *)fields, sizeof fields);
    }
  }
  AsMapEntry *entry = as_map_insert(&k->by_contents, arena, key.data, key.length, NULL);
  as_text_release(&key);
  if (!entry->pointer)
    entry->pointer = as_arena_copy(arena, kind, 1, sizeof *kind);
  return entry->pointer;
}

// Names, attributes and types are unique in their context, so their addresses make a key.
static AsMapEntry *find_alike(AsKinds *k, const Subject *s) {
  AsArena *arena = &k->pass->arena;
  k->key.count = 0;
  *AS_PUSH(arena, &k->key) = mlirOperationGetName(s->source).ptr;
  for (int tensor = 0; tensor < s->tensor_count; tensor++) {
    if (tensor == s->input_count)
      *AS_PUSH(arena, &k->key) = NULL;
    *AS_PUSH(arena, &k->key) = mlirValueGetType(k->function->values[value_of(s, tensor)]).ptr;
  }
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(s->source); i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(s->source, i);
    if (as_ref_starts(mlirIdentifierStr(attribute.name), AS_PREFIX))
      continue;
    *AS_PUSH(arena, &k->key) = attribute.name.ptr;
    *AS_PUSH(arena, &k->key) = attribute.attribute.ptr;
  }
  return as_map_insert(&k->by_op, arena, (const void *)k->key.items,
                       k->key.count * sizeof *k->key.items, NULL);
}

bool as_kinds_begin(AsKinds *kinds, AsPass *pass, const AsFunction *function) {
  *kinds = (AsKinds){pass, function};
  return as_pass_read_rules(pass, &kinds->user_rules);
}

const AsKind *as_kinds_find(AsKinds *kinds, MlirOperation source, const AsOp *op, int input_count) {
  Subject s = {source, op, input_count, input_count + (int)mlirOperationGetNumResults(source)};
  const AsVocabulary *vocabulary = as_vocabulary_find(source);
  AsKind kind;
  if (mlirOperationGetNumRegions(source) > 0 || (vocabulary && vocabulary->looks_around))
    return describe(kinds, &s, &kind) ? share(kinds, &kind) : NULL;
  AsMapEntry *entry = find_alike(kinds, &s);
  if (!entry->pointer && describe(kinds, &s, &kind))
    entry->pointer = as_arena_copy(&kinds->pass->arena, &kind, 1, sizeof kind);
  return entry->pointer;
}

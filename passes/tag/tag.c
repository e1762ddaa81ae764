// Finds the modules that the tag rules name, and tags their ops and parameters. The innermost
// tagged module decides placement, and `recompute` combines with any of the other kinds. A tag
// that is already in the IR stays. If a rule is wrong or matches nothing, the IR is unchanged.

#include "passes/tag/tag.h"

#include "lib/support/glob.h"
#include "passes/tag/recompute.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
  const char *text, *kind, *pattern;
  bool by_class, recompute, matched;
  bool is_exact; // some class has the very name that it gives
} Rule;

typedef struct Module {
  const char *path, *class_name; // the class may be unknown, and NULL
  struct Module *parent;
  int number, depth;
  bool *matches;                            // by rule, for it or a module around it
  const struct Module *placer, *recomputer; // the innermost with such a tag
  MlirAttribute tag;                        // its own placement tags
} Module;

typedef struct {
  AsFunction function;
  AsMap by_path;
  AS_LIST(Module *) modules; // parents first
  Module **of_ops;
  const char *too_deep; // the start of a path that is past the limit, or NULL
} Tree;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  int rule_count;
  Rule *rules;
  AS_LIST(Tree) trees;
} Tagger;

static char *trim(Tagger *t, const char *start, const char *end) {
  while (start < end && isblank((unsigned char)*start))
    start++;
  while (end > start && isblank((unsigned char)end[-1]))
    end--;
  return as_arena_string(t->arena, start, (size_t)(end - start));
}

// "Fully-Shard @dp, tp" is "fully_shard@dp,tp".
static const char *respell_kind(char *kind) {
  char *end = kind;
  bool in_axes = false;
  for (const char *c = kind; *c; c++) {
    in_axes |= *c == '@';
    if (!isblank((unsigned char)*c))
      *end++ = (char)(in_axes ? *c : *c == '-' ? '_' : tolower((unsigned char)*c));
  }
  *end = '\0';
  return kind;
}

static bool read_rule(Tagger *t, Rule *rule, const char *text) {
  const char *equals = strchr(text, '='), *colon = equals ? strchr(equals, ':') : NULL;
  const char *by = colon ? trim(t, equals + 1, colon) : "", *fault = NULL;
  *rule = (Rule){text, .by_class = strcasecmp(by, "class") == 0};
  if (colon && (rule->by_class || strcasecmp(by, "path") == 0)) {
    AsTag tag = {0};
    rule->kind = respell_kind(trim(t, text, equals));
    rule->pattern = trim(t, colon + 1, strchr(colon, '\0'));
    fault = as_tag_parse(&tag, rule->kind, &t->pass->machine->mesh, t->arena);
    rule->recompute = tag.recompute;
  } else {
    fault = "expected KIND=class:NAME or KIND=path:GLOB";
  }
  if (!fault)
    return true;
  as_diag_error(t->pass->diag, "--tag", "bad tag '%s': %s", text, fault);
  t->pass->diag->status = AS_BAD_USAGE;
  return false;
}

static bool read_rules(Tagger *t) {
  MlirAttribute list = as_op_get(t->pass->module, AS_SETTING_TAGS);
  t->rule_count = as_attribute_count(list);
  t->rules = AS_NEW(t->arena, Rule, t->rule_count);
  for (int i = 0; i < t->rule_count; i++) {
    const char *text = as_attribute_string(mlirArrayAttrGetElement(list, i), t->arena);
    if (!read_rule(t, &t->rules[i], text ? text : ""))
      return false;
  }
  return true;
}

// Returns the module at the first `length` bytes of `path`, adding it and those around it.
static Module *find_module(Tagger *t, Tree *tree, const char *path, size_t length) {
  AsMapEntry *known = as_map_find(&tree->by_path, path, length);
  if (known)
    return known->pointer;
  Module *module = NULL;
  for (size_t end = 0; end <= length; end++) {
    if (end > 0 && end < length && path[end] != '.')
      continue;
    if (module && module->depth == AS_MAX_MODULE_DEPTH) {
      tree->too_deep = module->path;
      break;
    }
    AsMapEntry *entry = as_map_insert(&tree->by_path, t->arena, path, end, NULL);
    if (!entry->pointer) {
      Module added = {entry->key, NULL, module, tree->modules.count + 1,
                      module ? module->depth + 1 : 0};
      entry->pointer = as_arena_copy(t->arena, &added, 1, sizeof added);
      *AS_PUSH(t->arena, &tree->modules) = entry->pointer;
    }
    module = entry->pointer;
  }
  return module;
}

static Module *add_module(Tagger *t, Tree *tree, MlirAttribute path, MlirAttribute class_name) {
  bool named = !mlirAttributeIsNull(path) && mlirAttributeIsAString(path);
  MlirStringRef text = named ? mlirStringAttrGetValue(path) : as_ref("");
  Module *module = find_module(t, tree, text.data, text.length);
  if (!module->class_name)
    module->class_name = as_attribute_string(class_name, t->arena);
  return module;
}

static Module *owner_of(Tagger *t, Tree *tree, const char *parameter) {
  const char *dot = strrchr(parameter, '.');
  return find_module(t, tree, parameter, dot ? (size_t)(dot - parameter) : 0);
}

// The innermost module around all the ops that made this one's operands.
static Module *common_module(const Tree *tree, const AsOp *op, Module *root) {
  Module *common = NULL;
  for (int i = 0; i < op->rule->operand_count; i++) {
    int source = tree->function.graph.values[op->operands[i]].op;
    Module *other = source == AS_NONE ? common : tree->of_ops[source];
    common = common ? common : other;
    while (common != other)
      if (common->depth > other->depth)
        common = common->parent;
      else
        other = other->parent;
  }
  return common ? common : root;
}

static void build_tree(Tagger *t, Tree *tree) {
  const AsFunction *function = &tree->function;
  MlirAttribute table = as_op_get(function->op, AS_ATTR_MODULES);
  for (int i = 0; i < as_attribute_count(table); i++) {
    MlirAttribute pair = mlirArrayAttrGetElement(table, i);
    if (as_attribute_count(pair) == 2)
      add_module(t, tree, mlirArrayAttrGetElement(pair, 0), mlirArrayAttrGetElement(pair, 1));
  }
  for (int i = 0; i < function->graph.argument_count; i++) {
    const AsSlot *slot = &function->signature.slots[AS_ARGUMENT][i];
    for (int n = 0; slot->role == AS_PARAMETER && n < slot->names.count; n++)
      owner_of(t, tree, slot->names.items[n]);
  }
  tree->of_ops = AS_NEW(t->arena, Module *, function->graph.op_count);
  for (int i = 0; i < function->graph.op_count; i++) {
    MlirOperation op = function->ops[i].op;
    Module *module =
        add_module(t, tree, as_op_get(op, AS_ATTR_MODULE), as_op_get(op, AS_ATTR_CLASS));
    bool is_orphan = function->graph.ops[i].backward && !module->parent;
    tree->of_ops[i] = is_orphan ? common_module(tree, &function->graph.ops[i], module) : module;
  }
}

static const char *bare_name(const char *class_name) {
  const char *dot = strrchr(class_name, '.');
  return dot ? dot + 1 : class_name;
}

static bool names_class(const char *pattern, const char *class_name) {
  return as_glob_match(pattern, class_name) || as_glob_match(pattern, bare_name(class_name));
}

// Packages export the classes of their modules, so "torch.nn.Linear" and "nn.Linear" stand for
// "torch.nn.modules.linear.Linear": their package is a run of whole parts of its path.
static bool names_export(const char *pattern, const char *class_name) {
  const char *bare = bare_name(pattern), *end = bare_name(class_name);
  size_t length = (size_t)(bare - pattern);
  if (length == 0 || !as_glob_match(bare, end))
    return false;
  for (const char *part = class_name; part < end; part = strchr(part, '.') + 1)
    if (strncmp(part, pattern, length) == 0)
      return true;
  return false;
}

static bool names_module(const Rule *rule, const Module *module) {
  if (!rule->by_class)
    return as_glob_match(rule->pattern, module->path);
  return module->class_name &&
         (rule->is_exact ? names_class : names_export)(rule->pattern, module->class_name);
}

static void find_exact_classes(Tagger *t, const Tree *tree) {
  for (Rule *rule = t->rules; rule < t->rules + t->rule_count; rule++)
    for (int m = 0; rule->by_class && !rule->is_exact && m < tree->modules.count; m++) {
      const char *class_name = tree->modules.items[m]->class_name;
      rule->is_exact = class_name && names_class(rule->pattern, class_name);
    }
}

static void match_module(Tagger *t, Module *module) {
  const Module *parent = module->parent;
  module->matches = AS_NEW(t->arena, bool, t->rule_count);
  module->placer = parent ? parent->placer : NULL;
  module->recomputer = parent ? parent->recomputer : NULL;
  AS_LIST(MlirAttribute) kinds = {0};
  for (int i = 0; i < t->rule_count; i++) {
    Rule *rule = &t->rules[i];
    bool within = parent && parent->matches[i], named = names_module(rule, module);
    module->matches[i] = within || named;
    // "layers.*" means each layer, and not each of their parts as well.
    if (!named || (within && !rule->by_class))
      continue;
    rule->matched = true;
    *(rule->recompute ? &module->recomputer : &module->placer) = module;
    if (!rule->recompute)
      *AS_PUSH(t->arena, &kinds) = as_string_attribute(t->pass->context, rule->kind);
  }
  if (kinds.count > 0)
    module->tag = kinds.count == 1 ? kinds.items[0]
                                   : mlirArrayAttrGet(t->pass->context, kinds.count, kinds.items);
}

typedef struct {
  const char *name;
  int distance;
} Candidate;

static int compare_candidates(const void *left, const void *right) {
  const Candidate *a = left, *b = right;
  return a->distance != b->distance ? a->distance - b->distance : strcmp(a->name, b->name);
}

static bool report_unmatched(Tagger *t, const Rule *rule) {
  AS_LIST(Candidate) near = {0};
  const char *pattern = rule->by_class ? bare_name(rule->pattern) : rule->pattern;
  for (int i = 0; i < t->trees.count; i++)
    for (int m = 0; m < t->trees.items[i].modules.count; m++) {
      const Module *module = t->trees.items[i].modules.items[m];
      const char *name = !rule->by_class      ? module->path
                         : module->class_name ? bare_name(module->class_name)
                                              : "";
      if (*name)
        *AS_PUSH(t->arena, &near) = (Candidate){name, as_glob_distance(pattern, name)};
    }
  as_diag_error(t->pass->diag, as_op_place(t->pass->module, t->arena),
                "the tag '%s' matches no module", rule->text);
  if (near.count == 0)
    return false;
  qsort(near.items, (size_t)near.count, sizeof *near.items, compare_candidates);
  const char *names = near.items[0].name;
  for (int i = 1, listed = 1; i < near.count && listed < 4; i++)
    if (strcmp(near.items[i].name, near.items[i - 1].name) != 0 && ++listed)
      names = as_arena_format(t->arena, "%s, %s", names, near.items[i].name);
  as_diag_hint(t->pass->diag, "the nearest are %s", names);
  return false;
}

static void tag_parameters(Tagger *t, Tree *tree) {
  MlirOperation op = tree->function.op;
  int count = tree->function.graph.argument_count;
  MlirAttribute *tags = AS_NEW(t->arena, MlirAttribute, count);
  MlirAttribute *units = AS_NEW(t->arena, MlirAttribute, count);
  MlirAttribute *scopes = AS_NEW(t->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++) {
    const AsSlot *slot = &tree->function.signature.slots[AS_ARGUMENT][i];
    const Module *placer = NULL;
    for (int n = 0; slot->role == AS_PARAMETER && n < slot->names.count; n++) {
      const Module *other = owner_of(t, tree, slot->names.items[n])->placer;
      placer = other && (!placer || other->depth > placer->depth) ? other : placer;
    }
    tags[i] = as_function_get(op, AS_ARGUMENT, i, AS_ATTR_TAG);
    units[i] = as_function_get(op, AS_ARGUMENT, i, AS_ATTR_UNIT);
    scopes[i] = as_function_get(op, AS_ARGUMENT, i, AS_ATTR_SCOPE);
    if (!placer || !mlirAttributeIsNull(tags[i]))
      continue;
    AsTag tag;
    as_pass_read_tag(t->pass, placer->tag, slot->location, &tag);
    tags[i] = placer->tag;
    scopes[i] = as_string_attribute(t->pass->context, placer->path);
    units[i] = tag.fully_sharded ? scopes[i] : AS_NO_ATTRIBUTE;
  }
  as_function_set(op, AS_ARGUMENT, AS_ATTR_TAG, tags);
  as_function_set(op, AS_ARGUMENT, AS_ATTR_UNIT, units);
  as_function_set(op, AS_ARGUMENT, AS_ATTR_SCOPE, scopes);
}

static void tag_function(Tagger *t, Tree *tree) {
  const AsFunction *function = &tree->function;
  if (t->rule_count > 0)
    tag_parameters(t, tree);
  int *units = AS_NEW(t->arena, int, function->graph.op_count);
  for (int i = 0; i < function->graph.op_count; i++) {
    const AsOp *op = &function->graph.ops[i];
    const Module *module = tree->of_ops[i];
    if (module->placer && !as_tag_axes(&op->tag)) {
      as_op_set(function->ops[i].op, AS_ATTR_TAG, module->placer->tag);
      as_op_set(function->ops[i].op, AS_ATTR_SCOPE,
                as_string_attribute(t->pass->context, module->placer->path));
    }
    // Ops that the IR itself tags are recomputed together.
    units[i] = module->recomputer  ? module->recomputer->number
               : op->tag.recompute ? tree->modules.count + 1 + op->scope
                                   : 0;
  }
  as_function_recompute(t->pass, function, units);
}

bool as_pass_tag(AsPass *pass) {
  Tagger t = {pass, &pass->arena};
  if (!read_rules(&t))
    return false;
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (!as_op_is_function(op) || as_op_has(op, AS_ATTR_COST) || as_op_has(op, AS_ATTR_PER_RANK))
      continue;
    Tree *tree = AS_PUSH(t.arena, &t.trees);
    if (!as_function_read(&tree->function, pass, op))
      return false;
    build_tree(&t, tree);
    if (tree->too_deep)
      return as_diag_error(pass->diag, as_op_place(op, t.arena),
                           "the module '%.60s...' is nested more than %d deep", tree->too_deep,
                           AS_MAX_MODULE_DEPTH);
    find_exact_classes(&t, tree);
  }
  for (int i = 0; i < t.trees.count; i++)
    for (int m = 0; m < t.trees.items[i].modules.count; m++)
      match_module(&t, t.trees.items[i].modules.items[m]);
  for (int i = 0; i < t.rule_count; i++)
    if (!t.rules[i].matched)
      return report_unmatched(&t, &t.rules[i]);
  for (int i = 0; i < t.trees.count; i++)
    tag_function(&t, &t.trees.items[i]);
  as_op_set(pass->module, AS_SETTING_TAGS, AS_NO_ATTRIBUTE);
  return true;
}

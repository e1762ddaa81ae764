// Each dimension that is a name, or a multiple of one, gives that name its value. Every other
// dimension must agree with it.

#include "passes/pipeline/sizes/given.h"

#include "dialect/linalg/op.h"
#include "lib/support/glob.h"
#include "passes/pipeline/sizes/check.h"
#include "passes/pipeline/sizes/fix.h"
#include "passes/pipeline/sizes/infer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *text, *glob;
  AsShape shape;
} Entry;

typedef struct {
  const char *name;
  MlirType type;
  MlirOperation function;
  int index;
} Argument;

typedef struct {
  MlirOperation module;
  const char *option;
  AsSizes *sizes;
  AsDiag *diag;
  AsArena *arena;
  AS_LIST(Entry) entries;
  AS_LIST(Argument) arguments; // that they may match
} Giving;

static bool add_entry(Giving *g, const char *text) {
  const char *equals = strrchr(text, '=');
  AsShape shape = {0};
  char *end = NULL;
  for (const char *at = equals; at && shape.rank < AS_MAX_DIMS; at = *end == 'x' ? end : NULL) {
    int64_t size = shape.sizes[shape.rank++] = strtoll(at + 1, &end, 10);
    if (size < 1 || size > AS_MAX_TENSOR_BYTES)
      equals = NULL;
  }
  if (!equals || *end) {
    as_diag_error(g->diag, g->option, "expected a shape as in input_ids=8x512, not '%s'", text);
    g->diag->status = AS_BAD_USAGE;
    return false;
  }
  *AS_PUSH(g->arena, &g->entries) =
      (Entry){text, as_arena_string(g->arena, text, (size_t)(equals - text)), shape};
  return true;
}

// An argument that an entry matches.
typedef struct {
  const Entry *entry;
  Argument argument;
} Match;

typedef AS_LIST(Match) Matches;

static void list_arguments(Giving *g, bool (*kind)(MlirType type)) {
  g->arguments.count = 0;
  AS_EACH_OP(function, as_op_body(g->module)) {
    for (int i = 0; as_op_is_function(function) && i < as_function_count(function, AS_ARGUMENT);
         i++) {
      MlirType type = mlirFunctionTypeGetInput(as_function_type(function), i);
      if (kind(type))
        *AS_PUSH(g->arena, &g->arguments) = (Argument){
            as_function_slot_name(function, AS_ARGUMENT, i, g->arena), type, function, i};
    }
  }
}

static bool find_matches(Giving *g, Matches *matches) {
  for (const Entry *entry = g->entries.items; entry < g->entries.items + g->entries.count;
       entry++) {
    int before = matches->count;
    for (int i = 0; i < g->arguments.count; i++) {
      Argument argument = g->arguments.items[i];
      if (!as_glob_match(entry->glob, argument.name))
        continue;
      if (mlirShapedTypeGetRank(argument.type) != entry->shape.rank)
        return as_diag_error(g->diag, g->option, "%s: '%s' is a %d-D tensor", entry->text,
                             argument.name, (int)mlirShapedTypeGetRank(argument.type));
      *AS_PUSH(g->arena, matches) = (Match){entry, argument};
    }
    if (matches->count == before)
      return as_diag_error(g->diag, g->option, "'%s' matches no argument whose size varies",
                           entry->glob);
  }
  return true;
}

static void give_dim(Giving *g, const Match *match, int dim) {
  const AsFormula *formula = as_type_formula(match->argument.type, dim, g->arena);
  if (!formula || formula->atom_count != 1 || formula->coefficient < 1)
    return;
  const char *name = as_formula_atom(formula, 0, g->arena)->text;
  for (int i = 0; i < g->sizes->example.count; i++)
    if (strcmp(g->sizes->example.items[i].name, name) == 0)
      g->sizes->example.items[i].value =
          AS_MAX(match->entry->shape.sizes[dim] / formula->coefficient, 1);
}

static bool check_dim(Giving *g, const Match *match, int dim) {
  const AsFormula *formula = as_type_formula(match->argument.type, dim, g->arena);
  int64_t size = 0;
  if (!formula) // the passes refuse it
    return true;
  as_formula_evaluate(formula, g->sizes->example.items, g->sizes->example.count, &size);
  return size == match->entry->shape.sizes[dim] ||
         as_diag_error(g->diag, g->option, "%s: dimension %d of '%s' is %s%s%" PRId64,
                       match->entry->text, dim, match->argument.name,
                       formula->atom_count ? formula->text : "",
                       formula->atom_count ? ", which comes to " : "", size);
}

static bool solve(Giving *g) {
  Matches matches = {0};
  if (!find_matches(g, &matches))
    return false;
  for (int i = 0; i < matches.count; i++)
    for (int dim = 0; dim < matches.items[i].entry->shape.rank; dim++)
      give_dim(g, &matches.items[i], dim);
  for (int i = 0; i < matches.count; i++)
    for (int dim = 0; dim < matches.items[i].entry->shape.rank; dim++)
      if (!check_dim(g, &matches.items[i], dim))
        return false;
  return true;
}

bool as_signature_solve_sizes(const AsSignature *signature, const char *const *entries, int count,
                              const char *option, AsSizes *sizes, AsDiag *diag) {
  Giving g = {.option = option, sizes, diag, sizes->arena};
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &signature->slots[AS_ARGUMENT][i];
    if (as_type_has_formulas(slot->type))
      *AS_PUSH(g.arena, &g.arguments) = (Argument){slot->names.items[0], slot->type};
  }
  for (int i = 0; i < count; i++)
    if (!add_entry(&g, entries[i]))
      return false;
  return solve(&g);
}

static bool has_function(MlirOperation module, bool (*kind)(MlirOperation function)) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (kind(op))
      return true;
  }
  return false;
}

static bool is_planned(MlirOperation function) {
  return as_op_has(function, AS_ATTR_PER_RANK) || as_op_has(function, AS_ATTR_COST);
}

// The names of each function after the first start with its number.
static bool infer(Giving *g, bool fixes) {
  Matches matches = {0};
  list_arguments(g, as_type_is_bare);
  if (!find_matches(g, &matches))
    return false;
  int number = 0;
  AS_EACH_OP(function, as_op_body(g->module)) {
    if (!as_function_is_bare(function))
      continue;
    AsShape *shapes = AS_NEW(g->arena, AsShape, as_function_count(function, AS_ARGUMENT));
    for (int i = 0; i < matches.count; i++)
      if (matches.items[i].argument.function.ptr == function.ptr)
        shapes[matches.items[i].argument.index] = matches.items[i].entry->shape;
    const char *prefix = number++ ? as_arena_format(g->arena, "f%d_", number) : "";
    if (!as_function_infer_sizes(function, shapes, fixes, prefix, g->diag))
      return false;
  }
  return true;
}

static bool read_setting(Giving *g, bool *fixes) {
  MlirAttribute setting = as_op_get(g->module, AS_SETTING_SIZES);
  for (int i = 0; i < as_attribute_count(setting); i++) {
    const char *text = as_attribute_string(mlirArrayAttrGetElement(setting, i), g->arena);
    if (text && strcasecmp(text, "fixed") == 0)
      *fixes = true;
    else if (!add_entry(g, text ? text : ""))
      return false;
  }
  as_op_set(g->module, AS_SETTING_SIZES, AS_NO_ATTRIBUTE);
  return true;
}

static bool set_example(Giving *g) {
  list_arguments(g, as_type_has_formulas);
  if (!as_module_read_sizes(g->module, g->sizes, g->diag) || !solve(g))
    return false;
  MlirAttribute conditions = as_op_get(g->module, AS_ATTR_CONDITIONS);
  for (int i = 0; g->sizes->example.count > 0 && i < as_attribute_count(conditions); i++) {
    const char *text = as_attribute_string(mlirArrayAttrGetElement(conditions, i), g->arena);
    if (!as_sizes_meet(g->sizes, text))
      return as_diag_error(g->diag, g->option, "the model takes only sizes with %s", text);
  }
  if (g->sizes->example.count > 0)
    as_op_set(g->module, AS_ATTR_SIZES,
              as_named_sizes_attribute(mlirOperationGetContext(g->module), g->sizes->example.items,
                                       g->sizes->example.count));
  return true;
}

static bool take_sizes(Giving *g, bool fixes) {
  MlirOperation module = g->module;
  bool is_named = as_op_has(module, AS_ATTR_SIZES);
  // A function that is only called takes its sizes from its callers.
  if (!read_setting(g, &fixes) || (!is_named && has_function(module, as_function_is_bare) &&
                                   !as_linalg_inline_calls(module, g->diag)))
    return false;
  bool is_bare = !is_named && has_function(module, as_function_is_bare);
  bool may_fix = is_bare || (is_named && !has_function(module, is_planned));
  bool cuts = as_attribute_integer(as_op_get(module, AS_SETTING_MICROBATCHES), 1) > 1;
  if (may_fix && cuts && !fixes)
    as_diag_warning(
        g->diag, "--microbatches",
        "a batch that is cut cannot vary, so the program is only for the example's sizes");
  fixes = may_fix && (fixes || cuts);
  return (!is_named || as_module_check_formulas(module, g->diag)) &&
         (!is_bare || infer(g, fixes)) && (g->entries.count == 0 || set_example(g)) &&
         (!(is_bare || fixes) || as_module_fix_sizes(module, fixes, g->diag));
}

bool as_module_take_sizes(MlirOperation module, bool must_fix, AsDiag *diag) {
  AsArena arena = {0};
  bool ok = take_sizes(&(Giving){module, "--sizes", &(AsSizes){&arena}, diag, &arena}, must_fix);
  as_arena_release(&arena);
  return ok;
}

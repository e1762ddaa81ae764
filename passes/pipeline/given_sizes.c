// `--sizes GLOB=8x512` gives the shape to plan at for the arguments that match. Each dimension that
// is a name takes its value from there, and every other must agree with it.

#include "passes/pipeline/given_sizes.h"

#include "dialect/autoshard/sizes.h"
#include "lib/support/glob.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char flag[] = "--sizes";

typedef struct {
  MlirOperation module;
  AsDiag *diag;
  AsArena arena;
  AsSizes sizes;
  const char *text; // of the entry being applied
  const char *glob;
  AsShape shape;
} Giving;

static bool parse_entry(Giving *g) {
  const char *equals = strrchr(g->text, '=');
  g->shape = (AsShape){0};
  char *end = NULL;
  for (const char *at = equals; at && g->shape.rank < AS_MAX_DIMS; at = *end == 'x' ? end : NULL) {
    int64_t size = g->shape.sizes[g->shape.rank++] = strtoll(at + 1, &end, 10);
    if (size < 1 || size > AS_MAX_TENSOR_BYTES)
      equals = NULL;
  }
  if (!equals || *end) {
    as_diag_error(g->diag, flag, "expected 'fixed', or a shape as in input_ids=8x512, not '%s'",
                  g->text);
    g->diag->status = AS_BAD_USAGE;
    return false;
  }
  g->glob = as_arena_string(&g->arena, g->text, (size_t)(equals - g->text));
  return true;
}

typedef bool VisitDim(Giving *g, const char *name, const AsFormula *formula, int dim);

static bool give_dim(Giving *g, const char *name, const AsFormula *formula, int dim) {
  (void)name;
  for (int i = 0; i < g->sizes.example.count; i++)
    if (strcmp(g->sizes.example.items[i].name, formula->text) == 0)
      g->sizes.example.items[i].value = g->shape.sizes[dim];
  return true;
}

static bool check_dim(Giving *g, const char *name, const AsFormula *formula, int dim) {
  int64_t size = 0;
  as_formula_evaluate(formula, g->sizes.example.items, g->sizes.example.count, &size);
  return size == g->shape.sizes[dim] ||
         as_diag_error(g->diag, flag, "%s: dimension %d of '%s' is %s%s%" PRId64, g->text, dim, name,
                       formula->atom_count ? formula->text : "",
                       formula->atom_count ? ", which comes to " : "", size);
}

static bool visit_arguments(Giving *g, VisitDim *visit) {
  bool matched = false;
  AS_EACH_OP(function, as_op_body(g->module)) {
    for (int i = 0; as_op_is_function(function) && i < as_function_count(function, AS_ARGUMENT); i++) {
      const char *name =
          as_attribute_string(as_function_get(function, AS_ARGUMENT, i, AS_ATTR_NAME), &g->arena);
      name = name ? name : as_arena_format(&g->arena, "arg%d", i);
      MlirType type = mlirFunctionTypeGetInput(as_function_type(function), i);
      if (!as_glob_match(g->glob, name) || !as_type_has_formulas(type))
        continue;
      matched = true;
      if (mlirShapedTypeGetRank(type) != g->shape.rank)
        return as_diag_error(g->diag, flag, "%s: '%s' is a %d-D tensor", g->text, name,
                             (int)mlirShapedTypeGetRank(type));
      for (int dim = 0; dim < g->shape.rank; dim++)
        if (!visit(g, name, as_type_formula(type, dim, &g->arena), dim))
          return false;
    }
  }
  return matched ||
         as_diag_error(g->diag, flag, "'%s' matches no argument whose size varies", g->glob);
}

static bool visit_entries(Giving *g, MlirAttribute entries, VisitDim *visit, bool *fixes) {
  for (int i = 0; i < as_attribute_count(entries); i++) {
    g->text = as_attribute_string(mlirArrayAttrGetElement(entries, i), &g->arena);
    g->text = g->text ? g->text : "";
    if (strcasecmp(g->text, "fixed") == 0)
      *fixes = true;
    else if (!parse_entry(g) || !visit_arguments(g, visit))
      return false;
  }
  return true;
}

static bool check_conditions(Giving *g) {
  MlirAttribute conditions = as_op_get(g->module, AS_ATTR_CONDITIONS);
  for (int i = 0; i < as_attribute_count(conditions); i++) {
    const char *text = as_attribute_string(mlirArrayAttrGetElement(conditions, i), &g->arena);
    int64_t holds = 0;
    as_formula_evaluate(as_formula_parse(text, &g->arena), g->sizes.example.items,
                        g->sizes.example.count, &holds);
    if (!holds)
      return as_diag_error(g->diag, flag, "the model takes only sizes with %s", text);
  }
  return true;
}

static bool give_sizes(Giving *g, MlirAttribute entries, bool *fixes) {
  if (!as_module_read_sizes(g->module, &g->sizes, g->diag) ||
      !visit_entries(g, entries, give_dim, fixes) || !visit_entries(g, entries, check_dim, fixes))
    return false;
  if (g->sizes.example.count == 0)
    return true;
  as_op_set(g->module, AS_ATTR_SIZES,
            as_named_sizes_attribute(mlirOperationGetContext(g->module), g->sizes.example.items,
                                     g->sizes.example.count));
  return check_conditions(g);
}

static bool is_planned(MlirOperation module) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (as_op_has(op, AS_ATTR_PER_RANK) || as_op_has(op, AS_ATTR_COST))
      return true;
  }
  return false;
}

bool as_module_take_sizes(MlirOperation module, bool must_fix, AsDiag *diag) {
  Giving g = {module, diag, .sizes.arena = &g.arena};
  MlirAttribute entries = as_op_get(module, AS_SETTING_SIZES);
  bool ok = mlirAttributeIsNull(entries) || give_sizes(&g, entries, &must_fix);
  as_arena_release(&g.arena);
  as_op_set(module, AS_SETTING_SIZES, AS_NO_ATTRIBUTE);
  if (!ok || !as_op_has(module, AS_ATTR_SIZES) || is_planned(module))
    return ok;
  bool cuts = as_attribute_integer(as_op_get(module, AS_SETTING_MICROBATCHES), 1) > 1;
  if (cuts && !must_fix)
    as_diag_warning(diag, "--microbatches",
                    "a batch that is cut cannot vary, so the program is only for the example's sizes");
  return !(cuts || must_fix) || as_module_fix_sizes(module, diag);
}

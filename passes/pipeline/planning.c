#include "passes/pipeline/planning.h"

#include "passes/explain/explain.h"
#include "passes/plan_file/file.h"
#include "passes/propagate/pins.h"
#include "passes/propagate/propagate.h"
#include "passes/tag/tag.h"

typedef struct {
  AsPass *pass;
  AsXml file; // the saved plan; its root is NULL if there is none
  AsExplaining explaining;
  AsMap warned;
} Planning;

static bool plan_function(Planning *p, MlirOperation op) {
  AsPass *pass = p->pass;
  AsFunction function;
  if (!as_function_read(&function, pass, op))
    return false;
  if (!as_function_needs_plan(pass, &function))
    return true;
  as_function_warn_of_missing_rules(pass, &function, &p->warned);
  AsPlanOptions options = as_propagate_options(pass);
  AsPlan plan;
  bool saved = p->file.root != NULL;
  if (!saved)
    plan = as_plan_search(&function.graph, &options, &pass->arena);
  else if (!as_plan_file_apply(&plan, &p->file, pass, &function, options))
    return false;
  const char *whose = saved            ? "the given plan"
                      : options.random ? "the random plan"
                                       : "the smallest plan found";
  if (!as_function_check_plan(pass, &function, &plan, whose)) {
    if (saved && plan.legal)
      as_diag_hint(pass->diag, "delete lines of the plan to let the search place them anew");
    return false;
  }
  as_explaining_answer(&p->explaining, pass, &function, &plan, &options, saved);
  if (options.wants_saved)
    as_plan_file_add(pass, &function, &plan);
  as_function_write_plan(pass, &function, &plan);
  return true;
}

static bool plan_functions(Planning *p) {
  AsPass *pass = p->pass;
  if (as_op_has(pass->module, AS_SETTING_PLAN) &&
      !(as_plan_file_open(&p->file, pass->module, pass->diag) &&
        as_plan_file_take_mesh(&p->file, pass->module)))
    return false;
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (as_op_is_function(op) && !as_op_has(op, AS_ATTR_PER_RANK) && !plan_function(p, op))
      return false;
    // A module in a module has settings of its own, so it takes a pipeline of its own.
    if (as_op_is(op, "builtin.module") && !as_op_has(op, AS_SETTING_MESH))
      as_diag_warning(pass->diag, as_op_place(op, &pass->arena),
                      "the functions of a nested module are not sharded");
  }
  return as_explaining_end(&p->explaining, pass);
}

bool as_pass_plan(AsPass *pass) {
  Planning p = {pass, .explaining = as_explaining_begin(pass)};
  bool ok = as_propagate_begin(pass) && plan_functions(&p);
  as_xml_release(&p.file);
  if (!ok)
    return false;
  as_propagate_end(pass);
  const char *used_up[] = {AS_SETTING_PLAN, AS_SETTING_PLAN_TAKEN, AS_SETTING_EXPLAIN};
  for (int i = 0; i < AS_COUNT(used_up); i++)
    as_op_set(pass->module, used_up[i], AS_NO_ATTRIBUTE);
  return true;
}

bool as_pass_state_problem(AsPass *pass, AsProblem *problem) {
  MlirOperation op;
  AsFunction function;
  if (!as_pass_tag(pass) || !as_pass_apply_pins(pass) || !as_pass_find_main(pass, &op))
    return false;
  if (as_op_has(op, AS_ATTR_PER_RANK))
    return as_diag_error(pass->diag, as_op_place(op, &pass->arena),
                         "a per-rank program has no search problem");
  if (!as_function_read(&function, pass, op))
    return false;
  *problem = as_plan_problem(&function.graph, pass->limit_bytes, &pass->arena);
  return true;
}

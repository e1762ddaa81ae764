#include "passes/pipeline/planning.h"

#include "dialect/aten/experts.h"
#include "dialect/aten/unfuse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/unknowns.h"
#include "passes/explain/explain.h"
#include "passes/microbatch/microbatch.h"
#include "passes/pipeline/microbatch_search.h"
#include "passes/pipeline/stage_search.h"
#include "passes/pipeline/trial.h"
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

// The count that the settings ask for, or 0 if the search may choose. A function that has been
// planned or cut before stays as it is.
static bool read_microbatches(AsPass *pass, const AsFunction *function, int *count) {
  MlirAttribute setting = as_op_get(pass->module, AS_SETTING_MICROBATCHES);
  const char *word = as_attribute_string(setting, &pass->arena);
  bool chooses = mlirAttributeIsNull(setting) || (word && strcmp(word, "auto") == 0);
  int64_t given = as_attribute_integer(setting, 0);
  if (!chooses && (given < 1 || given > AS_MAX_TRIPS))
    return as_diag_error(pass->diag, "--microbatches", "expected auto, or a count from 1 to %d",
                         AS_MAX_TRIPS);
  bool settled = as_op_has(function->op, AS_ATTR_COST) || as_graph_has_loop(&function->graph);
  *count = chooses ? settled : (int)given;
  return true;
}

// Gives a function the ops that shard best. One that has been planned before keeps its own, and a
// saved plan says which it was made for.
static bool rewrite(AsPass *pass, AsFunction *function, AsXml *file) {
  static const struct {
    const char *name; // in a plan file
    bool (*run)(MlirOperation, const AsGraph *, const MlirOperation *, const MlirValue *);
    bool needs_ranks;
  } rewrites[] = {{"routed", as_aten_route_tokens}, {"unfused", as_aten_unfuse, true}};
  for (int i = 0; i < AS_COUNT(rewrites) && !as_op_has(function->op, AS_ATTR_COST); i++) {
    if (file ? !as_plan_file_says(file, function, rewrites[i].name)
             : rewrites[i].needs_ranks &&
                   !(as_mesh_wide_axes(&pass->machine->mesh) & ~function->graph.local_axes))
      continue;
    MlirOperation *ops = AS_NEW(&pass->arena, MlirOperation, function->graph.op_count);
    for (int op = 0; op < function->graph.op_count; op++)
      ops[op] = function->ops[op].op;
    if (rewrites[i].run(function->op, &function->graph, ops, function->values) &&
        !as_function_read(function, pass, function->op))
      return false;
  }
  return true;
}

static bool needs_stages(const AsPass *pass, const AsFunction *function) {
  return pass->machine->mesh.pipeline && !function->graph.pipeline;
}

static bool cut(AsPass *pass, AsFunction *function, int count) {
  return count <= 1 ||
         (as_function_cut(pass, function, count) && as_function_read(function, pass, function->op));
}

static bool search(AsPlan *plan, AsPass *pass, AsFunction *function, AsPlanOptions *options) {
  int count;
  if (!read_microbatches(pass, function, &count))
    return false;
  options->may_recompute &= !as_op_has(function->op, AS_ATTR_COST);
  if (needs_stages(pass, function))
    return as_function_search_stages(plan, pass, function, count, options);
  if (count == 0 && !options->random)
    return as_function_search_microbatches(plan, pass, function, options);
  if (!cut(pass, function, count))
    return false;
  *plan = as_pass_search(pass, &function->graph, options);
  return true;
}

static bool follow_file(AsPlan *plan, Planning *p, AsFunction *function,
                        const AsPlanOptions *options) {
  int stored = as_plan_file_microbatches(&p->file, function), given;
  if (!stored || !read_microbatches(p->pass, function, &given))
    return false;
  if (given && given != stored && as_op_has(p->pass->module, AS_SETTING_MICROBATCHES))
    return as_diag_error(p->pass->diag, p->file.place, "the plan has %d microbatch%s, not %d",
                         stored, stored == 1 ? "" : "es", given);
  return (needs_stages(p->pass, function)
              ? as_plan_file_cut_stages(&p->file, p->pass, function, stored)
              : cut(p->pass, function, stored)) &&
         as_plan_file_apply(plan, &p->file, p->pass, function, *options);
}

static bool plan_function(Planning *p, MlirOperation op) {
  AsPass *pass = p->pass;
  AsFunction function;
  if (!as_function_read(&function, pass, op))
    return false;
  if (!as_function_needs_plan(pass, &function))
    return true;
  bool saved = p->file.root != NULL;
  if (!rewrite(pass, &function, saved ? &p->file : NULL))
    return false;
  as_function_warn_of_missing_rules(pass, &function, &p->warned);
  as_function_warn_of_unknowns(pass, &function);
  AsPlanOptions options = as_propagate_options(pass);
  AsPlan plan;
  if (!(saved ? follow_file(&plan, p, &function, &options)
              : search(&plan, pass, &function, &options)))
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
  const char *used_up[] = {AS_SETTING_PLAN, AS_SETTING_PLAN_TAKEN, AS_SETTING_EXPLAIN,
                           AS_SETTING_LIKELY_MICROBATCHES};
  for (int i = 0; i < AS_COUNT(used_up); i++)
    as_op_set(pass->module, used_up[i], AS_NO_ATTRIBUTE);
  return true;
}

bool as_pass_try_plan(AsPass *pass, bool insists, AsTrialFigures *figures) {
  *figures = (AsTrialFigures){.microbatches = 1};
  if (!as_pass_tag(pass) || !as_propagate_begin(pass))
    return false;
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (!as_op_is_function(op) || as_op_has(op, AS_ATTR_PER_RANK))
      continue;
    AsPlanOptions full = as_propagate_options(pass), options = as_trial_options(&full, 1);
    options.may_give_up = !insists;
    AsFunction function;
    AsPlan plan;
    if (!as_function_read(&function, pass, op) || !rewrite(pass, &function, NULL))
      return false;
    int64_t batch = as_function_batch_size(pass, &function);
    figures->batch = AS_MAX(figures->batch, batch);
    if (!search(&plan, pass, &function, &options) ||
        !as_function_check_plan(pass, &function, &plan, "the smallest plan found"))
      return false;
    figures->microbatches = AS_MAX(figures->microbatches, plan.microbatches);
    figures->step_seconds += plan.step_seconds;
    figures->peak_bytes = AS_MAX(figures->peak_bytes, plan.memory.peak_bytes);
  }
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
  if (!as_function_read(&function, pass, op) || !rewrite(pass, &function, NULL))
    return false;
  *problem = as_plan_problem(&function.graph, pass->limit_bytes, &pass->arena);
  return true;
}

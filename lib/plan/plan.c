// The search: states the graph as a problem, solves it or draws a random answer, and writes out
// the plan.

#include "lib/plan/realize.h"

// The search stops when its plan is within this share of its bound.
#define GAP 0.005

typedef struct {
  AsModel *model;
  const AsPlanOptions *options;
} Search;

static AsProblem state_problem(AsModel *model, int64_t limit_bytes) {
  AsProblem problem = {.limit_bytes = limit_bytes};
  as_model_price_edges(model, &problem);
  as_model_list_usages(model, &problem);
  problem.nodes = model->nodes.items;
  problem.node_count = model->nodes.count;
  return problem;
}

AsProblem as_plan_problem(const AsGraph *graph, int64_t limit_bytes, AsArena *arena) {
  return state_problem(as_model_create(graph, arena), limit_bytes);
}

static void measure(void *context, const int32_t *choice, int64_t *bytes_by_time) {
  const AsModel *model = ((Search *)context)->model;
  AsArena arena = {0};
  AsPlan plan = as_model_realize(model, choice, &arena);
  as_plan_measure(&plan, model->graph, bytes_by_time, &arena);
  as_arena_release(&arena);
}

static void report_progress(void *context, const AsSolveProgress *progress) {
  const AsPlanOptions *options = ((Search *)context)->options;
  options->progress(options->progress_context,
                    &(AsSolveProgress){.seconds = progress->seconds,
                                       .cost = progress->cost * AS_SECONDS_PER_COST,
                                       .bound = progress->bound * AS_SECONDS_PER_COST});
}

// Blames the op or argument whose node the choice forbids, or that a forbidden edge leads to.
static void find_conflict(AsPlan *plan, const AsModel *model, const AsProblem *problem,
                          const int32_t *choice) {
  int node = AS_NONE;
  for (int e = problem->edge_count - 1; e >= 0; e--)
    if (as_edge_cost(&problem->edges[e], choice) >= AS_FORBIDDEN)
      node = problem->edges[e].to;
  for (int n = problem->node_count - 1; n >= 0; n--)
    if (problem->nodes[n].costs[choice[n]] >= AS_FORBIDDEN)
      node = n;
  plan->legal = node == AS_NONE;
  plan->blamed_op = AS_NONE;
  plan->blamed_argument = node < model->graph->argument_count ? node : AS_NONE;
  for (int i = 0; !plan->legal && i < model->graph->op_count; i++)
    if (model->op_nodes[i] == node)
      plan->blamed_op = i;
}

AsPlan as_plan_search(const AsGraph *graph, const AsPlanOptions *options, AsArena *arena) {
  AsArena scratch = {0};
  Search search = {as_model_create(graph, &scratch), options};
  AsProblem problem = state_problem(search.model, options->limit_bytes);
  AsSolveOptions solve = {.time_limit_seconds = options->time_limit_seconds,
                          .gap = GAP,
                          .measure = measure,
                          .progress = options->progress ? report_progress : NULL,
                          .context = &search};
  AsSolution solution = options->random ? as_problem_draw(&problem, options->seed, &scratch)
                                        : as_solve(&problem, &solve, &scratch);

  AsPlan plan = as_model_realize(search.model, solution.choice, arena);
  plan.memory = as_plan_measure(&plan, graph, NULL, &scratch);
  find_conflict(&plan, search.model, &problem, solution.choice);
  plan.fits = plan.memory.peak_bytes <= options->limit_bytes;
  plan.cost_seconds = solution.cost * AS_SECONDS_PER_COST;
  plan.bound_seconds = solution.bound * AS_SECONDS_PER_COST;
  as_arena_release(&scratch);
  return plan;
}

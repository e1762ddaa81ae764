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

static bool is_legal(const AsProblem *problem, const int32_t *choice) {
  bool legal = true;
  for (int n = 0; n < problem->node_count; n++)
    legal &= problem->nodes[n].costs[choice[n]] < AS_FORBIDDEN;
  for (int e = 0; e < problem->edge_count; e++)
    legal &= as_edge_cost(&problem->edges[e], choice) < AS_FORBIDDEN;
  return legal;
}

// Solves the problem with forbidden edges merely dear, so that it breaks as few as it can.
static const int32_t *solve_leniently(AsProblem problem, AsArena *arena) {
  AsProblemEdge *edges =
      as_arena_copy(arena, problem.edges, (size_t)problem.edge_count, sizeof *edges);
  AsMap tables = {0};
  for (AsProblemEdge *edge = edges; edge < edges + problem.edge_count; edge++) {
    AsMapEntry *entry =
        as_map_insert(&tables, arena, (const void *)&edge->table, sizeof(void *), NULL);
    if (!entry->pointer) {
      AsCostTable *table = entry->pointer = as_arena_copy(arena, edge->table, 1, sizeof *table);
      size_t cells = (size_t)table->row_count * table->column_count;
      int64_t *costs = AS_NEW(arena, int64_t, cells);
      for (size_t i = 0; i < cells; i++)
        costs[i] = table->costs[i] >= AS_FORBIDDEN ? as_model_cost(1000) : table->costs[i];
      table->costs = costs;
    }
    edge->table = entry->pointer;
  }
  problem.edges = edges;
  problem.limit_bytes = AS_NO_LIMIT;
  return as_solve(&problem, &(AsSolveOptions){.gap = 1}, arena).choice;
}

// The node that has no allowed strategy, or else the first that a forbidden edge must lead to.
static int find_conflict(const AsProblem *problem, AsArena *arena) {
  for (int n = 0; n < problem->node_count; n++) {
    int s = 0;
    while (s < problem->nodes[n].strategy_count && problem->nodes[n].costs[s] >= AS_FORBIDDEN)
      s++;
    if (s == problem->nodes[n].strategy_count)
      return n;
  }
  const int32_t *choice = solve_leniently(*problem, arena);
  for (int e = 0; e < problem->edge_count; e++)
    if (as_edge_cost(&problem->edges[e], choice) >= AS_FORBIDDEN)
      return problem->edges[e].to;
  return AS_NONE;
}

static void blame(AsPlan *plan, const AsModel *model, int node) {
  plan->blamed_argument = node < model->graph->argument_count ? node : AS_NONE;
  plan->blamed_op = AS_NONE;
  for (int i = 0; node != AS_NONE && i < model->graph->op_count; i++)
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
  plan.legal = is_legal(&problem, solution.choice);
  if (!plan.legal)
    blame(&plan, search.model, find_conflict(&problem, &scratch));
  plan.fits = plan.memory.peak_bytes <= options->limit_bytes;
  plan.cost_seconds = solution.cost * AS_SECONDS_PER_COST;
  plan.bound_seconds = solution.bound * AS_SECONDS_PER_COST;
  as_arena_release(&scratch);
  return plan;
}

// The search: states the graph as a problem, solves it or draws a random answer, and writes out
// the plan.

#include "lib/search/space.h"

#include <math.h>

// The search stops when its plan is within this share of its bound.
#define GAP 0.005

typedef struct {
  const AsSpace *space;
  const AsPlanOptions *options;
} Search;

AsProblem as_plan_problem(const AsGraph *graph, int64_t limit_bytes, AsArena *arena) {
  return as_space_create(graph, limit_bytes, arena)->problem;
}

static void measure(void *context, const int32_t *choice, int64_t *bytes_by_time) {
  const AsSpace *space = ((Search *)context)->space;
  AsArena arena = {0};
  AsPlan plan = as_space_realize(space, choice, &arena);
  as_plan_memory_by_time(&plan, space->graph, bytes_by_time);
  as_arena_release(&arena);
}

static void report_progress(void *context, const AsSolveProgress *progress) {
  const AsPlanOptions *options = ((Search *)context)->options;
  options->progress(options->progress_context,
                    &(AsSolveProgress){.seconds = progress->seconds,
                                       .cost = progress->cost * AS_SECONDS_PER_COST,
                                       .bound = progress->bound * AS_SECONDS_PER_COST});
}

AsSolution as_space_solve(const AsSpace *space, const AsPlanOptions *options, AsArena *arena) {
  if (options->random)
    return as_problem_draw(&space->problem, options->seed, arena);
  AsSolveOptions solve = {.time_limit_seconds = options->time_limit_seconds,
                          .gap = GAP,
                          .measure = measure,
                          .progress = options->progress ? report_progress : NULL,
                          .context = &(Search){space, options}};
  return as_solve(&space->problem, &solve, arena);
}

static double to_real(int64_t cost) {
  return cost >= AS_FORBIDDEN ? INFINITY : (double)cost;
}

double as_problem_cost(const AsProblem *problem, const int32_t *choice) {
  double cost = 0;
  for (int n = 0; n < problem->node_count; n++)
    cost += to_real(problem->nodes[n].costs[choice[n]]);
  for (int e = 0; e < problem->edge_count; e++)
    cost += to_real(as_edge_cost(&problem->edges[e], choice));
  return cost;
}

double as_problem_floor(const AsProblem *problem) {
  double bound = 0;
  for (int n = 0; n < problem->node_count; n++) {
    const AsProblemNode *node = &problem->nodes[n];
    int64_t least = AS_FORBIDDEN;
    for (int s = 0; s < node->strategy_count; s++)
      least = AS_MIN(least, node->costs[s]);
    bound += least;
  }
  return bound;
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
        costs[i] = table->costs[i] >= AS_FORBIDDEN ? as_space_cost(1000) : table->costs[i];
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

static void blame(AsPlan *plan, const AsSpace *space, int node) {
  plan->blamed_argument = node < space->graph->argument_count ? node : AS_NONE;
  plan->blamed_op = AS_NONE;
  for (int i = 0; node != AS_NONE && i < space->graph->op_count; i++)
    if (space->op_nodes[i] == node)
      plan->blamed_op = i;
}

static AsPlan conclude(const AsSpace *space, const int32_t *choice, double bound,
                       const AsPlanOptions *options, AsArena *arena) {
  AsPlan plan = as_space_realize(space, choice, arena);
  plan.memory = as_plan_memory(&plan, space->graph);
  plan.cost_seconds = as_problem_cost(&space->problem, choice) * AS_SECONDS_PER_COST;
  plan.bound_seconds = bound * AS_SECONDS_PER_COST;
  plan.legal = isfinite(plan.cost_seconds);
  plan.fits = as_memory_fits(&plan.memory, options->limit_bytes);
  if (plan.legal && plan.fits && options->wants_saved)
    plan.saved = as_space_save(space, choice, arena);
  return plan;
}

// Gives up the reserve, and then the room for what the caller holds, only if no plan fits beside
// them.
static AsSolution solve_with_room(AsSpace *space, const AsPlanOptions *options, AsArena *arena) {
  const AsGraph *graph = space->graph;
  int64_t limit = options->limit_bytes, caller_bytes = 0;
  for (int i = 0; i < graph->argument_count; i++)
    caller_bytes +=
        graph->arguments[i].held_whole ? as_shape_bytes(&graph->values[i].layouts->shape) : 0;
  const int64_t limits[] = {AS_MAX(limit - options->reserve_bytes, 1), limit,
                            limit + AS_MIN(caller_bytes, AS_NO_LIMIT - limit)};
  AsSolution solution = {AS_SOLVE_OVER_LIMIT};
  for (int i = 0; i < AS_COUNT(limits) && solution.status == AS_SOLVE_OVER_LIMIT; i++) {
    if (i > 0 && limits[i] == limits[i - 1])
      continue;
    space->problem.limit_bytes = limits[i];
    solution = as_space_solve(space, options, arena);
  }
  return solution;
}

AsPlan as_plan_search(const AsGraph *graph, const AsPlanOptions *options, AsArena *arena) {
  AsArena scratch = {0};
  AsSpace *space = as_space_create(graph, options->limit_bytes, &scratch);
  const AsProblemNode *unrestricted = space->problem.nodes;
  const bool *dropped = NULL;
  if (options->saved) {
    unrestricted = as_arena_copy(&scratch, space->problem.nodes, (size_t)space->problem.node_count,
                                 sizeof(AsProblemNode));
    dropped = as_space_restrict(space, options->saved, arena);
  }
  AsSolution solution = solve_with_room(space, options, &scratch);
  AsPlan plan = conclude(space, solution.choice, solution.bound, options, arena);
  plan.dropped = dropped;
  if (!plan.legal) {
    blame(&plan, space, find_conflict(&space->problem, &scratch));
  } else if (plan.fits && options->wants_baselines) {
    space->problem.nodes = unrestricted;
    as_space_price_baselines(space, plan.baselines);
  }
  as_arena_release(&scratch);
  return plan;
}

bool as_plan_replay(AsPlan *plan, const AsGraph *graph, const AsPlanOptions *options,
                    AsArena *arena) {
  AsArena scratch = {0};
  AsSpace *space = as_space_create(graph, options->limit_bytes, &scratch);
  const int32_t *choice = as_space_derive(space, options->saved, &scratch);
  bool replayed = choice && isfinite(as_problem_cost(&space->problem, choice));
  if (replayed)
    *plan = conclude(space, choice, as_problem_floor(&space->problem), options, arena);
  as_arena_release(&scratch);
  return replayed;
}

void as_plan_price_baselines(const AsGraph *graph, AsBaseline baselines[AS_BASELINE_COUNT]) {
  AsArena scratch = {0};
  AsSpace *space = as_space_create(graph, AS_NO_LIMIT, &scratch);
  as_space_price_baselines(space, baselines);
  as_arena_release(&scratch);
}

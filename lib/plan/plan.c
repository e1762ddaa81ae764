// The search: states the graph as a problem, solves it or draws a random answer, and writes out
// the plan.

#include "lib/plan/realize.h"

#include "lib/support/random.h"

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

static int64_t edge_cost(const AsProblemEdge *edge, int from, int to) {
  return edge->table
      ->costs[(size_t)edge->rows[from] * edge->table->column_count + edge->columns[to]];
}

// A node takes any allowed strategy, or one time in three the cheapest to reach from the nodes
// before it. Without that, real partial sums and factor shards would seldom pass through an op.
static AsSolution draw(const AsProblem *problem, uint64_t seed, AsArena *arena) {
  AsSolution solution = {.choice = AS_NEW(arena, int32_t, problem->node_count)};
  AS_LIST(int) *earlier = as_arena_alloc(arena, (size_t)problem->node_count, sizeof *earlier);
  for (int e = 0; e < problem->edge_count; e++)
    *AS_PUSH(arena, &earlier[AS_MAX(problem->edges[e].from, problem->edges[e].to)]) = e;

  int32_t *choice = solution.choice;
  for (int n = 0; n < problem->node_count; n++) {
    const AsProblemNode *node = &problem->nodes[n];
    bool follow = as_random_below(&seed, 3) == 0;
    double best = 0, best_reshards = 0;
    int64_t least = AS_FORBIDDEN;
    for (int s = 0, ties = 0; s < node->strategy_count; s++) {
      if (node->costs[s] >= AS_FORBIDDEN)
        continue;
      least = AS_MIN(least, node->costs[s]);
      double reshards = 0;
      for (int i = 0; i < earlier[n].count; i++) {
        const AsProblemEdge *edge = &problem->edges[earlier[n].items[i]];
        reshards += edge->to == n ? edge_cost(edge, choice[edge->from], s)
                                  : edge_cost(edge, s, choice[edge->to]);
      }
      double score = follow ? reshards : 0;
      if (score < best)
        ties = 0;
      if ((ties == 0 || score == best) && as_random_below(&seed, ++ties) == 0) {
        choice[n] = s;
        best = score;
        best_reshards = reshards;
      }
    }
    solution.cost += node->costs[choice[n]] + best_reshards;
    solution.bound += least;
  }
  return solution;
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
  AsSolution solution = options->random ? draw(&problem, options->seed, &scratch)
                                        : as_solve(&problem, &solve, &scratch);

  AsPlan plan = as_model_realize(search.model, solution.choice, arena);
  plan.memory = as_plan_measure(&plan, graph, NULL, &scratch);
  plan.fits = plan.memory.peak_bytes <= options->limit_bytes;
  plan.cost_seconds = solution.cost * AS_SECONDS_PER_COST;
  plan.bound_seconds = solution.bound * AS_SECONDS_PER_COST;
  as_arena_release(&scratch);
  return plan;
}

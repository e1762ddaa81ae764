// The search: states the graph as a space, lets the tuner choose in it or draws a random choice,
// and writes out the plan.

#include "lib/search/baselines.h"
#include "lib/search/bound.h"
#include "lib/search/edges.h"
#include "lib/search/recompute.h"
#include "lib/search/tuner.h"

#include <math.h>

AsProblem as_plan_problem(const AsGraph *graph, int64_t limit_bytes, AsArena *arena) {
  return as_space_create(graph, limit_bytes, arena)->problem;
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

static AsTuned judge(const AsSpace *space, int32_t *choice, const bool *recomputed,
                     const AsPlanOptions *options) {
  AsTuned tuned = {choice, recomputed};
  if (isfinite(as_problem_cost(&space->problem, choice)))
    tuned.verdict = as_space_judge(space, choice, recomputed, &options->overlap);
  return tuned;
}

static AsTuned draw(const AsSpace *space, const AsPlanOptions *options) {
  const AsStretches *stretches =
      options->may_recompute ? as_space_find_stretches(space, space->arena) : NULL;
  return judge(space, as_problem_draw(&space->problem, options->seed, space->arena).choice,
               stretches ? as_stretches_draw(stretches, options->seed, space->arena) : NULL,
               options);
}

static AsPlan conclude(const AsSpace *space, const AsTuned *tuned, const AsPlanOptions *options,
                       AsArena *arena) {
  AsPlan plan = as_space_realize(space, tuned->choice, tuned->recomputed, arena);
  plan.legal = isfinite(as_problem_cost(&space->problem, tuned->choice));
  plan.memory = tuned->verdict.blocking;
  plan.fits = as_memory_fits(&plan.memory, options->overlap.limit_bytes);
  plan.step_seconds = tuned->verdict.step_seconds;
  plan.crowding = tuned->crowding;
  if (plan.legal && options->wants_saved) {
    plan.saved = as_space_save(space, tuned->choice, arena);
    plan.saved.recomputed = as_space_check_recomputed(space, tuned->recomputed, arena);
  }
  return plan;
}

static const bool *restrict_to_saved(AsSpace *space, const AsSavedPlan *saved, AsArena *arena) {
  const bool *dropped = as_space_restrict(space, saved, arena);
  AsShares shares = as_space_usual_shares(space);
  space->problem.nodes = as_space_price(space, &shares).nodes;
  return dropped;
}

// They may take as long as the space did, and the search needs the rest of a time limit.
static bool has_time_for_baselines(const AsSpace *space, const AsPlanOptions *options) {
  return options->time_limit_seconds <= 0 ||
         as_clock_seconds() - space->start_seconds < options->time_limit_seconds / 4;
}

AsPlan as_plan_search(const AsGraph *graph, const AsPlanOptions *options, AsArena *arena) {
  AsArena scratch = {0};
  AsSpace *space = as_space_create(graph, options->overlap.limit_bytes, &scratch);
  AsBaseline baselines[AS_BASELINE_COUNT] = {0};
  AsTuned usual[AS_USUAL_COUNT] = {0};
  if (options->wants_baselines && has_time_for_baselines(space, options))
    as_space_judge_baselines(space, &options->overlap, baselines, usual);
  const bool *dropped = options->saved ? restrict_to_saved(space, options->saved, arena) : NULL;
  AsTuned tuned = options->random
                      ? draw(space, options)
                      : as_space_tune(space, options, usual, options->saved ? 0 : AS_COUNT(usual));
  AsPlan plan = conclude(space, &tuned, options, arena);
  plan.dropped = dropped;
  memcpy(plan.baselines, baselines, sizeof baselines);
  if (!plan.legal)
    blame(&plan, space, find_conflict(&space->problem, &scratch));
  else if (options->wants_bound)
    plan.bound_seconds = options->random || (!plan.fits && !options->may_give_up)
                             ? as_graph_ideal_seconds(graph)
                             : as_space_bound(space, &options->overlap, &tuned);
  as_arena_release(&scratch);
  return plan;
}

bool as_plan_replay(AsPlan *plan, const AsGraph *graph, const AsPlanOptions *options,
                    AsArena *arena) {
  AsArena scratch = {0};
  AsSpace *space = as_space_create(graph, options->overlap.limit_bytes, &scratch);
  int32_t *choice = as_space_derive(space, options->saved, &scratch);
  bool replayed = choice && isfinite(as_problem_cost(&space->problem, choice));
  if (replayed) {
    AsTuned tuned =
        judge(space, choice, as_space_check_recomputed(space, options->saved->recomputed, &scratch),
              options);
    *plan = conclude(space, &tuned, options, arena);
    plan->bound_seconds = as_graph_ideal_seconds(graph);
  }
  as_arena_release(&scratch);
  return replayed;
}

void as_plan_price_baselines(const AsGraph *graph, const AsPlanOptions *options,
                             AsBaseline baselines[AS_BASELINE_COUNT]) {
  AsArena scratch = {0};
  AsTuned usual[AS_USUAL_COUNT];
  as_space_judge_baselines(as_space_create(graph, AS_NO_LIMIT, &scratch), &options->overlap,
                           baselines, usual);
  as_arena_release(&scratch);
}

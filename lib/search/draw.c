// Random legal plans, for testing.

#include "lib/search/space.h"
#include "lib/support/random.h"

int64_t as_edge_cost(const AsProblemEdge *edge, const int32_t *choice) {
  size_t row = (size_t)edge->rows[choice[edge->from]];
  return edge->table->costs[row * edge->table->column_count + edge->columns[choice[edge->to]]];
}

// A node takes any allowed strategy, or one time in three the cheapest to reach from the nodes
// before it. Without that, real partial sums and factor shards would seldom pass through an op.
static int32_t *draw_in_order(const AsProblem *problem, uint64_t *seed, AsArena *arena) {
  int32_t *choice = AS_NEW(arena, int32_t, problem->node_count);
  AS_LIST(int) *earlier = as_arena_alloc(arena, (size_t)problem->node_count, sizeof *earlier);
  for (int e = 0; e < problem->edge_count; e++)
    *AS_PUSH(arena, &earlier[AS_MAX(problem->edges[e].from, problem->edges[e].to)]) = e;

  for (int n = 0; n < problem->node_count; n++) {
    const AsProblemNode *node = &problem->nodes[n];
    bool follow = as_random_below(seed, 3) == 0;
    double least = 0;
    int taken = 0, ties = 0;
    for (choice[n] = 0; choice[n] < node->strategy_count; choice[n]++) {
      if (node->costs[choice[n]] >= AS_FORBIDDEN)
        continue;
      double cost = 0;
      for (int i = 0; follow && i < earlier[n].count; i++)
        cost += as_edge_cost(&problem->edges[earlier[n].items[i]], choice);
      if (ties > 0 && cost > least)
        continue;
      ties = cost < least ? 1 : ties + 1;
      if (as_random_below(seed, ties) == 0) {
        taken = choice[n];
        least = cost;
      }
    }
    choice[n] = taken;
  }
  return choice;
}

// Where edges forbid some pairs, the solver finds a legal choice that changes few nodes.
static int32_t *make_legal(const AsProblem *problem, const int32_t *choice, AsArena *arena) {
  const int64_t change_cost = AS_FORBIDDEN / 2 / problem->node_count / 1000;
  AsProblemNode *nodes = AS_NEW(arena, AsProblemNode, problem->node_count);
  for (int n = 0; n < problem->node_count; n++) {
    const AsProblemNode *node = &problem->nodes[n];
    int64_t *costs = AS_NEW(arena, int64_t, node->strategy_count);
    for (int s = 0; s < node->strategy_count; s++)
      costs[s] = node->costs[s] >= AS_FORBIDDEN ? AS_FORBIDDEN : s == choice[n] ? 0 : change_cost;
    nodes[n] = (AsProblemNode){node->strategy_count, costs};
  }
  AsProblem nearest = *problem;
  nearest.nodes = nodes;
  nearest.usage_count = 0;
  nearest.limit_bytes = AS_NO_LIMIT;
  return as_solve(&nearest, &(AsSolveOptions){.gap = 1}, arena).choice;
}

AsSolution as_problem_draw(const AsProblem *problem, uint64_t seed, AsArena *arena) {
  AsSolution solution = {.choice = draw_in_order(problem, &seed, arena)};
  for (int e = 0; e < problem->edge_count; e++)
    if (as_edge_cost(&problem->edges[e], solution.choice) >= AS_FORBIDDEN) {
      solution.choice = make_legal(problem, solution.choice, arena);
      break;
    }
  solution.cost = as_problem_cost(problem, solution.choice);
  return solution;
}

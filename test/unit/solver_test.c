// The solver against brute force on small seeded problems, and its promises on larger ones.

#include "lib/solver/solver.h"

#include "lib/solver/network.h"
#include "lib/support/random.h"
#include "test/unit/suite.h"

#include <math.h>
#include <string.h>

enum { MAX_TIMES = 512 };

static int64_t *random_values(AsArena *arena, uint64_t *random, int count, int64_t scale,
                              int forbidden_percent) {
  int64_t *values = AS_NEW(arena, int64_t, count);
  for (int i = 0; i < count; i++)
    values[i] = as_random_below(random, 100) < forbidden_percent
                    ? AS_FORBIDDEN
                    : scale * as_random_below(random, 100) + as_random_below(random, 3);
  return values;
}

static int32_t *random_map(AsArena *arena, uint64_t *random, int count, int row_count) {
  int32_t *map = AS_NEW(arena, int32_t, count);
  for (int i = 0; i < count; i++)
    map[i] = as_random_below(random, row_count);
  return map;
}

static AsProblemEdge random_edge(AsArena *arena, uint64_t *random, const AsProblemNode *nodes,
                                 int from, int to, int64_t scale, int forbidden_percent) {
  AsCostTable *table = AS_NEW(arena, AsCostTable, 1);
  *table = (AsCostTable){nodes[from].strategy_count, nodes[to].strategy_count};
  AsProblemEdge edge = {from, to, table};
  if (as_random_below(random, 3) == 0) {
    edge.rows = random_map(arena, random, table->row_count, 3);
    edge.columns = random_map(arena, random, table->column_count, 5);
    *table = (AsCostTable){3, 5};
  }
  table->costs = random_values(arena, random, table->row_count * table->column_count, scale,
                               forbidden_percent);
  return edge;
}

static AsProblem small_problem(AsArena *arena, uint64_t seed) {
  uint64_t *random = &seed;
  int count = 2 + as_random_below(random, 8);
  int forbidden_percent = 12 * as_random_below(random, 3);
  int64_t scale = as_random_below(random, 2) ? 1 : 123456789012;
  AsProblemNode *nodes = AS_NEW(arena, AsProblemNode, count);
  for (int n = 0; n < count; n++) {
    int strategies = 1 + as_random_below(random, 4);
    nodes[n] = (AsProblemNode){
        strategies, random_values(arena, random, strategies, scale, forbidden_percent / 4)};
  }
  AsProblem problem = {count, as_random_below(random, 2 * count), count + 3, 6, nodes};
  AsProblemEdge *edges = AS_NEW(arena, AsProblemEdge, problem.edge_count);
  for (int e = 0; e < problem.edge_count; e++) {
    int from = as_random_below(random, count);
    int to = (from + 1 + as_random_below(random, count - 1)) % count;
    edges[e] = random_edge(arena, random, nodes, from, to, scale, forbidden_percent);
  }
  AsProblemUsage *usages = AS_NEW(arena, AsProblemUsage, problem.usage_count);
  for (int u = 0; u < problem.usage_count; u++) {
    int node = as_random_below(random, count), start = as_random_below(random, 4);
    usages[u] = (AsProblemUsage){node, start, start + as_random_below(random, 4),
                                 random_values(arena, random, nodes[node].strategy_count, 1, 0)};
  }
  problem.edges = edges;
  problem.usages = usages;
  problem.limit_bytes = as_random_below(random, 5)
                            ? problem.usage_count * (12 + as_random_below(random, 20))
                            : AS_NO_LIMIT;
  return problem;
}

// A forward and a backward chain of equal layers, joined by saved values and by one shared node.
static AsProblem ladder_problem(AsArena *arena, uint64_t seed, int layers) {
  enum { STEPS = 3, STRATEGIES = 5 };
  uint64_t *random = &seed;
  int half = layers * STEPS, count = 2 * half + 1;
  AsProblemNode *nodes = AS_NEW(arena, AsProblemNode, count);
  AsProblemUsage *usages = AS_NEW(arena, AsProblemUsage, half);
  AsProblemEdge *edges = AS_NEW(arena, AsProblemEdge, 4 * half);
  int64_t *reshards = random_values(arena, random, STRATEGIES * STRATEGIES, 3, 0);
  for (int s = 0; s < STRATEGIES; s++)
    reshards[s * STRATEGIES + s] = 0;
  AsCostTable *table = AS_NEW(arena, AsCostTable, 1);
  *table = (AsCostTable){STRATEGIES, STRATEGIES, reshards};

  int edge_count = 0;
  for (int n = 0; n < count; n++)
    nodes[n] = n % half >= STEPS
                   ? nodes[n - STEPS]
                   : (AsProblemNode){STRATEGIES, random_values(arena, random, STRATEGIES, 10, 0)};
  for (int n = 0; n < half; n++) {
    int backward = 2 * half - 1 - n;
    usages[n] = (AsProblemUsage){n, n, backward + 1,
                                 n >= STEPS ? usages[n - STEPS].bytes
                                            : random_values(arena, random, STRATEGIES, 10, 0)};
    edges[edge_count++] = (AsProblemEdge){n, n + 1, table};
    if (n)
      edges[edge_count++] = (AsProblemEdge){backward, backward + 1, table};
    edges[edge_count++] = (AsProblemEdge){n, n % STEPS ? backward : count - 1, table};
  }
  return (AsProblem){count, edge_count, half, count, nodes, edges, usages, AS_NO_LIMIT};
}

static double cost_of(const AsProblem *problem, const int32_t *choice) {
  double cost = 0;
  for (int n = 0; n < problem->node_count; n++) {
    int64_t term = problem->nodes[n].costs[choice[n]];
    cost += term >= AS_FORBIDDEN ? INFINITY : (double)term;
  }
  for (int e = 0; e < problem->edge_count; e++) {
    const AsProblemEdge *edge = &problem->edges[e];
    int64_t term = as_edge_cost(edge, choice[edge->from], choice[edge->to]);
    cost += term >= AS_FORBIDDEN ? INFINITY : (double)term;
  }
  return cost;
}

static void count_usages(void *context, const int32_t *choice, int64_t *bytes_by_time) {
  const AsProblem *problem = context;
  memset(bytes_by_time, 0, problem->time_count * sizeof *bytes_by_time);
  for (const AsProblemUsage *u = problem->usages; u < problem->usages + problem->usage_count; u++)
    for (int t = u->start; t < u->end; t++)
      bytes_by_time[t] += u->bytes[choice[u->node]];
}

// Adds a buffer, which no usage shows, for each edge whose ends disagree.
static void count_buffers_too(void *context, const int32_t *choice, int64_t *bytes_by_time) {
  const AsProblem *problem = context;
  CU_ASSERT(cost_of(problem, choice) < INFINITY);
  count_usages(context, choice, bytes_by_time);
  for (const AsProblemEdge *e = problem->edges; e < problem->edges + problem->edge_count; e++)
    if (choice[e->from] != choice[e->to])
      bytes_by_time[e->to % problem->time_count] += 15;
}

static int64_t peak_of(AsProblem *problem, const int32_t *choice, bool buffers) {
  int64_t bytes_by_time[MAX_TIMES], peak = 0;
  (buffers ? count_buffers_too : count_usages)(problem, choice, bytes_by_time);
  for (int t = 0; t < problem->time_count; t++)
    peak = AS_MAX(peak, bytes_by_time[t]);
  return peak;
}

typedef struct {
  double cost;        // INFINITY if nothing fits
  int64_t least_peak; // INT64_MAX if everything is forbidden
} Optimum;

static Optimum brute_force(AsProblem *problem, bool buffers) {
  Optimum optimum = {INFINITY, INT64_MAX};
  int32_t choice[16] = {0};
  for (int n = 0; n < problem->node_count;) {
    double cost = cost_of(problem, choice);
    if (cost < INFINITY) {
      int64_t peak = peak_of(problem, choice, buffers);
      optimum.least_peak = AS_MIN(optimum.least_peak, peak);
      if (peak <= problem->limit_bytes)
        optimum.cost = AS_MIN(optimum.cost, cost);
    }
    for (n = 0; n < problem->node_count && ++choice[n] == problem->nodes[n].strategy_count; n++)
      choice[n] = 0;
  }
  return optimum;
}

// Also checks that the solution describes its own choice.
static AsSolution solve(AsProblem *problem, AsSolveOptions options, bool buffers, AsArena *arena) {
  options.measure = buffers ? count_buffers_too : NULL;
  options.context = problem;
  AsSolution solution = as_solve(problem, &options, arena);
  double cost = cost_of(problem, solution.choice);
  CU_ASSERT_EQUAL(solution.peak_bytes,
                  peak_of(problem, solution.choice, buffers && cost < INFINITY));
  CU_ASSERT_EQUAL(solution.status == AS_SOLVE_FORBIDDEN, cost == INFINITY);
  if (solution.status != AS_SOLVE_FORBIDDEN) {
    CU_ASSERT_EQUAL(solution.cost, cost);
    CU_ASSERT_EQUAL(solution.status == AS_SOLVE_FITS, solution.peak_bytes <= problem->limit_bytes);
  }
  return solution;
}

static void small_problems_match_brute_force(void) {
  int counts[3] = {0};
  for (int seed = 0; seed < 600; seed++) {
    AsArena arena = {0};
    AsProblem problem = small_problem(&arena, seed);
    bool buffers = seed % 3 == 0;
    Optimum optimum = brute_force(&problem, buffers);
    AsSolution solution = solve(&problem, (AsSolveOptions){0}, buffers, &arena);
    counts[solution.status]++;
    if (optimum.cost < INFINITY) {
      CU_ASSERT_EQUAL(solution.status, AS_SOLVE_FITS);
      CU_ASSERT_EQUAL(solution.cost, optimum.cost);
      CU_ASSERT(solution.bound <= optimum.cost);
    } else if (optimum.least_peak < INT64_MAX) {
      CU_ASSERT_EQUAL(solution.status, AS_SOLVE_OVER_LIMIT);
      CU_ASSERT_EQUAL(solution.peak_bytes, optimum.least_peak);
    } else {
      CU_ASSERT_EQUAL(solution.status, AS_SOLVE_FORBIDDEN);
    }
    as_arena_release(&arena);
  }
  CU_ASSERT(counts[AS_SOLVE_FITS] >= 300);
  CU_ASSERT(counts[AS_SOLVE_OVER_LIMIT] >= 30 && counts[AS_SOLVE_FORBIDDEN] >= 30);
}

// A wide gap stops the search before branch and bound, so this is the bound from messages.
static void early_bounds_are_valid(void) {
  int loose = 0;
  for (int seed = 1000; seed < 1400; seed++) {
    AsArena arena = {0};
    AsProblem problem = small_problem(&arena, seed);
    AsSolution solution = solve(&problem, (AsSolveOptions){.gap = 0.3}, false, &arena);
    CU_ASSERT(solution.bound <= brute_force(&problem, false).cost);
    loose += solution.status == AS_SOLVE_FITS && solution.bound < solution.cost;
    as_arena_release(&arena);
  }
  CU_ASSERT(loose >= 50);
}

static void empty_problem_fits(void) {
  AsArena arena = {0};
  AsSolution solution = as_solve(&(AsProblem){0}, &(AsSolveOptions){0}, &arena);
  CU_ASSERT(solution.status == AS_SOLVE_FITS && solution.cost == 0 && solution.bound == 0);
  as_arena_release(&arena);
}

static void smallest_peak_is_a_limit_that_fits(void) {
  for (int seed = 0; seed < 4; seed++) {
    AsArena arena = {0};
    AsProblem problem = ladder_problem(&arena, seed, 30);
    AsSolveOptions options = {.gap = 0.05};
    problem.limit_bytes = 1;
    AsSolution least = solve(&problem, options, true, &arena);
    CU_ASSERT_EQUAL(least.status, AS_SOLVE_OVER_LIMIT);
    problem.limit_bytes = least.peak_bytes / 2;
    CU_ASSERT_EQUAL(solve(&problem, options, true, &arena).peak_bytes, least.peak_bytes);
    problem.limit_bytes = least.peak_bytes;
    CU_ASSERT_EQUAL(solve(&problem, options, true, &arena).status, AS_SOLVE_FITS);
    as_arena_release(&arena);
  }
}

// Halfway between two peaks, no choice that treats all layers alike comes near the bound.
static void blocks_differ_to_meet_a_limit(void) {
  for (int seed = 0; seed < 4; seed++) {
    AsArena arena = {0};
    AsProblem problem = ladder_problem(&arena, seed, 60);
    AsSolveOptions options = {.gap = 0.01};
    AsSolution unlimited = solve(&problem, options, false, &arena);
    problem.limit_bytes = 0;
    AsSolution least = solve(&problem, options, false, &arena);
    problem.limit_bytes = (unlimited.peak_bytes + least.peak_bytes) / 2;
    AsSolution between = solve(&problem, options, false, &arena);
    CU_ASSERT_EQUAL(between.status, AS_SOLVE_FITS);
    CU_ASSERT(between.bound <= between.cost && between.cost <= 1.03 * between.bound);
    as_arena_release(&arena);
  }
}

// Costs this large hide the others in single precision unless the two are never added.
static void huge_costs_leave_the_bound_tight(void) {
  AsArena arena = {0};
  AsProblem problem = ladder_problem(&arena, 3, 30);
  const AsCostTable *table = problem.edges[0].table;
  int64_t *costs = (int64_t *)table->costs;
  for (int row = 1; row < table->row_count; row++)
    costs[row * table->column_count] = AS_FORBIDDEN / 10;
  ((int64_t *)problem.nodes[0].costs)[0] = AS_FORBIDDEN / 10;
  AsSolution solution = solve(&problem, (AsSolveOptions){.gap = 0.01}, false, &arena);
  CU_ASSERT(solution.bound <= solution.cost && solution.cost <= 1.03 * solution.bound);
  as_arena_release(&arena);
}

// With no gap allowed, both searches of the pair get to run.
static void threads_do_not_change_the_result(void) {
  AsArena arena = {0};
  AsProblem problem = ladder_problem(&arena, 7, 30);
  problem.limit_bytes =
      solve(&problem, (AsSolveOptions){.gap = 0.01}, true, &arena).peak_bytes * 4 / 5;
  AsSolution one = solve(&problem, (AsSolveOptions){.thread_count = 1}, true, &arena);
  AsSolution three = solve(&problem, (AsSolveOptions){.thread_count = 3}, true, &arena);
  CU_ASSERT_EQUAL(one.bound, three.bound);
  CU_ASSERT(memcmp(one.choice, three.choice, problem.node_count * sizeof *one.choice) == 0);
  as_arena_release(&arena);
}

// The time limit is never reached: branch and bound ends the search.
static void teams_agree_with_brute_force(void) {
  for (int seed = 2000; seed < 2060; seed++) {
    AsArena arena = {0};
    AsProblem problem = small_problem(&arena, seed);
    AsSolveOptions options = {.time_limit_seconds = 1e6, .thread_count = 3};
    AsSolution solution = solve(&problem, options, true, &arena);
    CU_ASSERT_EQUAL(solution.status == AS_SOLVE_FITS ? solution.cost : INFINITY,
                    brute_force(&problem, true).cost);
    as_arena_release(&arena);
  }
}

SUITE(CASE(small_problems_match_brute_force), CASE(early_bounds_are_valid),
      CASE(empty_problem_fits), CASE(smallest_peak_is_a_limit_that_fits),
      CASE(blocks_differ_to_meet_a_limit), CASE(huge_costs_leave_the_bound_tight),
      CASE(threads_do_not_change_the_result), CASE(teams_agree_with_brute_force))

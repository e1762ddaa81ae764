// The input is a problem in the IOPDDL format. The solver's account of its choice must be true, and
// where all choices can be tried, its bound and its verdict must agree with them.

#include "lib/solver/iopddl.h"
#include "lib/solver/solver.h"
#include "test/fuzz/fuzz.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_TRIED_CHOICES = 512 };

// Sums of doubles depend on their order.
static const double tolerance = 1e-9;

typedef struct {
  double cost; // INFINITY if the choice is forbidden
  int64_t peak_bytes;
} Score;

static double price(int64_t cost) {
  return cost >= AS_FORBIDDEN ? INFINITY : (double)cost;
}

static Score score(const AsProblem *problem, const int32_t *choice) {
  Score total = {0};
  for (int n = 0; n < problem->node_count; n++) {
    FUZZ_CHECK(choice[n] >= 0 && choice[n] < problem->nodes[n].strategy_count);
    total.cost += price(problem->nodes[n].costs[choice[n]]);
  }
  for (int e = 0; e < problem->edge_count; e++) {
    const AsProblemEdge *edge = &problem->edges[e];
    total.cost += price(
        edge->table->costs[choice[edge->from] * edge->table->column_count + choice[edge->to]]);
  }
  for (int time = 0; time < problem->time_count; time++) {
    int64_t bytes = 0;
    for (int u = 0; u < problem->usage_count; u++) {
      const AsProblemUsage *usage = &problem->usages[u];
      bytes += usage->start <= time && time < usage->end ? usage->bytes[choice[usage->node]] : 0;
    }
    total.peak_bytes = AS_MAX(total.peak_bytes, bytes);
  }
  return total;
}

static bool is_small(const AsProblem *problem) {
  double choices = 1;
  for (int n = 0; n < problem->node_count; n++)
    choices *= problem->nodes[n].strategy_count;
  return choices <= MAX_TRIED_CHOICES;
}

// The least cost of a choice that fits, or INFINITY.
static double try_all_choices(const AsProblem *problem, AsArena *arena) {
  int32_t *choice = AS_NEW(arena, int32_t, problem->node_count);
  double least = INFINITY;
  for (;;) {
    Score tried = score(problem, choice);
    if (tried.peak_bytes <= problem->limit_bytes)
      least = fmin(least, tried.cost);
    int n = 0;
    for (; n < problem->node_count && ++choice[n] == problem->nodes[n].strategy_count; n++)
      choice[n] = 0;
    if (n == problem->node_count)
      return least;
  }
}

static void check_solution(const AsProblem *problem, AsArena *arena) {
  AsSolution solution = as_solve(problem, &(AsSolveOptions){.thread_count = 1}, arena);
  Score actual = score(problem, solution.choice);
  FUZZ_CHECK(solution.peak_bytes == actual.peak_bytes);
  bool fits = solution.status == AS_SOLVE_FITS;
  if (fits) {
    FUZZ_CHECK(isfinite(actual.cost) && actual.peak_bytes <= problem->limit_bytes);
    FUZZ_CHECK(fabs(solution.cost - actual.cost) <= tolerance * actual.cost);
    FUZZ_CHECK(solution.bound <= actual.cost * (1 + tolerance));
  }
  if (!is_small(problem))
    return;
  // The solver may also forbid a choice whose costs add up to a forbidden one.
  double least = try_all_choices(problem, arena);
  FUZZ_CHECK(fits || least >= (double)AS_FORBIDDEN * (1 - tolerance));
  FUZZ_CHECK(!fits || solution.bound <= least * (1 + tolerance));
}

void fuzz_run(Fuzz *fuzz) {
  int file = memfd_create("problem", 0);
  FUZZ_CHECK(file >= 0 && write(file, fuzz->data, fuzz->bytes) == (ssize_t)fuzz->bytes);
  const char *path = as_arena_format(&fuzz->arena, "/dev/fd/%d", file);
  AsProblem problem;
  bool accepted = as_iopddl_read(&problem, path, &fuzz->arena, &fuzz->diag);
  close(file);
  if (fuzz_accepted(fuzz, accepted))
    check_solution(&problem, &fuzz->arena);
}

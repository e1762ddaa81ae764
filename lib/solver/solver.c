// The order of the search: presolve, solve with repeated blocks tied, then untie them and go on
// until the gap closes or the time or work runs out.

#include "lib/solver/solver.h"

#include "lib/solver/stages.h"

static void search_alone(AsSearch *search) {
  if (as_search_advance(search, 30, 2) && !as_search_succeeded(search))
    as_search_squeeze(search);
  for (int i = 0; i < 8 && as_search_succeeded(search) && !as_search_is_close(search) &&
                  search->work < 2000000000;
       i++)
    as_search_advance(search, 8, 2);
}

AsSolution as_solve(const AsProblem *problem, const AsSolveOptions *options, AsArena *arena) {
  AsArena scratch = {0};
  AsJob job = {.options = options,
               .start_seconds = as_clock_seconds(),
               .caller = pthread_self(),
               .measuring = PTHREAD_MUTEX_INITIALIZER,
               .untied = AS_NEW(&scratch, int32_t, problem->node_count),
               .expanded = AS_NEW(&scratch, int32_t, problem->node_count)};
  bool allowed = as_presolve(&job.presolved, problem, &scratch);
  if (!allowed)
    job.presolved.problem = as_problem_soften(&job.presolved.problem, &scratch);
  job.net = as_network_build(&job.presolved.problem, NULL, &scratch);
  job.blocks = as_blocks_find(&job.net, &scratch);

  AsSearch search;
  as_search_init(&search, &job, NULL, problem->limit_bytes, 0);
  as_search_start_tied(&search);
  if (options->time_limit_seconds > 0)
    as_search_in_team(&search);
  else
    search_alone(&search);
  if (!as_search_succeeded(&search) || search.best.cost > search.bound * (1 + options->gap))
    as_search_exhaust(&search);

  AsSolution solution = {.status =
                             as_search_succeeded(&search) ? AS_SOLVE_FITS : AS_SOLVE_OVER_LIMIT,
                         .choice = AS_NEW(arena, int32_t, problem->node_count),
                         .cost = search.best.cost,
                         .bound = search.bound,
                         .peak_bytes = search.best.peak_bytes};
  if (!allowed || as_cost_is_barred(solution.cost))
    solution.status = AS_SOLVE_FORBIDDEN;
  as_presolved_expand(&job.presolved, search.best.choice, solution.choice);
  as_arena_release(&search.arena);
  as_arena_release(&scratch);
  return solution;
}

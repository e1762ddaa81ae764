// The order of the search: presolve, solve with repeated blocks tied, then untie them and go on
// until the gap closes or the time or work runs out.

#include "lib/solver/solver.h"

#include "lib/solver/stages.h"

// When nothing fits, the answer is the choice from `as_search_squeeze`, even if the search met a
// smaller peak. Only that choice is sure to be found again if the user raises the limit to its
// peak.
static AsCandidate conclude(AsSearch *search) {
  if (!as_search_succeeded(search))
    as_search_squeeze(search);
  if (!as_search_succeeded(search) ||
      search->best.cost > search->bound * (1 + search->context->options->gap))
    as_search_exhaust(search);
  if (as_search_succeeded(search))
    return search->best;
  AsCandidate squeezed = as_search_offer(search, search->squeezed);
  squeezed.choice = search->squeezed;
  return as_cost_is_barred(squeezed.cost) || as_search_is_late(search) ? search->best : squeezed;
}

AsSolution as_solve(const AsProblem *problem, const AsSolveOptions *options, AsArena *arena) {
  AsArena scratch = {0};
  AsSolveContext context = {.options = options,
                            .start_seconds = as_clock_seconds(),
                            .caller = pthread_self(),
                            .measuring = PTHREAD_MUTEX_INITIALIZER,
                            .untied = AS_NEW(&scratch, int32_t, problem->node_count),
                            .expanded = AS_NEW(&scratch, int32_t, problem->node_count)};
  context.allowed = as_presolve(&context.presolved, problem, &scratch);
  if (!context.allowed)
    context.presolved.problem = as_problem_soften(&context.presolved.problem, &scratch);
  context.net = as_network_build(&context.presolved.problem, NULL, &scratch);
  context.blocks = as_blocks_find(&context.net, &scratch);

  AsSearch search;
  as_search_init(&search, &context, NULL, problem->limit_bytes, 0);
  as_search_start_tied(&search);
  if (options->effort != AS_THOROUGH)
    as_search_roughly(&search);
  else if (options->time_limit_seconds > 0)
    as_search_in_team(&search);
  else
    as_search_in_pair(&search);
  AsCandidate answer = options->effort == AS_THOROUGH ? conclude(&search) : search.best;

  AsSolution solution = {.status = AS_SOLVE_FITS,
                         .choice = AS_NEW(arena, int32_t, problem->node_count),
                         .cost = answer.cost,
                         .bound = search.bound,
                         .peak_bytes = answer.peak_bytes,
                         .work = search.work};
  if (!context.allowed || as_cost_is_barred(answer.cost))
    solution.status = AS_SOLVE_FORBIDDEN;
  else if (answer.peak_bytes > problem->limit_bytes)
    solution.status = AS_SOLVE_OVER_LIMIT;
  as_presolved_expand(&context.presolved, answer.choice, solution.choice);
  as_arena_release(&search.arena);
  as_arena_release(&scratch);
  return solution;
}

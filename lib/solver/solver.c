// The order of the search: presolve, solve with repeated blocks tied, then untie them and go on.

#include "lib/solver/solver.h"

#include "lib/solver/search.h"

#include <math.h>
#include <string.h>

enum { TIED_ROUNDS = 60, SQUEEZE_ROUNDS = 30, WHOLE_ROUNDS = 100 };

typedef struct {
  AsArena arena;
  AsJob job;
  AsReduction reduction;
  AsNetwork net;
  const AsBlocks *blocks;
} Solver;

static void untie(const AsBlocks *blocks, const int32_t *tied, int32_t *choice) {
  for (int n = 0; n < blocks->whole->node_count; n++)
    choice[n] = tied[blocks->classes[n]];
}

static void solve_tied(Solver *solver, AsSearch *whole) {
  const AsBlocks *blocks = solver->blocks;
  AsSearch tied;
  as_search_init(&tied, &solver->job, &blocks->net, blocks, whole->limit_bytes, 1);
  do {
    as_search_price(&tied, 3, tied.round_count % 8 == 7);
  } while (tied.round_count < TIED_ROUNDS && !as_search_is_close(&tied) &&
           !as_search_is_late(&tied));

  as_prices_scale(&tied.prices, &tied.bound_prices, 1);
  as_search_sweep(&tied, 10);
  as_blocks_lift(blocks, &tied.messages, &whole->messages);
  as_prices_scale(&whole->prices, &tied.prices, 1);
  whole->unit_price = tied.unit_price;
  whole->round_count = tied.round_count;
  untie(blocks, tied.relaxed, whole->relaxed);
  untie(blocks, tied.best.choice, whole->trial);
  as_search_offer(whole, whole->trial);
  for (; whole->pool_count < tied.pool_count; whole->pool_count++) {
    untie(blocks, tied.pool[whole->pool_count], whole->pool[whole->pool_count]);
    as_search_blend(whole, whole->best.choice, whole->pool[whole->pool_count]);
  }
  as_arena_release(&tied.arena);
}

// Offers `whole` the choice of least peak. Nothing here reads the problem's limit.
static void squeeze(Solver *solver, AsSearch *whole) {
  const AsBlocks *blocks = solver->blocks;
  AsSearch search;
  as_search_init(&search, &solver->job, blocks ? &blocks->net : &solver->net, blocks, 0, 2);
  do {
    search.limit_bytes = search.round_count ? search.best.peak_bytes / 32 * 31 : 0;
    as_search_price(&search, 2, search.round_count % 8 == 7);
  } while (search.round_count < SQUEEZE_ROUNDS && !as_search_is_late(&search));
  search.limit_bytes = 0;
  as_search_exhaust(&search);
  if (blocks)
    untie(blocks, search.best.choice, whole->trial);
  as_search_offer(whole, blocks ? whole->trial : search.best.choice);
  as_arena_release(&search.arena);
}

static void solve_whole(Solver *solver, AsSearch *search) {
  bool timed = solver->job.options->time_limit_seconds > 0;
  for (int round = 0; timed || round < WHOLE_ROUNDS; round++) {
    as_search_price(search, 2, round % 4 == 3);
    if (round == 30 && !as_search_succeeded(search))
      squeeze(solver, search);
    if (as_search_is_close(search) || as_search_is_late(search))
      break;
    if (round == 30 && (as_search_exhaust(search) || !as_search_succeeded(search)))
      break;
    for (int i = 0; i < 4 && as_search_succeeded(search); i++)
      as_search_improve(search);
    if (!timed && round > 30 && search->work > 2000000000)
      break;
  }
}

AsSolution as_solve(const AsProblem *problem, const AsSolveOptions *options, AsArena *arena) {
  Solver solver = {.job = {.options = options,
                           .reduction = &solver.reduction,
                           .start_seconds = as_clock_seconds(),
                           .caller = pthread_self(),
                           .measuring = PTHREAD_MUTEX_INITIALIZER}};
  solver.job.untied = AS_NEW(&solver.arena, int32_t, problem->node_count);
  solver.job.expanded = AS_NEW(&solver.arena, int32_t, problem->node_count);
  as_presolve(&solver.reduction, problem, &solver.arena);
  solver.net = as_network_build(&solver.reduction.problem, NULL, &solver.arena);
  solver.blocks = as_blocks_find(&solver.net, &solver.arena);

  AsSearch search;
  as_search_init(&search, &solver.job, &solver.net, NULL, problem->limit_bytes, 0);
  if (solver.blocks)
    solve_tied(&solver, &search);
  solve_whole(&solver, &search);
  if (options->gap == 0 && search.bound < search.best.cost)
    as_search_exhaust(&search);

  AsSolution solution = {.status = as_cost_is_barred(search.best.cost) ? AS_SOLVE_FORBIDDEN
                                   : as_search_succeeded(&search)      ? AS_SOLVE_FITS
                                                                       : AS_SOLVE_OVER_LIMIT,
                         .choice = AS_NEW(arena, int32_t, problem->node_count),
                         .cost = search.best.cost,
                         .bound = search.bound,
                         .peak_bytes = search.best.peak_bytes};
  as_reduction_expand(&solver.reduction, search.best.choice, solution.choice);
  as_arena_release(&search.arena);
  as_arena_release(&solver.arena);
  return solution;
}

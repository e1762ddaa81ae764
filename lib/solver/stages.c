// Stages that chain the steps of a search. The tied problem is small, so prices and messages settle
// there cheaply. Its bound holds only for tied choices and is discarded; its messages are a head
// start for the sweeps that bound the whole.

#include "lib/solver/stages.h"

enum { TIED_ROUNDS = 60, SQUEEZE_ROUNDS = 30, PATIENCE_ROUNDS = 30 };

static void untie(const AsBlocks *blocks, const int32_t *tied, int32_t *choice) {
  for (int n = 0; n < blocks->whole->node_count; n++)
    choice[n] = tied[blocks->classes[n]];
}

void as_search_start_tied(AsSearch *search) {
  const AsBlocks *blocks = search->job->blocks;
  if (!blocks)
    return;
  AsSearch tied;
  as_search_init(&tied, search->job, blocks, search->limit_bytes, search->random);
  do {
    as_search_price(&tied, 3, tied.round_count % 8 == 7);
  } while (tied.round_count < TIED_ROUNDS && !as_search_is_close(&tied) &&
           !as_search_is_late(&tied));

  as_prices_scale(&tied.prices, &tied.bound_prices, 1);
  as_search_sweep(&tied, 10);
  as_blocks_lift(blocks, &tied.messages, &search->messages);
  as_prices_scale(&search->prices, &tied.prices, 1);
  search->unit_price = tied.unit_price;
  search->round_count = tied.round_count;
  untie(blocks, tied.relaxed, search->relaxed);
  untie(blocks, tied.best.choice, search->trial);
  as_search_offer(search, search->trial);
  for (; search->pool_count < tied.pool_count; search->pool_count++) {
    untie(blocks, tied.pool[search->pool_count], search->pool[search->pool_count]);
    as_search_blend(search, search->best.choice, search->pool[search->pool_count]);
  }
  as_arena_release(&tied.arena);
}

void as_search_squeeze(AsSearch *search) {
  const AsBlocks *blocks = search->job->blocks;
  AsSearch least;
  as_search_init(&least, search->job, blocks, 0, 0);
  do {
    least.limit_bytes = least.round_count ? least.best.peak_bytes / 32 * 31 : 0;
    as_search_price(&least, 2, least.round_count % 8 == 7);
  } while (least.round_count < SQUEEZE_ROUNDS && !as_search_is_late(&least));
  least.limit_bytes = 0;
  as_search_exhaust(&least);
  if (blocks)
    untie(blocks, least.best.choice, search->trial);
  as_search_offer(search, blocks ? search->trial : least.best.choice);
  as_arena_release(&least.arena);
}

bool as_search_advance(AsSearch *search, int round_count, int sweep_count) {
  for (int round = 0; round < round_count; round++) {
    as_search_price(search, sweep_count, round % 4 == 3);
    if (as_search_is_close(search) || as_search_is_late(search))
      return false;
    for (int i = 0; i < 4; i++)
      as_search_improve(search);
  }
  return true;
}

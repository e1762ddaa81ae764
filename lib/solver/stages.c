// Stages that chain the moves of a search. The tied problem is small, so prices and messages settle
// there cheaply. Its bound holds only for tied choices and is discarded; its messages are a head
// start for the sweeps that bound the whole.

#include "lib/solver/stages.h"

#include <math.h>

enum { TIED_ROUNDS = 60, STALL_ROUNDS = 12, ROUGH_STALL_ROUNDS = 3, SQUEEZE_ROUNDS = 30 };

// Estimates the cost if some blocks took `over`, a cheaper choice that does not fit when all take
// it. Interpolates between that choice and the best one that fits, to where the peak meets the
// limit.
static double foresee_blend(const AsSearch *tied, AsCandidate over) {
  const AsCandidate *best = &tied->best;
  if (!as_search_succeeded(tied))
    return INFINITY;
  if (over.peak_bytes <= tied->limit_bytes || over.cost >= best->cost)
    return best->cost;
  double share =
      (double)(tied->limit_bytes - best->peak_bytes) / (double)(over.peak_bytes - best->peak_bytes);
  return best->cost - share * (best->cost - over.cost);
}

static void settle_prices(AsSearch *tied) {
  double gap = tied->context->options->gap, last_bound = 0;
  int patience = tied->context->options->effort == AS_THOROUGH ? STALL_ROUNDS : ROUGH_STALL_ROUNDS;
  for (int stalled = 0; tied->round_count < TIED_ROUNDS && stalled < patience; stalled++) {
    as_search_sweep(tied, 6);
    double foreseen = foresee_blend(tied, as_search_round(tied, tied->round_count % 8 == 7));
    // Half of the gap is left for what untying loses.
    if (as_search_would_settle(tied, foreseen + fabs(foreseen - tied->bound)) ||
        as_search_is_hopeless(tied) || as_search_is_late(tied))
      return;
    if (!as_search_succeeded(tied) || tied->bound > last_bound * (1 + gap / 16)) {
      last_bound = tied->bound;
      stalled = 0;
    }
  }
}

void as_search_start_tied(AsSearch *search) {
  const AsBlocks *blocks = search->context->blocks;
  int node_count = search->net->node_count;
  if (!blocks)
    return;
  AsSearch tied;
  as_search_init(&tied, search->context, blocks, search->limit_bytes, search->random);
  settle_prices(&tied);
  as_prices_scale(&tied.prices, &tied.bound_prices, 1);
  if (search->context->options->effort != AS_ROUGH) {
    as_search_sweep(&tied, 16);
    as_blocks_lift(blocks, &tied.messages, &search->messages);
  }
  as_prices_scale(&search->prices, &tied.prices, 1);
  search->unit_price = tied.unit_price;
  search->round_count = tied.round_count;
  search->work = tied.work;
  as_blocks_untie(blocks, node_count, tied.relaxed, search->relaxed);
  as_blocks_untie(blocks, node_count, tied.best.choice, search->trial);
  as_search_offer(search, search->trial);
  search->pool_count = tied.pool_count;
  for (int i = 0; i < tied.pool_count; i++) {
    as_blocks_untie(blocks, node_count, tied.pool[i], search->pool[i]);
    as_search_blend(search, search->best.choice, search->pool[i]);
  }
  as_arena_release(&tied.arena);
}

void as_search_roughly(AsSearch *search) {
  if (!search->context->blocks)
    settle_prices(search);
  else if (search->context->options->effort == AS_ROUGH_WITH_BOUND)
    as_search_sweep(search, 2);
}

// Minimises the peak by making memory ever dearer. The limit is kept just under the least peak so
// far, so that the times near the peak get prices. Their total is capped at first, and the cap is
// lifted in later rounds: a plan with no collective may cost a thousandth of the next smaller one.
static void lower_peak(AsSearch *least) {
  double wanted = 0;
  do {
    int64_t last_peak_bytes = least->best.peak_bytes;
    as_search_sweep(least, 4);
    as_search_round(least, false);
    int64_t peak_bytes = least->best.peak_bytes;
    least->limit_bytes = AS_MAX(peak_bytes - peak_bytes / 256 - 1, 0);
    double total = as_prices_total(&least->prices);
    double parity = (AS_MIN(least->best.cost, 1e18) + 1) / ((double)peak_bytes + 1);
    wanted *= peak_bytes < last_peak_bytes - last_peak_bytes / 64 ? 1.4 : 2.5;
    double most = 256 * parity * pow(2.5, AS_MAX(least->round_count - SQUEEZE_ROUNDS / 2, 0));
    wanted = AS_MIN(AS_MAX(wanted, parity / 4), most);
    if (total > 0)
      as_prices_scale(&least->prices, &least->prices, wanted / total);
  } while (least->round_count < SQUEEZE_ROUNDS && !as_search_is_late(least));
  least->limit_bytes = 0;
  as_search_exhaust(least);
}

void as_search_squeeze(AsSearch *search) {
  if (search->squeezed)
    return;
  AsSearch least;
  as_search_init(&least, search->context, search->context->blocks, 0, 0);
  lower_peak(&least);
  search->squeezed = AS_NEW(&search->arena, int32_t, search->net->node_count);
  as_blocks_untie(least.blocks, search->net->node_count, least.best.choice, search->squeezed);
  as_arena_release(&least.arena);
  as_search_blend(search, search->squeezed, search->best.choice);
  as_search_offer(search, search->squeezed);
}

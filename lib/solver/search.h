// One thread's search of one network: its best choice so far, and the moves that improve it.

#pragma once

#include "lib/solver/forest.h"
#include "lib/solver/merge.h"
#include "lib/solver/meter.h"

typedef struct {
  int32_t *choice;
  double cost;
  int64_t peak_bytes;
} AsCandidate;

enum { AS_POOL_SIZE = 6 };

typedef struct {
  AsArena arena;
  AsSolveContext *context;
  const AsNetwork *net;
  const AsBlocks *blocks; // set if `net` is theirs
  int64_t limit_bytes;
  uint64_t random;
  int64_t work; // operations so far, in the units of `sweep_work`
  int round_count;
  bool backward; // the direction of the next sweep

  AsCandidate best;
  double bound, latest_bound;
  AsPrices prices, bound_prices; // the present ones, and those that gave `bound`
  double unit_price;
  int32_t *relaxed;            // the cheapest choice known with memory priced and not limited
  int32_t *pool[AS_POOL_SIZE]; // recent values of `relaxed`
  int pool_count;
  int32_t *squeezed; // the choice of least peak, once it has been looked for

  AsRegion whole, region;
  AsMessages messages, region_messages;
  AsPrices raised_prices;
  AsForest forest;
  AsMerger merger;
  AsPeakTree peaks;
  AsMeter meter;
  int32_t *trial, *blended, *proposal;
} AsSearch;

// Searches the tied network of `blocks`, or the whole one if that is NULL. Starts with the first
// strategy of every node as the best. Release `search->arena` when done.
void as_search_init(AsSearch *search, AsSolveContext *context, const AsBlocks *blocks,
                    int64_t limit_bytes, uint64_t seed);

// Whether the best choice fits and is not forbidden.
bool as_search_succeeded(const AsSearch *search);

// Whether a choice of this cost would be near enough to the bound to stop.
bool as_search_would_settle(const AsSearch *search, double cost);

// Whether the best choice is such a one.
bool as_search_is_close(const AsSearch *search);

// Whether the bound has passed the cost of every allowed choice, which proves that none fits.
bool as_search_is_hopeless(const AsSearch *search);

// Also reports progress when that is due.
bool as_search_is_late(AsSearch *search);

// Orders choices: allowed before forbidden, then by how far over the limit, then by cost.
bool as_candidate_beats(const AsCandidate *a, const AsCandidate *b, int64_t limit_bytes);

// Keeps `choice` if it beats the best.
AsCandidate as_search_offer(AsSearch *search, const int32_t *choice);

// Offers the best mixture found of `base` and `other`, which is left in `search->blended`.
void as_search_blend(AsSearch *search, const int32_t *base, const int32_t *other);

// Passes messages `count` times, in alternate directions, at the present prices, and raises the
// bound.
void as_search_sweep(AsSearch *search, int count);

// Rounds the messages, and moves the prices. With `repair`, also makes the rounded choice fit.
// Returns the rounded choice.
AsCandidate as_search_round(AsSearch *search, bool repair);

// Solves some random regions of the best choice again.
void as_search_improve(AsSearch *search);

// Tries every choice that might beat the best, if there are few enough. Returns true if it did.
bool as_search_exhaust(AsSearch *search);

// Tries the choices that differ from the best within a region of a few nodes.
void as_search_branch(AsSearch *search, const AsRegion *region);

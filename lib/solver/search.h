// One thread's search of one network: its best choice so far, and the steps that improve it.

#pragma once

#include "lib/solver/blocks.h"
#include "lib/solver/forest.h"
#include "lib/solver/merge.h"
#include "lib/solver/presolve.h"
#include "lib/solver/solver.h"

#include <pthread.h>

// What the searches of one call to as_solve have in common.
typedef struct {
  const AsSolveOptions *options;
  AsPresolved presolved;
  AsNetwork net;          // of the presolved problem
  const AsBlocks *blocks; // NULL if too little repeats
  double start_seconds, reported_seconds;
  pthread_t caller;
  pthread_mutex_t measuring; // guards `measure` and the two arrays
  int32_t *untied, *expanded;
} AsJob;

typedef struct {
  int32_t *choice;
  double cost;
  int64_t peak_bytes;
} AsCandidate;

enum { AS_POOL_SIZE = 6 };

typedef struct {
  AsArena arena;
  AsJob *job;
  const AsNetwork *net;
  const AsBlocks *blocks; // set if `net` is theirs
  int64_t limit_bytes;
  uint64_t random;
  int64_t work; // operations so far, in the units of `sweep_work`
  int round_count;

  AsCandidate best;
  double bound;
  AsPrices prices, bound_prices; // the present ones, and those that gave `bound`
  double unit_price;
  int32_t *relaxed;            // the cheapest choice known with memory priced and not limited
  int32_t *pool[AS_POOL_SIZE]; // recent values of `relaxed`
  int pool_count;

  AsRegion whole, region;
  AsMessages messages, region_messages;
  AsPrices raised_prices;
  AsForest forest;
  AsMerger merger;
  AsLedger ledger;
  int64_t *bytes_by_time;
  int32_t *trial, *blended, *proposal;
} AsSearch;

// Searches the tied network of `blocks`, or the whole one if that is NULL. Starts with the first
// strategy of every node as the best. Release `search->arena` when done.
void as_search_init(AsSearch *search, AsJob *job, const AsBlocks *blocks, int64_t limit_bytes,
                    uint64_t seed);

// Whether the best choice fits and is not forbidden.
bool as_search_succeeded(const AsSearch *search);

// Whether the best choice is within the wanted gap of the bound.
bool as_search_is_close(const AsSearch *search);

// Also reports progress when that is due.
bool as_search_is_late(AsSearch *search);

// Leaves the bytes that `choice` really uses in `search->bytes_by_time`, and returns their peak.
int64_t as_search_measure(AsSearch *search, const int32_t *choice);

// Orders choices: allowed before forbidden, then by how far over the limit, then by cost.
bool as_candidate_beats(const AsCandidate *a, const AsCandidate *b, int64_t limit_bytes);

// Keeps `choice` if it beats the best.
AsCandidate as_search_offer(AsSearch *search, const int32_t *choice);

// Offers the best mixture found of `base` and `other`, which is left in `search->blended`.
void as_search_blend(AsSearch *search, const int32_t *base, const int32_t *other);

// Passes messages both ways `count` times at the present prices, and raises the bound.
void as_search_sweep(AsSearch *search, int count);

// Sweeps, rounds, and moves the prices. With `repair`, also makes the rounded choice fit.
void as_search_price(AsSearch *search, int sweep_count, bool repair);

// Solves some random regions of the best choice again.
void as_search_improve(AsSearch *search);

// Tries every choice that might beat the best, if there are few enough. Returns true if it did.
bool as_search_exhaust(AsSearch *search);

// Prices on memory, which stand in for the limit: the multipliers of its Lagrangian relaxation.

#pragma once

#include "lib/solver/network.h"

typedef struct {
  int time;
  double price;  // per byte
  double change; // of the price's logarithm
  double swing;  // a running mean of |excess|
  int trend;     // the sign of the last excess
} AsPricedTime;

typedef struct {
  int time_count;
  int count;
  AsPricedTime *times; // the few with a price
  int *index_by_time;  // into `times`, plus 1; 0 for none
  double *cumulative;  // the sum of the prices before each time
  double bias;         // a factor on what is charged, to try dearer or cheaper memory
} AsPrices;

AsPrices as_prices_create(int time_count, AsArena *arena);

// Sets `prices` to `source` times `factor`. They may be the same.
void as_prices_scale(AsPrices *prices, const AsPrices *source, double factor);

static inline double as_prices_over(const AsPrices *prices, int start, int end) {
  return prices->bias * (prices->cumulative[end] - prices->cumulative[start]);
}

static inline double as_prices_total(const AsPrices *prices) {
  return prices->cumulative[prices->time_count];
}

// Moves each price toward the one at which its time just fits, given the bytes in use under the
// present prices. `unit` is a guess at a small price. No change falls below `least_change`.
void as_prices_adjust(AsPrices *prices, const int64_t *bytes_by_time, int64_t limit_bytes,
                      double unit, double least_change);

// Multiplies by `factor` the prices of the times that are over the limit, and lowers none.
void as_prices_raise(AsPrices *prices, const int64_t *bytes_by_time, int64_t limit_bytes,
                     double unit, double factor);

// Writes the cost of each strategy of `node`, with its memory paid for.
void as_prices_charge(const AsPrices *prices, const AsNetwork *net, int node, float *costs);

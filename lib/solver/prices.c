// Finds prices for memory. Neighbouring times hold nearly the same values, so only the worst time
// of each stretch over the limit gets a price. Prices span many orders of magnitude and so move by
// factors; a price's change grows while its time stays on one side of the limit, and shrinks when
// it crosses.

#include "lib/solver/prices.h"

#include <math.h>
#include <string.h>

// Keeps priced costs far below AS_BARRED when no price makes the problem fit.
#define MAX_CHARGE 1e24

AsPrices as_prices_create(int time_count, AsArena *arena) {
  return (AsPrices){.time_count = time_count,
                    .times = AS_NEW(arena, AsPricedTime, time_count),
                    .index_by_time = AS_NEW(arena, int, time_count),
                    .cumulative = AS_NEW(arena, double, time_count + 1),
                    .bias = 1};
}

static void index_times(AsPrices *prices) {
  memset(prices->index_by_time, 0, prices->time_count * sizeof(int));
  for (int i = 0; i < prices->count; i++)
    prices->index_by_time[prices->times[i].time] = i + 1;
  double sum = 0;
  for (int t = 0; t < prices->time_count; t++) {
    if (prices->index_by_time[t])
      sum += prices->times[prices->index_by_time[t] - 1].price;
    prices->cumulative[t + 1] = sum;
  }
}

void as_prices_scale(AsPrices *prices, const AsPrices *source, double factor) {
  prices->count = source->count;
  for (int i = 0; i < source->count; i++) {
    prices->times[i] = source->times[i];
    prices->times[i].price *= factor;
  }
  index_times(prices);
}

// Prices the worst time of each stretch over the limit, unless one nearly as bad has a price.
static void add_peaks(AsPrices *prices, const int64_t *bytes, int64_t limit, double unit) {
  double price = prices->count ? 0.1 * as_prices_total(prices) / prices->count : unit;
  for (int t = 0; t < prices->time_count; t++) {
    if (bytes[t] <= limit)
      continue;
    int worst = t;
    int64_t priced_excess = 0;
    for (; t < prices->time_count && bytes[t] > limit; t++) {
      if (bytes[t] > bytes[worst])
        worst = t;
      if (prices->index_by_time[t])
        priced_excess = AS_MAX(priced_excess, bytes[t] - limit);
    }
    double excess = (double)(bytes[worst] - limit);
    if ((double)priced_excess < 0.7 * excess)
      prices->times[prices->count++] = (AsPricedTime){worst, price, 0.5, excess, 1};
  }
}

void as_prices_adjust(AsPrices *prices, const int64_t *bytes_by_time, int64_t limit_bytes,
                      double unit, double least_change) {
  double negligible =
      AS_MAX(1e-5 * as_prices_total(prices) / AS_MAX(prices->count, 1), 1e-6 * unit);
  for (int i = 0; i < prices->count; i++) {
    AsPricedTime *p = &prices->times[i];
    double excess = (double)(bytes_by_time[p->time] - limit_bytes);
    int trend = excess > 0 ? 1 : -1;
    p->change *= trend == p->trend ? 1.2 : 0.5;
    p->change = AS_MAX(AS_MIN(p->change, 1), least_change);
    p->trend = trend;
    p->swing = 0.6 * p->swing + 0.4 * fabs(excess);
    double pull = fabs(excess) / (p->swing + 1);
    p->price *= exp(trend * p->change * AS_MAX(AS_MIN(pull, 1.5), 0.3));
    p->price = AS_MIN(p->price, MAX_CHARGE / ((double)bytes_by_time[p->time] + 1));
  }
  add_peaks(prices, bytes_by_time, limit_bytes, unit);
  int kept = 0;
  for (int i = 0; i < prices->count; i++)
    if (prices->times[i].trend > 0 || prices->times[i].price > negligible)
      prices->times[kept++] = prices->times[i];
  prices->count = kept;
  index_times(prices);
}

void as_prices_raise(AsPrices *prices, const int64_t *bytes_by_time, int64_t limit_bytes,
                     double unit, double factor) {
  double least = 0.03 * as_prices_total(prices) / AS_MAX(prices->count, 1);
  for (int i = 0; i < prices->count; i++) {
    AsPricedTime *p = &prices->times[i];
    if (bytes_by_time[p->time] > limit_bytes)
      p->price =
          AS_MIN(AS_MAX(p->price * factor, least), MAX_CHARGE / (double)bytes_by_time[p->time]);
  }
  add_peaks(prices, bytes_by_time, limit_bytes, unit);
  index_times(prices);
}

void as_prices_charge(const AsPrices *prices, const AsNetwork *net, int node, float *costs) {
  const AsProblemNode *n = &net->problem->nodes[node];
  for (int s = 0; s < n->strategy_count; s++)
    costs[s] = (float)as_cost_value(n->costs[s]);
  double price = 0;
  for (int u = net->first_usage[node], end = net->first_usage[node + 1]; u < end; u++) {
    const AsProblemUsage *usage = &net->usages[u];
    price += as_prices_over(prices, usage->start, usage->end);
    if (price == 0 || (u + 1 < end && usage[1].bytes == usage->bytes))
      continue;
    for (int s = 0; s < n->strategy_count; s++)
      costs[s] += (float)(price * (double)usage->bytes[s]);
    price = 0;
  }
}

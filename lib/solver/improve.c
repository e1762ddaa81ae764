// Large-neighbourhood search. A batch of random regions is solved again with the rest fixed, each
// with memory a little dearer or cheaper than its price. Some then offer to save cost and others to
// free memory, and one blend with the best choice picks the trades that are worth making.

#include "lib/solver/search.h"

#include "lib/support/random.h"

#include <math.h>
#include <string.h>

enum {
  REGION_SWEEPS = 8,
  MAX_REGION_NODES = 2000,
  MAX_BRANCHED_NODES = 28,
  SMALL_PROBLEM_NODES = 1000
};

static double uniform(AsSearch *search) {
  return (double)(as_random_next(&search->random) >> 11) * 0x1p-53;
}

// Returns a number from `low` to `high` whose logarithm is uniform.
static int log_uniform(AsSearch *search, int low, int high) {
  return (int)(low * pow((double)AS_MAX(high, low) / low, uniform(search)));
}

static void copy_region(const AsRegion *region, int32_t *to, const int32_t *from) {
  for (int i = 0; i < region->count; i++)
    to[region->nodes[i]] = from[region->nodes[i]];
}

// Starts from the messages of the whole, which have already crossed long distances.
static void pass_messages(AsSearch *search, const AsPrices *prices, int32_t *choice) {
  const AsNetwork *net = search->net;
  const AsRegion *region = &search->region;
  AsMessages *messages = &search->region_messages;
  for (int i = 0; i < region->count; i++) {
    int node = region->nodes[i];
    for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
      const AsNetworkPort *port = &net->ports[p];
      if (region->holds[port->other])
        memcpy(messages->received + port->message, search->messages.received + port->message,
               port->matrix->row_count * sizeof(float));
    }
  }
  as_messages_charge(messages, region, prices, choice);
  bool forward = as_random_below(&search->random, 2);
  for (int i = 0; i < REGION_SWEEPS; i++)
    as_messages_sweep(messages, region, forward ^ (i % 2));
  as_messages_round(messages, region, choice);
}

// `search->proposal` equals `search->trial` before and after.
static void solve_region(AsSearch *search, int seed, int size) {
  const AsNetwork *net = search->net;
  AsRegion *region = &search->region;
  AsPrices prices = search->prices;
  prices.bias = exp((uniform(search) - 0.5) * 4 * uniform(search));
  as_region_clear(region);
  as_region_grow(region, seed, size, &search->random);

  int passes = 3, move = as_random_below(&search->random, 4);
  if (move == 0 && search->pool_count) {
    int donor = as_random_below(&search->random, search->pool_count);
    copy_region(region, search->proposal, search->pool[donor]);
  } else if (move > 1) {
    pass_messages(search, &prices, search->proposal);
    passes += REGION_SWEEPS + 2;
  }
  for (int i = 0; i < 2; i++)
    as_forest_improve(&search->forest, region, &prices, search->proposal, &search->random);
  as_merger_take_profits(&search->merger, region, &prices, search->trial, search->proposal);
  copy_region(region, search->proposal, search->trial);
  search->work += passes * region->count * (net->sweep_work / net->node_count);
}

// In a small problem each node holds a large share of memory, and prices miss the best trades.
static void branch_on_regions(AsSearch *search) {
  AsRegion *region = &search->region;
  int size = log_uniform(search, 6, MAX_BRANCHED_NODES);
  as_region_clear(region);
  for (int i = 0; i < size && region->count < size; i++)
    as_region_grow(region, as_random_below(&search->random, search->net->node_count),
                   log_uniform(search, 1, size - region->count + 1), &search->random);
  as_search_branch(search, region);
}

void as_search_improve(AsSearch *search) {
  int node_count = search->net->node_count;
  if (!node_count)
    return;
  memcpy(search->trial, search->best.choice, node_count * sizeof(int32_t));
  memcpy(search->proposal, search->best.choice, node_count * sizeof(int32_t));
  int budget = log_uniform(search, AS_MAX(node_count / 32, 2), node_count / 2);
  while (budget > 0 && !as_search_is_late(search)) {
    int size = log_uniform(search, 8, AS_MIN(node_count, MAX_REGION_NODES));
    solve_region(search, as_random_below(&search->random, node_count), size);
    budget -= search->region.count;
  }
  as_search_blend(search, search->best.choice, search->trial);
  if (node_count <= SMALL_PROBLEM_NODES)
    branch_on_regions(search);
}

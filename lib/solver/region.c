// Grows regions of a network, breadth first with some randomness in the order.

#include "lib/solver/region.h"

#include "lib/support/random.h"

#include <stdlib.h>

enum { HUB_EDGES = 16 };

AsRegion as_region_create(const AsNetwork *net, AsArena *arena) {
  int count = net->node_count;
  AsRegion region = {net, count, as_arena_copy(arena, net->order, count, sizeof(int)),
                     AS_NEW(arena, int, count), AS_NEW(arena, bool, count)};
  for (int n = 0; n < count; n++) {
    region.sorted[n] = n;
    region.holds[n] = true;
  }
  return region;
}

void as_region_clear(AsRegion *region) {
  for (int i = 0; i < region->count; i++)
    region->holds[region->nodes[i]] = false;
  region->count = 0;
}

static int compare_nodes(const void *a, const void *b) {
  return *(const int *)a - *(const int *)b;
}

static void add_node(AsRegion *region, int node) {
  if (region->holds[node])
    return;
  region->holds[node] = true;
  region->sorted[region->count] = node;
  region->nodes[region->count++] = node;
}

void as_region_grow(AsRegion *region, int seed, int count, uint64_t *random) {
  const AsNetwork *net = region->net;
  int start = region->count, goal = start + count;
  add_node(region, seed);
  // Until it is sorted, the tail of `sorted` is the queue.
  int *queue = region->sorted;
  for (int next = start; next < region->count && region->count < goal; next++) {
    int pick = next + as_random_below(random, region->count - next);
    int node = queue[pick];
    queue[pick] = queue[next];
    queue[next] = node;
    int degree = net->first_port[node + 1] - net->first_port[node];
    if (degree > HUB_EDGES && next + 1 < region->count &&
        as_random_below(random, degree) >= HUB_EDGES / 2)
      continue;
    for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++)
      add_node(region, net->ports[p].other);
  }
  qsort(region->sorted, region->count, sizeof(int), compare_nodes);
}

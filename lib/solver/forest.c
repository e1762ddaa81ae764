// Picks a random set of nodes with no cycle among them, fixes every other node, and solves the set
// exactly by dynamic programming from the leaves up. Model graphs are sparse, so the set holds
// most of the nodes. A node keeps its strategy on a tie.

#include "lib/solver/forest.h"

#include "lib/support/random.h"

#include <math.h>
#include <string.h>

enum { OUTSIDE = -1, UNVISITED = -2 };

AsForest as_forest_create(const AsNetwork *net, AsArena *arena) {
  int count = net->node_count;
  AsForest forest = {.net = net,
                     .tree = AS_NEW(arena, int, count),
                     .parent_port = AS_NEW(arena, int, count),
                     .seen = AS_NEW(arena, int, count),
                     .shuffled = AS_NEW(arena, int, count),
                     .order = AS_NEW(arena, int, count),
                     .costs = AS_NEW(arena, float, net->first_strategy[count]),
                     .in = AS_NEW(arena, float, net->width),
                     .out = AS_NEW(arena, float, net->width),
                     .rows = AS_NEW(arena, int, net->width)};
  for (int n = 0; n < count; n++)
    forest.tree[n] = OUTSIDE;
  return forest;
}

static int find_tree(AsForest *forest, int node) {
  while (forest->tree[node] != node)
    node = forest->tree[node] = forest->tree[forest->tree[node]];
  return node;
}

// Adds `node` unless two of its edges lead to one tree.
static void try_to_add(AsForest *forest, int node) {
  const AsNetwork *net = forest->net;
  int first = net->first_port[node], end = net->first_port[node + 1];
  for (int p = first; p < end; p++) {
    if (forest->tree[net->ports[p].other] == OUTSIDE)
      continue;
    int tree = find_tree(forest, net->ports[p].other);
    if (forest->seen[tree] == node)
      return;
    forest->seen[tree] = node;
  }
  forest->tree[node] = forest->seen[node] = node;
  forest->parent_port[node] = UNVISITED;
  for (int p = first; p < end; p++)
    if (forest->tree[net->ports[p].other] != OUTSIDE)
      forest->tree[find_tree(forest, net->ports[p].other)] = node;
}

// Fills `order` with the forest's nodes, parents first, and returns their count.
static int pick_forest(AsForest *forest, const AsRegion *region, uint64_t *random) {
  const AsNetwork *net = forest->net;
  // Shuffling within a window keeps the accesses local.
  enum { WINDOW = 256 };
  bool reversed = as_random_below(random, 2);
  for (int i = 0; i < region->count; i++) {
    int j = i - as_random_below(random, AS_MIN(i + 1, WINDOW));
    forest->shuffled[i] = forest->shuffled[j];
    forest->shuffled[j] = region->sorted[reversed ? region->count - 1 - i : i];
  }
  for (int i = 0; i < region->count; i++)
    if (as_network_strategies(net, forest->shuffled[i]) > 1)
      try_to_add(forest, forest->shuffled[i]);

  int count = 0;
  for (int i = 0; i < region->count; i++) {
    int root = region->sorted[i];
    if (forest->tree[root] == OUTSIDE || forest->parent_port[root] != UNVISITED)
      continue;
    forest->parent_port[root] = -1;
    forest->order[count++] = root;
    for (int next = count - 1; next < count; next++) {
      int node = forest->order[next];
      for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
        const AsNetworkPort *port = &net->ports[p];
        if (forest->tree[port->other] != OUTSIDE && p != forest->parent_port[node]) {
          forest->parent_port[port->other] = port->twin;
          forest->order[count++] = port->other;
        }
      }
    }
  }
  return count;
}

// Adds the best cost of the subtree behind `port` to each of the `count` strategies in `costs`.
static void add_child(AsForest *forest, const AsNetworkPort *port, int count, float *costs) {
  const AsNetwork *net = forest->net;
  const AsNetworkPort *up = &net->ports[port->twin];
  const float *child = forest->costs + net->first_strategy[port->other];
  float *in = forest->in, least = INFINITY;
  for (int r = 0; r < up->matrix->row_count; r++)
    in[r] = INFINITY;
  for (int s = 0, end = as_network_strategies(net, port->other); s < end; s++)
    in[up->rows[s]] = AS_MIN(in[up->rows[s]], child[s]);
  for (int r = 0; r < up->matrix->row_count; r++)
    least = AS_MIN(least, in[r]);
  float weight = port->weight, per_weight = 1 / weight;
  for (int r = 0; r < up->matrix->row_count; r++)
    in[r] = (in[r] - least) * per_weight;
  as_matrix_min_plus(up->matrix, in, forest->out, forest->rows);
  for (int s = 0; s < count; s++)
    costs[s] += weight * forest->out[port->rows[s]];
}

void as_forest_improve(AsForest *forest, const AsRegion *region, const AsPrices *prices,
                       int32_t *choice, uint64_t *random) {
  const AsNetwork *net = forest->net;
  int size = pick_forest(forest, region, random);
  for (int i = size - 1; i >= 0; i--) {
    int node = forest->order[i], count = as_network_strategies(net, node);
    float *costs = forest->costs + net->first_strategy[node];
    as_prices_charge(prices, net, node, costs);
    for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
      const AsNetworkPort *port = &net->ports[p];
      if (forest->tree[port->other] == OUTSIDE)
        as_network_port_add_costs(net, port, choice[port->other], count, costs);
      else if (p != forest->parent_port[node])
        add_child(forest, port, count, costs);
    }
  }
  for (int i = 0; i < size; i++) {
    int node = forest->order[i], count = as_network_strategies(net, node);
    float *costs = forest->costs + net->first_strategy[node];
    if (forest->parent_port[node] >= 0) {
      const AsNetworkPort *port = &net->ports[forest->parent_port[node]];
      as_network_port_add_costs(net, port, choice[port->other], count, costs);
    }
    int best = choice[node];
    for (int s = 0; s < count; s++)
      if (costs[s] < costs[best])
        best = s;
    choice[node] = best;
    forest->tree[node] = OUTSIDE;
  }
}

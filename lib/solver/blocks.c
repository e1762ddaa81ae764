// Finds repeated blocks by colour refinement. A node's first colour comes from the arrays it points
// to, and each round mixes in the colours of its neighbours. Run to the end, that would tell every
// layer from every other by its distance from the first; after a few rounds only the ends differ.
// Nodes of one colour then become one node, and their edges one edge with a weight.

#include "lib/solver/blocks.h"

#include "lib/support/map.h"
#include "lib/support/random.h"

enum { ROUNDS = 6, LEAST_SHRINKAGE = 3 };

static uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t state = a * 0x2545f4914f6cdd1du + b;
  return as_random_next(&state);
}

// Numbers keys in the order first seen, so that nothing depends on addresses.
static int number_of(AsMap *numbers, AsArena *scratch, const void *key, size_t key_bytes) {
  bool added;
  AsMapEntry *entry = as_map_insert(numbers, scratch, key, key_bytes, &added);
  if (added)
    entry->integer = (int64_t)numbers->count - 1;
  return (int)entry->integer;
}

static uint64_t *colour_nodes(const AsNetwork *net, AsArena *scratch) {
  uint64_t *colours = AS_NEW(scratch, uint64_t, net->node_count);
  uint64_t *next = AS_NEW(scratch, uint64_t, net->node_count);
  for (int n = 0; n < net->node_count; n++) {
    colours[n] = mix((uintptr_t)net->problem->nodes[n].costs, 0);
    for (int u = net->first_usage[n]; u < net->first_usage[n + 1]; u++)
      colours[n] += mix((uintptr_t)net->usages[u].bytes, 1);
  }
  for (int round = 0; round < ROUNDS; round++) {
    for (int n = 0; n < net->node_count; n++) {
      next[n] = mix(colours[n], 2);
      for (int p = net->first_port[n]; p < net->first_port[n + 1]; p++) {
        const AsNetworkPort *port = &net->ports[p];
        next[n] += mix(mix((uintptr_t)port->matrix, (uintptr_t)port->rows), colours[port->other]);
      }
    }
    uint64_t *old = colours;
    colours = next;
    next = old;
  }
  return colours;
}

static void add_cost(int64_t *sum, int64_t cost, int64_t times) {
  if (*sum >= AS_FORBIDDEN || cost >= AS_FORBIDDEN)
    *sum = AS_FORBIDDEN;
  else
    *sum = cost < (AS_FORBIDDEN - *sum) / times ? *sum + cost * times : AS_FORBIDDEN - 1;
}

static int64_t **tie_nodes(AsBlocks *blocks, AsArena *arena, AsArena *scratch) {
  const AsProblem *whole = blocks->whole->problem;
  int count = blocks->problem.node_count;
  int *sizes = AS_NEW(scratch, int, count);
  for (int n = 0; n < whole->node_count; n++)
    sizes[blocks->classes[n]]++;
  AsProblemNode *nodes = AS_NEW(arena, AsProblemNode, count);
  int64_t **costs = AS_NEW(scratch, int64_t *, count);
  for (int n = 0; n < whole->node_count; n++) {
    int c = blocks->classes[n];
    if (costs[c])
      continue;
    costs[c] = AS_NEW(arena, int64_t, whole->nodes[n].strategy_count);
    nodes[c] = (AsProblemNode){whole->nodes[n].strategy_count, costs[c]};
    for (int s = 0; s < nodes[c].strategy_count; s++)
      add_cost(&costs[c][s], whole->nodes[n].costs[s], sizes[c]);
  }
  blocks->problem.nodes = nodes;

  AsProblemUsage *usages = as_arena_copy(arena, whole->usages, whole->usage_count, sizeof *usages);
  for (int u = 0; u < whole->usage_count; u++)
    usages[u].node = blocks->classes[usages[u].node];
  blocks->problem.usages = usages;
  return costs;
}

// Returns the weight of each tied edge.
static int *tie_edges(AsBlocks *blocks, int64_t **costs, AsArena *arena, AsArena *scratch) {
  const AsProblem *whole = blocks->whole->problem;
  AS_LIST(AsProblemEdge) edges = {0};
  int *edge_classes = AS_NEW(arena, int, whole->edge_count);
  int *weights = AS_NEW(scratch, int, whole->edge_count);
  AsMap numbers = {0};
  for (int e = 0; e < whole->edge_count; e++) {
    AsProblemEdge edge = whole->edges[e];
    edge.from = blocks->classes[edge.from];
    edge.to = blocks->classes[edge.to];
    if (edge.from == edge.to) {
      edge_classes[e] = -1;
      for (int s = 0; s < blocks->problem.nodes[edge.from].strategy_count; s++)
        add_cost(&costs[edge.from][s], as_edge_cost(&edge, s, s), 1);
      continue;
    }
    edge_classes[e] = number_of(&numbers, scratch, &edge, sizeof edge);
    if (!weights[edge_classes[e]]++)
      *AS_PUSH(arena, &edges) = edge;
  }
  blocks->problem.edges = edges.items;
  blocks->problem.edge_count = edges.count;
  blocks->edge_classes = edge_classes;
  return weights;
}

const AsBlocks *as_blocks_find(const AsNetwork *whole, AsArena *arena) {
  AsArena scratch = {0};
  const uint64_t *colours = colour_nodes(whole, &scratch);
  int *classes = AS_NEW(arena, int, whole->node_count);
  AsMap numbers = {0};
  for (int n = 0; n < whole->node_count; n++) {
    uint64_t key[] = {colours[n], (uint64_t)as_network_strategies(whole, n)};
    classes[n] = number_of(&numbers, &scratch, key, sizeof key);
  }

  AsBlocks *blocks = NULL;
  if (numbers.count * LEAST_SHRINKAGE < (size_t)whole->node_count) {
    blocks = AS_NEW(arena, AsBlocks, 1);
    *blocks = (AsBlocks){.problem = *whole->problem, .whole = whole, .classes = classes};
    blocks->problem.node_count = (int)numbers.count;
    const int *weights = tie_edges(blocks, tie_nodes(blocks, arena, &scratch), arena, &scratch);
    blocks->net = as_network_build(&blocks->problem, weights, arena);
  }
  as_arena_release(&scratch);
  return blocks;
}

static void lift_port(const AsNetworkPort *source, const AsMessages *tied,
                      const AsNetworkPort *port, AsMessages *whole) {
  float share = 1 / source->weight;
  for (int r = 0; r < port->matrix->row_count; r++) {
    float message = tied->received[source->message + r];
    // What tying forbids may be allowed in the whole.
    whole->received[port->message + r] = as_cost_is_barred(message) ? 0 : share * message;
  }
}

void as_blocks_lift(const AsBlocks *blocks, const AsMessages *tied, AsMessages *whole) {
  const AsNetworkPort *sources = blocks->net.ports, *ports = blocks->whole->ports;
  for (int e = 0; e < blocks->whole->problem->edge_count; e++) {
    if (blocks->edge_classes[e] < 0)
      continue;
    const AsNetworkPort *source = &sources[blocks->net.edge_ports[blocks->edge_classes[e]]];
    const AsNetworkPort *port = &ports[blocks->whole->edge_ports[e]];
    lift_port(source, tied, port, whole);
    lift_port(&sources[source->twin], tied, &ports[port->twin], whole);
  }
}

void as_blocks_untie(const AsBlocks *blocks, int node_count, const int32_t *tied, int32_t *choice) {
  for (int n = 0; n < node_count; n++)
    choice[n] = tied[blocks ? blocks->classes[n] : n];
}

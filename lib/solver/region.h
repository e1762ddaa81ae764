// A set of nodes that a move may change while the rest stay as they are.

#pragma once

#include "lib/solver/network.h"

typedef struct {
  const AsNetwork *net;
  int count;
  int *nodes;  // each next to an earlier one where possible
  int *sorted; // the same, ascending
  bool *holds; // by node
} AsRegion;

// Returns the region of all nodes.
AsRegion as_region_create(const AsNetwork *net, AsArena *arena);

// Empties the region.
void as_region_clear(AsRegion *region);

// Adds up to `count` nodes around `seed`. Growth seldom passes through a node of many edges, which
// would scatter it over the whole graph.
void as_region_grow(AsRegion *region, int seed, int count, uint64_t *random);

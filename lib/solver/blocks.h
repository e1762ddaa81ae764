// Ties a problem's repeated blocks together, into a problem the size of one block.

#pragma once

#include "lib/solver/messages.h"

typedef struct {
  AsProblem problem;
  AsNetwork net;
  const AsNetwork *whole;
  const int *classes;      // by node of the whole: the node here that stands for it
  const int *edge_classes; // likewise; -1 for an edge within one class
} AsBlocks;

// Returns NULL if too little repeats. A choice costs the same, and uses the same memory, here as
// it does in the whole when every node follows its class.
const AsBlocks *as_blocks_find(const AsNetwork *whole, AsArena *arena);

// Gives every edge of the whole its share of its class's messages.
void as_blocks_lift(const AsBlocks *blocks, const AsMessages *tied, AsMessages *whole);

// Gives each of the whole's nodes the strategy of its class. With NULL `blocks`, copies.
void as_blocks_untie(const AsBlocks *blocks, int node_count, const int32_t *tied, int32_t *choice);

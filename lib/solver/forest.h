// Local improvement that changes most of a region at once.

#pragma once

#include "lib/solver/prices.h"
#include "lib/solver/region.h"

typedef struct {
  const AsNetwork *net;
  int *tree;        // by node: a union-find parent, or -1 outside the forest
  int *parent_port; // by node; -1 at a root
  int *seen;        // by node: the last node whose neighbours reached this tree
  int *shuffled, *order;
  float *costs; // by node and strategy: the best cost of its subtree
  float *in, *out;
  int *rows;
} AsForest;

AsForest as_forest_create(const AsNetwork *net, AsArena *arena);

// Gives a random forest within the region its best strategies at these prices.
void as_forest_improve(AsForest *forest, const AsRegion *region, const AsPrices *prices,
                       int32_t *choice, uint64_t *random);

// Tensors with owners lie on different ranks, so their sizes do not add up.

#pragma once

#include "lib/sharding/placement.h"

typedef struct {
  const AsPlacement *placement; // only its owned entries matter
  int64_t bytes;
  bool on_fullest;
} AsHolding;

// Finds the rank that holds the most of these, marks those that it holds, and returns their bytes.
int64_t as_holdings_find_fullest(AsHolding *holdings, int count);

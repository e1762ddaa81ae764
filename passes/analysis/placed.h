// A function that has a placement on every value, with the strategy that each op runs under.

#pragma once

#include "passes/analysis/function.h"

typedef struct {
  AsStrategy strategy;
  int *layouts; // of each tensor, as the op computes with it
  AsPlacement *placements;
  AsWork work;
} AsOpStrategy;

typedef struct {
  AsFunction function;
  const AsOpStrategy **strategies; // by op; NULL for a reshard. A border has only placements.
} AsPlacedFunction;

// Fails if a value has no placement.
bool as_placed_function_read(AsPlacedFunction *placed, AsPass *pass, MlirOperation op);

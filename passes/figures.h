// The time and memory of a per-rank program, computed from its IR.

#pragma once

#include "lib/memory.h"
#include "passes/schedule/launch.h"

typedef struct {
  const char *name;
  int count;
} AsOpCount;

typedef struct {
  AsSignature signature;
  AsListing listing;
  AS_LIST(AsLaunch) collectives;    // in the order that they start
  AS_LIST(AsOpCount) unsharded_ops; // that have no rule
  double compute_seconds, step_seconds;
  double exposed_seconds; // for which compute stands still, waiting for collectives
  AsMemoryUse memory;     // of the fullest rank
} AsFigures;

// Also checks each step of each reshard, and each bucket.
bool as_figures_compute(AsFigures *figures, AsPass *pass, MlirOperation function);

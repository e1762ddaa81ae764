// The time and memory of a per-rank program, computed from its IR.

#pragma once

#include "lib/memory.h"
#include "passes/signature.h"

typedef struct {
  const char *name;
  int count;
} AsOpCount;

typedef struct {
  AsSignature signature;
  AS_LIST(AsStep) collectives;      // in program order
  AS_LIST(AsOpCount) unsharded_ops; // that have no rule
  double compute_seconds, step_seconds;
  AsMemoryUse memory; // of the fullest rank
} AsFigures;

// Also checks each step of each reshard.
bool as_figures_compute(AsFigures *figures, AsPass *pass, MlirOperation function);

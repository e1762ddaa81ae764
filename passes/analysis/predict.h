// What the simulator says of a per-rank function.

#pragma once

#include "lib/cost/simulate.h"
#include "passes/analysis/rank_program.h"

typedef struct {
  const char *name;
  int count;
} AsOpCount;

typedef struct {
  AsRankProgram rank;
  AsSimulation simulation;
  AS_LIST(AsOpCount) unsharded_ops; // that have no rule
} AsPrediction;

bool as_predict(AsPrediction *prediction, AsPass *pass, MlirOperation function, bool with_timeline);

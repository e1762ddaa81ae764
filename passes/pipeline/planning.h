// The pass autoshard-propagate, put together from the search, plan files and explanations.

#pragma once

#include "lib/search/plan.h"
#include "passes/analysis/pass.h"

// Chooses a placement for every value of each function, and makes every reshard an op.
bool as_pass_plan(AsPass *pass);

typedef struct {
  double step_seconds;
  int64_t peak_bytes;
  int64_t batch;    // the largest, or 0 if none can be cut
  int microbatches; // the most that a function without stages is cut into
} AsTrialFigures;

// A quick search, for comparing meshes. The functions of the module count one after another. Unless
// it `insists`, it may miss a plan that only just fits. It leaves the module in no useful state.
bool as_pass_try_plan(AsPass *pass, bool insists, AsTrialFigures *figures);

// The search problem of the main function, for another solver.
bool as_pass_state_problem(AsPass *pass, AsProblem *problem);

// The passes. Each works on every function of a module, and leaves alone one that is past it.

#pragma once

#include "lib/cost/memory.h"
#include "lib/solver/problem.h"
#include "passes/analysis/pass.h"

// Tags the ops and parameters of modules, and clones what is to be recomputed.
bool as_pass_tag(AsPass *pass);
// Chooses a placement for every value, and makes every reshard an op.
bool as_pass_propagate(AsPass *pass);
// Turns placed values into local ones, and reshards into collectives.
bool as_pass_partition(AsPass *pass);
// Checks the per-rank program against the memory limit.
bool as_pass_schedule(AsPass *pass);

// The search problem of the main function, for another solver.
bool as_pass_state_problem(AsPass *pass, AsProblem *problem);

// Reports a peak that is over the limit, with what fills it and what would help.
void as_pass_report_no_fit(AsPass *pass, MlirOperation function, const char *whose,
                           const AsMemoryUse *memory);

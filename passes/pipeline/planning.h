// The pass autoshard-propagate, put together from the search, plan files and explanations.

#pragma once

#include "lib/solver/problem.h"
#include "passes/analysis/pass.h"

// Chooses a placement for every value of each function, and makes every reshard an op.
bool as_pass_plan(AsPass *pass);

// The search problem of the main function, for another solver.
bool as_pass_state_problem(AsPass *pass, AsProblem *problem);

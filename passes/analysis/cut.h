// Where the forward pass of a per-rank program ends and its backward pass begins.

#pragma once

#include "passes/analysis/rank_program.h"

// Sets `backward` on each op of the program. No forward op uses a result of a backward one, and the
// forward ops run first; that changes the order only if the cut is needed. Fails if a result other
// than a gradient depends on a tangent, or if a collective would be in flight between the calls.
bool as_cut_find(AsRankProgram *rank, AsPass *pass);

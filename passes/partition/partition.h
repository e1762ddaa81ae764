// The pass that makes the per-rank program.

#pragma once

#include "passes/analysis/placed.h"

// Turns placed values into local ones, and reshards into collectives. Afterwards `placed` no longer
// matches the IR. Fails if the module names a rank that the mesh lacks.
bool as_function_partition(AsPass *pass, const AsPlacedFunction *placed);

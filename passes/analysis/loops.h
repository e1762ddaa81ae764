// The loops over microbatches, as ops are marked with them. See docs/ir.md.

#pragma once

#include "passes/analysis/pass.h"

enum { AS_MAX_TRIPS = 1 << 20 };

// Checks each loop of the function: its ops stand in a row and agree on the trips, only a
// carried value is read after it, and the ops that lead in and out of it fit its trips.
bool as_function_check_loops(AsPass *pass, MlirOperation function);

// For sizes that vary, microbatches, stages, routed tokens, a loop or a branch.
bool as_module_needs_version_2(MlirOperation module);

// Of an op whose function has been checked. It includes the op's stage.
AsLoop as_op_loop(MlirOperation op);
// An op in a region needs no mark.
void as_op_set_loop(MlirOperation op, AsLoop loop);

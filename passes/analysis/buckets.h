// Reads buckets and waits, as the IR spells them. See docs/ir.md.

#pragma once

#include "passes/analysis/rank_program.h"

// Links the members and the waits of each bucket. Fails unless they can be run. `numbers` has for
// each op a number that its bucket alone has, or AS_NONE.
bool as_buckets_link(AsRankProgram *rank, const int64_t *numbers, AsPass *pass);

// Reports a fault in a scheduled or lowered function, and returns false.
bool as_reject_scheduled(AsPass *pass, MlirOperation op, const char *fault);

// The ops by which data enters and leaves a loop over microbatches.

#pragma once

#include "dialect/autoshard/vocabulary.h"

#define AS_OP_TAKE "autoshard.take"
#define AS_OP_ACCUMULATE "autoshard.accumulate"
#define AS_OP_COLLECT "autoshard.collect"

// On a function that has been cut: the number of its microbatches.
#define AS_ATTR_MICROBATCHES "autoshard.microbatches"
// On a random op in a loop. Ops with the same number draw the same on the same trip of a call.
#define AS_ATTR_DRAW "autoshard.draw"

extern const AsVocabulary as_loop_vocabulary;

// Why the op cannot stand in a loop of so many trips, 0 for no loop; or NULL.
const char *as_loop_find_fault(MlirOperation op, int trips);

// Cuts the batch of a training graph into microbatches. See docs/planning.md.

#pragma once

#include "passes/analysis/function.h"

// The number of rows that can be cut, or 0 if the function is no training graph or cannot be cut.
// Reports nothing.
int64_t as_function_batch_size(AsPass *pass, const AsFunction *function);

// Rewrites the body of an unplanned function as loops over `count` microbatches, after which
// `function` must be read again. A count of 1 changes nothing, and nor does a failure.
bool as_function_cut(AsPass *pass, const AsFunction *function, int count);

// The part of the tuner that chooses how many microbatches to cut a batch into.

#pragma once

#include "lib/search/plan.h"
#include "passes/analysis/function.h"

// The count that did best on a like mesh, which the search starts from. Propagate removes it.
#define AS_SETTING_LIKELY_MICROBATCHES "autoshard.likely_microbatches"

// Plans the function whole, and then cut, if that is needed to fit or is over 2% faster. In that
// case the function is cut and read again, unless this is a trial.
bool as_function_search_microbatches(AsPlan *plan, AsPass *pass, AsFunction *function,
                                     const AsPlanOptions *options);

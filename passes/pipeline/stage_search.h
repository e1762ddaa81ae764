// Chooses the stages, the schedule and the microbatches of a pipeline.

#pragma once

#include "lib/search/plan.h"
#include "passes/analysis/function.h"

// `microbatches` is 0 if the search may choose. Afterwards the function has been cut and read
// again, unless this is a trial or no plan fits.
bool as_function_search_stages(AsPlan *plan, AsPass *pass, AsFunction *function, int microbatches,
                               const AsPlanOptions *options);

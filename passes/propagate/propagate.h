// The parts of the pass that chooses a placement for every value. Its caller gets each function's
// plan from the search or from a file, and may look at it before it is written into the IR.

#pragma once

#include "lib/search/plan.h"
#include "passes/analysis/function.h"

// Turns the settings that name arguments and results into pins and optimizers on each function.
bool as_propagate_begin(AsPass *pass);
// Removes the settings that propagation has used up.
void as_propagate_end(AsPass *pass);

// What the module's settings ask of the search.
AsPlanOptions as_propagate_options(AsPass *pass);

// Whether the function lacks a placement, or the settings ask for another plan.
bool as_function_needs_plan(const AsPass *pass, const AsFunction *function);
// Warns of each name of an op with no rule that is not yet in `warned`, and adds it.
void as_function_warn_of_missing_rules(AsPass *pass, const AsFunction *function, AsMap *warned);
// Fails unless the plan is legal and fits. Errors call it `whose`, as in "the given plan".
bool as_function_check_plan(AsPass *pass, const AsFunction *function, const AsPlan *plan,
                            const char *whose);
// Rewrites the function as the plan has it. Afterwards `function` no longer matches the IR.
void as_function_write_plan(AsPass *pass, const AsFunction *function, const AsPlan *plan);

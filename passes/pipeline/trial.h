// A trial searches a copy of the IR, on some mesh or cut in some way, for its figures alone. Trials
// run two at a time. They take turns at the IR, and search side by side.

#pragma once

#include "lib/search/plan.h"
#include "passes/analysis/function.h"

// Calls `run` with each index below `count`, on this thread and one more. Each gets a host of its
// own, and no result may depend on the order.
void as_trials_run(const AsHost *host, int count,
                   void (*run)(void *context, int index, const AsHost *host), void *context);

// As `as_plan_search`, but lets another trial have the IR meanwhile.
AsPlan as_pass_search(AsPass *pass, const AsGraph *graph, const AsPlanOptions *options);

// Cuts a function and reads it again.
typedef bool AsCut(const void *context, AsPass *pass, AsFunction *function);

// The options with which cuts are compared.
AsPlanOptions as_trial_options(const AsPlanOptions *options, int time_limit_divisor);

// The plan is not legal if the cut fails, and its errors are not heard.
AsPlan as_function_try_cut(const AsHost *host, MlirOperation module, const AsFunction *function,
                           AsCut *cut, const void *context, const AsPlanOptions *options);

// Repeats forward ops in the backward pass, so that their results need not be kept.

#pragma once

#include "passes/analysis/function.h"

// `units` numbers the module that each op is recomputed with, from 1; 0 is none. What such a
// module hands on is kept, as the next one starts from it. Casts of parameters are always
// repeated. Afterwards `function` no longer matches the IR.
void as_function_recompute(AsPass *pass, const AsFunction *function, const int *units);

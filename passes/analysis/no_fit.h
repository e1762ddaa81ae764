// The error for a plan that is over the memory limit.

#pragma once

#include "lib/cost/memory.h"
#include "passes/analysis/pass.h"

// Reports the peak of `whose` plan, with what fills it and what would help.
void as_pass_report_no_fit(AsPass *pass, MlirOperation function, const char *whose,
                           const AsMemoryUse *memory);

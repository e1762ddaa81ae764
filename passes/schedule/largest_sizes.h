// Finds how far the sizes that vary may grow before a scheduled program passes the memory limit.

#pragma once

#include "passes/analysis/pass.h"

// Sets AS_ATTR_LARGEST_SIZES, if any size varies.
void as_function_note_largest_sizes(AsPass *pass, MlirOperation function);

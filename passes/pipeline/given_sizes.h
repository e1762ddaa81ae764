// Settles which sizes of a module vary, and the example to plan them at.

#pragma once

#include "passes/analysis/pass.h"

// Uses up AS_SETTING_SIZES. With `must_fix`, as for a plan of fixed sizes, none varies afterwards.
bool as_module_take_sizes(MlirOperation module, bool must_fix, AsDiag *diag);

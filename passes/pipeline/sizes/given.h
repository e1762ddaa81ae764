// The sizes that the user gives, as `GLOB=8x512`: the shape of the arguments that match.

#pragma once

#include "passes/analysis/signature.h"

// Uses up AS_SETTING_SIZES, and gives each bare `?` a formula. With `must_fix`, or if the setting
// or the microbatches ask for it, no size is left to vary.
bool as_module_take_sizes(MlirOperation module, bool must_fix, AsDiag *diag);

// Changes the example in `sizes` so that the arguments in `signature` get these shapes. Fails if no
// example does that. Errors are placed at `option`.
bool as_signature_solve_sizes(const AsSignature *signature, const char *const *entries, int count,
                              const char *option, AsSizes *sizes, AsDiag *diag);

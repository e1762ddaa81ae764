// Gives formulas to a function whose arguments have bare `?`, as other compilers write them.

#pragma once

#include "dialect/autoshard/inference.h"

// Whether it is a model that is yet to be planned, with such an argument.
bool as_function_is_bare(MlirOperation function);

// `shapes` has the shape to plan each argument at, or one of rank 0. If it `fixes` them, no size is
// left to vary. The names of the sizes start with `prefix`, and they and their conditions are added
// to the module's. A `?` may get a constant for its formula, which `as_module_fix_sizes` removes.
bool as_function_infer_sizes(MlirOperation function, const AsShape *shapes, bool fixes,
                             const char *prefix, AsDiag *diag);

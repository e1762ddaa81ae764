// Takes the formulas out of a module that is yet to be planned.

#pragma once

#include "dialect/autoshard/sizes.h"

// With `all`, each size that varies becomes its example. Otherwise only a `?` whose formula is a
// constant changes.
bool as_module_fix_sizes(MlirOperation module, bool all, AsDiag *diag);
// Makes each `?` bare, as MLIR's own passes want it.
void as_module_erase_formulas(MlirOperation module);

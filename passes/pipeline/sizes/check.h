// MLIR's own passes copy a type's encoding without knowing what it says, and may leave a formula on
// a tensor of other sizes. A plan made on it would give wrong numbers.

#pragma once

#include "dialect/autoshard/ir.h"

// Checks the formulas of each op that such a pass could have made, outside per-rank programs.
bool as_module_check_formulas(MlirOperation module, AsDiag *diag);

// Lowers a module of upstream dialects on tensors to the LLVM dialect, with upstream's passes.

#pragma once

#include "dialect/autoshard/ir.h"

// LLVM's level for a model if the user names none: 0 where it would take longer to optimise the
// model than to run it.
int as_lower_choose_level(MlirOperation module);

// MLIR's own errors go to the context's handler. If `optimize`, matrix products are tiled.
bool as_lower_to_llvm(MlirOperation module, bool optimize, AsDiag *diag);

// Lowers a module of upstream dialects on tensors to the LLVM dialect, with upstream's passes.

#pragma once

#include "dialect/ir.h"

// MLIR's own errors go to the context's handler. If `optimize`, matrix products are tiled.
bool as_lower_to_llvm(MlirOperation module, bool optimize, AsDiag *diag);

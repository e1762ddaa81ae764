// Reads `torch.export` archives.

#pragma once

#include "lib/support/diag.h"

#include <mlir-c/IR.h>

// Builds a module with one function, @main, from the bytes of a .pt2 archive. Weights are not
// read. `path` is named in locations and errors. The context must have `func` loaded and allow
// unregistered dialects. The caller owns the module, which is null after an error.
MlirModule as_aten_import(MlirContext context, const void *archive, size_t bytes, const char *path,
                          AsDiag *diag);

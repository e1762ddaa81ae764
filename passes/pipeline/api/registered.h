// What the passes in MLIR's registry do. It is all that plugin.cpp sees of the compiler.

#pragma once

#include "autoshard/autoshard.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "passes/pipeline/stages.h"

// The C API can emit only errors, so the caller does it.
typedef void (*AsEmit)(MlirLocation location, AutoshardSeverity severity, const char *text);

// Runs one pass with the options in `arguments`. Loads the dialect if the context lacks it.
bool as_registered_run(int stage, const char *arguments, MlirOperation module, AsEmit emit);

#ifdef __cplusplus
}
#endif

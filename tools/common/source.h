// Makes a module of an input: a torch.export archive, or MLIR as text or bytecode.

#pragma once

#include "tools/common/files.h"

#include <mlir-c/Diagnostics.h>

// Whether the name is that of an archive, a checkpoint or a compressed file.
bool source_has_model_extension(const char *path);

// Whether the input is MLIR text, in any encoding.
bool source_is_text(const Input *input);

// Returns the module, which the caller owns, or null. Text must be UTF-8 by now. The messages of
// MLIR's parser go to the context's handler, which must be `source_record` with `diag`.
MlirOperation source_read(const Input *input, MlirContext context, AsDiag *diag);

// Refuses an op that neither MLIR nor a vocabulary knows.
bool source_check_dialects(MlirOperation module, AsDiag *diag);

// An MlirDiagnosticHandler whose user data is an AsDiag.
MlirLogicalResult source_record(MlirDiagnostic diagnostic, void *diag);

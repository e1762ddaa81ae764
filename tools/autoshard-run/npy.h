// NumPy's .npy files. NumPy has no bfloat16, so such a tensor is float32 in a file.

#pragma once

#include "tools/autoshard-run/runtime/part.h"

// Reads `part` of a file into `packed`. The file must hold a tensor of the shape that the part is
// within; `subject` names that tensor in errors.
bool as_npy_read(const char *path, const AsPart *part, char *packed, const char *subject,
                 AsDiag *diag);
void as_npy_write(FILE *stream, const AsShape *shape, const char *data);
bool as_npy_read_shape(const char *path, AsShape *shape, AsDiag *diag);

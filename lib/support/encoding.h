// Text files as editors and shells save them.

#pragma once

#include "lib/support/diag.h"

// Makes `*data` UTF-8 with no byte-order mark, if it has one or is UTF-16 or UTF-32; other bytes
// are left alone. A converted text is terminated, and lives in `arena`. Errors name `place`.
bool as_encoding_normalize(const char **data, size_t *bytes, const char *place, AsArena *arena,
                           AsDiag *diag);

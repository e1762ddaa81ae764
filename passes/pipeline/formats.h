// The texts that can be written from a per-rank program, by name.

#pragma once

#include "passes/analysis/pass.h"

// The name of a format, as "json"; NULL past the last.
const char *as_format_name(int index);

// Whether writing a module in this format lowers it first, in place.
bool as_format_lowers(const char *name);

// Appends the module in a format to `text`, unless `name` is NULL. Fails with AS_BAD_USAGE if no
// format has the name. Also appends the summary to `summary`, unless that is NULL or the module has
// none.
bool as_format_write(const char *name, MlirOperation module, const AsHost *host, AsText *text,
                     AsText *summary);

// The texts that can be written from a per-rank program, by name.

#pragma once

#include "passes/analysis/pass.h"

// The name of a form, as "json"; NULL past the last.
const char *as_form_name(int index);

// Appends the module in a form to `text`, unless `name` is NULL. Fails with AS_BAD_USAGE if no form
// has the name. Also appends the summary to `summary`, unless that is NULL or the module has none.
bool as_form_write(const char *name, MlirOperation module, const AsHost *host, AsText *text,
                   AsText *summary);

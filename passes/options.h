// Options by name, as the command line, the C API and the plugin take them. Each becomes a setting
// of the module.

#pragma once

#include "lib/support/diag.h"

#include <mlir-c/IR.h>

// Zeroed, it has no options.
typedef struct {
  AsArena arena;
  AS_LIST(struct AsOptionValue) values; // in the order given
} AsOptions;

// The name of an option, as "memory-limit"; NULL past the last.
const char *as_option_name(int index);

// Checks the value, and reads the file if it names one. Fails with AS_BAD_USAGE for an unknown name
// or a malformed value, and with AS_BAD_INPUT for a bad file.
bool as_options_set(AsOptions *options, const char *name, const char *value, AsDiag *diag);
// Writes the settings on the module, over any that it has. Messages name `place`.
bool as_options_apply(const AsOptions *options, MlirOperation module, const char *place,
                      AsDiag *diag);
void as_options_release(AsOptions *options);

// Runs the whole compiler on a fuzz input, for the readers whose faults show only later.

#pragma once

#include "test/fuzz/fuzz.h"

#include <mlir-c/IR.h>

// A context with the dialect. It serves many inputs, as making one takes longer than most do.
MlirContext fuzz_context(void);

// Sets a small mesh, and usually a random plan. Both follow from the input's length.
void fuzz_choose_settings(Fuzz *fuzz, MlirOperation module);
// A user's file, as the value of a setting.
MlirAttribute fuzz_document(const char *text, size_t bytes);

// Runs every pass, and returns whether they accept the module.
bool fuzz_compile(Fuzz *fuzz, MlirOperation module);
// Writes a compiled module in a form such as "json". Returns NULL if that is refused.
const char *fuzz_write(Fuzz *fuzz, MlirOperation module, const char *form);
// Checks that a compiled module's figures add up, and that each form of it is well formed.
void fuzz_check_formats(Fuzz *fuzz, MlirOperation module);

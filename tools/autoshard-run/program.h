// A function compiled to native code for one rank.

#pragma once

#include "tools/autoshard-run/entry.h"

#include <mlir-c/ExecutionEngine.h>

typedef struct {
  AsPass *pass;
  AsEntryPoint entry;
  MlirExecutionEngine engine;
  void (*function)(void **arguments);
  char **results; // for the caller to allocate; packed, once it has run
} AsNativeProgram;

// The caller sets `pass` and the given fields of `entry`. The function's module is lowered in
// place. Whether or not it succeeds, call `as_native_program_release`.
bool as_native_program_compile(AsNativeProgram *program, MlirOperation function, int opt_level);
// The arguments are packed, and stay as they are. By now the shapes in `entry` must be this run's.
void as_native_program_run(AsNativeProgram *program, char *const *arguments);
void as_native_program_release(AsNativeProgram *program);

// Writes the module in the format that the command line asks for.

#pragma once

#include "tools/common/driver.h"

typedef struct {
  const char *path, *format;
  bool locations, generic, local_scope; // how MLIR is printed
  bool summary;                         // follows on standard error
  FILE *held; // if not NULL, the output goes here, and the caller writes it to `path` later
} Output;

// Lets the path's extension choose the format, if that is NULL. Refuses an unknown format, and a
// path that is an input or cannot be written, before any work is done.
bool output_prepare(Output *output, Driver *driver);
// Whether the format needs the option "keep-plan".
bool output_needs_kept_plan(const Output *output);
// Whether the format is written from the module as it is read.
bool output_precedes_passes(const Output *output);
bool output_emit(const Output *output, Driver *driver);
// Writes the text to the path.
bool output_emit_text(const Output *output, const char *text, size_t bytes, AsDiag *diag);

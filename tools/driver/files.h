// The tool's input and output files.

#pragma once

#include "lib/support/text.h"

typedef struct {
  const char *name; // for messages
  const char *data;
  size_t bytes;
  bool mapped;
  AsText text; // holds what cannot be mapped
} Input;

// Reads a file, or standard input for "-". A regular file is mapped, so its weights are not read.
bool input_open(Input *input, const char *path, AsDiag *diag);
void input_close(Input *input);

// Calls `write` and, if every byte arrived, puts the result at `path` in one step. Until then, an
// existing file is untouched. NULL and "-" mean standard output.
bool output_write(const char *path, void (*write)(FILE *stream, void *context), void *context,
                  AsDiag *diag);

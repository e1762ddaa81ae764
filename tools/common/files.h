// The tools' input and output files.

#pragma once

#include "lib/support/text.h"

typedef struct {
  const char *name; // for messages
  const char *data;
  size_t bytes;
  void *mapping; // of a regular file
  size_t mapped_bytes;
  AsText text; // holds what cannot be mapped
} Input;

// Reads a file, or standard input for "-". A regular file is mapped, so its weights are not read.
// Whether or not it succeeds, call `input_close`.
bool input_open(Input *input, const char *path, AsDiag *diag);
void input_close(Input *input);
// Whether opening `name` again would give `data`.
bool input_is_whole_file(const Input *input);

typedef void (*Writer)(FILE *stream, void *context);

// Whether the path is "-", or another name of standard output.
bool file_is_stdout(const char *path);
// Fails if writing `output` would change the file `input`, under whatever names. "-" is standard
// output for the one, and standard input for the other.
bool file_check_distinct(const char *output, const char *input, AsDiag *diag);
// Fails early for most paths on which `file_write` would fail.
bool file_check_writable(const char *path, AsDiag *diag);
// Calls `writer` and, if every byte arrived, puts the result at `path` in one step. Until then, an
// existing file is untouched.
bool file_write(const char *path, Writer writer, void *context, AsDiag *diag);

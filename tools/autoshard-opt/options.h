// The command line of autoshard-opt.

#pragma once

#include "lib/support/diag.h"

#include <mlir-c/IR.h>

typedef enum { EMIT_MLIR, EMIT_PYTHON, EMIT_JSON, EMIT_PROBLEM } Emit;
typedef AS_LIST(const char *) Strings;

typedef struct {
  const char *input, *output;
  const char *mesh, *cluster;
  int64_t limit_bytes, bucket_bytes, seed, rank; // negative if not given
  double time_limit_seconds;
  Strings tags, pins, optimizers;
  Strings pipelines; // pass names and textual pipelines, in order
  Emit emit;
  bool print_locations, print_after_all, timing;
  bool help, version;
} Options;

extern const char usage[];

bool options_parse(Options *options, int argc, char **argv, AsDiag *diag);
// Writes the settings on the module, over any that it has.
bool options_apply(const Options *options, MlirOperation module, AsDiag *diag);

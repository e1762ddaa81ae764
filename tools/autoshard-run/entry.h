// Turns a function into the entry point of native code, for one rank. Its arguments become buffers,
// its hops calls to the runtime library, and its results calls to the host.

#pragma once

#include "passes/lower/calls.h"

#define AS_ENTRY_NAME "autoshard_entry"

typedef struct {
  // Given.
  int rank;
  int counts[2];      // by AsSide; the sizes that vary count as the last arguments
  AsShape *shapes[2]; // local; a scalar is 0-D
  bool varies;        // a `?` of an argument may have another size in each run
  // Found.
  int collective_count;
  // The names under which the host takes a result, as (i64 host, i64 number, memref<*> result).
  AS_LIST(const char *) host_functions;
} AsEntryPoint;

// The entry point takes a memref for each argument, and then the i64 to pass to the host. Every
// other function becomes private.
bool as_entry_make(AsEntryPoint *entry, AsPass *pass, MlirOperation function);

// Turns a function into the entry point of native code, for one rank. Its arguments become buffers,
// sizes that depend on the rank become constants, and hops and results become calls to the host.

#pragma once

#include "passes/analysis/pass.h"
#include "tools/autoshard-run/collective.h"

#define AS_ENTRY_NAME "autoshard_entry"

// A function of the host. For a hop it takes (i64 host, i64 number, memref<*> operand,
// memref<*> result). For a result it takes the first three.
typedef struct {
  const char *name;
  bool takes_result;
} AsHostFunction;

typedef struct {
  // Given.
  int rank;
  int counts[2];      // by AsSide
  AsShape *shapes[2]; // local; a scalar is 0-D
  // Found.
  AS_LIST(AsExchange) exchanges;
  AS_LIST(const char *) places; // of the exchanges in the source
  AS_LIST(AsHostFunction) host_functions;
} AsEntryPoint;

// The entry point takes a memref for each argument, and then the i64 to pass to the host. Every
// other function becomes private. Only `machine`, `diag` and `arena` of the pass are used.
bool as_entry_make(AsEntryPoint *entry, AsPass *pass, MlirOperation function);

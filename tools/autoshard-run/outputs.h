// Writes results as .npy files: all of them, or none.

#pragma once

#include "lib/sharding/shape.h"
#include "lib/support/diag.h"

typedef struct {
  const char *path;
  AsShape shape;
  const char *data;
} AsOutputFile;

bool as_outputs_write(const AsOutputFile *files, int count, AsDiag *diag);

// Compares a rank's results with those of the unsharded function.

#pragma once

#include "dialect/autoshard/ir.h"
#include "tools/autoshard-run/runtime/part.h"

typedef struct {
  const char *data; // whole
  double largest;   // finite magnitude
  double tolerance; // 0 for integers
  int64_t nan_count;
} AsExpected;

// The share of a result's largest magnitude that rounding may account for. It follows the least
// precise type that the module computes in.
double as_compare_precision(MlirOperation module);
AsExpected as_compare_expect(const AsShape *shape, const char *data, double precision);

// Describes how `packed` differs from that part of the expected tensor, or returns NULL if it does
// not. Raises `*error` to the largest difference, as a share of the largest magnitude.
const char *as_compare_part(const AsExpected *expected, const AsPart *part, const char *packed,
                            double *error, AsArena *arena);

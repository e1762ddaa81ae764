// Reads the scalar code in the body of a structured op.

#pragma once

#include "dialect/autoshard/dialect.h"

// Whether every op in the body is known to do nothing but compute, check or read a tensor.
bool as_body_is_pure(MlirBlock body);
// The arithmetic ops in one run of the body.
int as_body_flops(MlirBlock body);

// How a body with one result folds a term into the value so far, which is its last argument.
typedef struct {
  AsReduction reduction;
  MlirValue term;
  bool skips_nan; // as maxnumf does, and no collective
} AsCombiner;

// Fails unless it is one op that ranks could also combine their results with.
bool as_body_combiner(MlirBlock body, AsCombiner *combiner);

// Whether `value` is linear in the arguments that are marked, taken together.
bool as_body_is_linear(MlirBlock body, MlirValue value, const bool *marked);

typedef enum { AS_NOT_LINEAR, AS_LINEAR_TOGETHER, AS_LINEAR_IN_EACH } AsLinearity;

// Of an arithmetic op in its operands. An op that is linear in each has two.
AsLinearity as_linalg_linearity(MlirOperation op);
// Whether it is a constant that is not finite. Such a multiple of a share of a sum is no share.
bool as_linalg_is_infinite(MlirValue value);

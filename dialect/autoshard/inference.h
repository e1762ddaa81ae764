// Finds a formula for each bare `?` of a function, and for the integers that such sizes come from.
// The pipeline visits the ops in order, and each op's vocabulary says what follows from it. A NULL
// formula is one that is not known, and every function here takes one.

#pragma once

#include "dialect/autoshard/sizes.h"
#include "lib/sharding/equations.h"

typedef struct {
  AsArena *arena;
  AsEquations equations;
  AsMap known; // by value: a formula for each dimension, or one for an integer
  AS_LIST(const AsFormula *) conditions;
  // Of the op that is being visited.
  bool unsolved;                 // it needs two sizes equal whose formulas stay unlike
  const AsFormula *different[2]; // if not NULL, two of those that differ even in the example
  const char *refusal;           // why it cannot run, or NULL
  bool is_needless;              // it has no result, and the conditions say all that it does
} AsInference;

// Whether it is a tensor type with a `?`, and could take formulas but has none.
bool as_type_is_bare(MlirType type);

// A dimension of a tensor.
const AsFormula *as_inferred_size(const AsInference *in, MlirValue tensor, int dim);
// The product of its dimensions from `first` to before `end`.
const AsFormula *as_inferred_elements(const AsInference *in, MlirValue tensor, int first, int end);
const AsFormula *as_inferred_integer(const AsInference *in, MlirValue scalar);
// Whether the value is a bare tensor, and all its sizes are known.
bool as_inferred_in_full(const AsInference *in, MlirValue value);

// These say what a value is. A dimension that has a size already must equal the new one.
void as_infer_size(AsInference *in, MlirValue tensor, int dim, const AsFormula *size);
void as_infer_like(AsInference *in, MlirValue tensor, MlirValue other);
void as_infer_integer(AsInference *in, MlirValue scalar, const AsFormula *formula);
// These tell the one dimension that may not be known yet.
void as_infer_elements(AsInference *in, MlirValue tensor, int first, int end,
                       const AsFormula *count);
void as_infer_reshape(AsInference *in, MlirValue tensor, MlirValue other);
// Says that the op needs two sizes equal. Returns one that is known.
const AsFormula *as_infer_equal(AsInference *in, const AsFormula *a, const AsFormula *b);
// Limits the program to the sizes at which `condition` holds, unless the example is not among them.
bool as_infer_assume(AsInference *in, const AsFormula *condition);

// As `as_formula_combine`, but it also decides a comparison that has one outcome at all sizes.
const AsFormula *as_infer_combine(AsInference *in, AsOperation operation, const AsFormula *a,
                                  const AsFormula *b);
const AsFormula *as_infer_constant(AsInference *in, int64_t value);

// What the files of the linalg vocabulary share.

#pragma once

#include "dialect/autoshard/inference.h"
#include "dialect/autoshard/local.h"

typedef struct {
  const char *name;
  // Adds to a rule that holds only shapes. If it fails, the op has no rule.
  bool (*describe)(MlirOperation op, AsRule *rule);
  void (*localize)(AsLocal *local); // NULL for a copy of the op on local types
} AsLinalgRow;

// Each ends in a zeroed row.
extern const AsLinalgRow as_linalg_constructor_rows[], as_linalg_shape_rows[];
// For any op with indexing maps.
extern const AsLinalgRow as_linalg_structured_row;

// Whether the op is of a dialect that only computes with numbers, as arith does.
bool as_linalg_is_arithmetic(MlirOperation op);

// The number that a scalar, or each element of a tensor, is known to be. Fails if there is none.
bool as_linalg_constant(MlirValue value, double *number);

MlirValue as_linalg_index(AsBuilder *builder, AsExtent extent);
// Makes a tensor.empty with the type and the sizes of `like`.
MlirValue as_linalg_empty(AsBuilder *builder, MlirValue like);

// The vocabulary's callbacks for sizes that vary.
bool as_linalg_infer_sizes(MlirOperation op, AsInference *in);
void as_linalg_fix_sizes(MlirOperation op, const AsSizes *fixed);
// The result of an arithmetic op on scalars, or NULL.
const AsFormula *as_linalg_integer_formula(AsInference *in, MlirOperation op);

// Whether a structured op writes all of a result, and never reads its initial value.
bool as_linalg_overwrites(MlirOperation op, int result);

// Inlines calls, and marks the functions that are still called.
bool as_linalg_inline_calls(MlirOperation module, AsDiag *diag);
// Gives each op initial values of its own.
void as_linalg_separate_initial_values(MlirOperation function);
// Makes each tensor.dim of a size that varies read the first value that has that size.
void as_linalg_read_sizes_early(MlirOperation function);

// MLIR cannot lower a tensor.expand_shape that makes two dynamic dimensions of one.
bool as_linalg_is_hard_to_lower(MlirOperation op);
// Replaces a tensor.expand_shape by a tensor.reshape, and returns that.
MlirOperation as_linalg_expand_by_reshape(MlirOperation op, AsArena *arena);

// What the files of the linalg vocabulary share.

#pragma once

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
// Makes a tensor.empty of a type with static shape.
MlirValue as_linalg_empty(AsBuilder *builder, MlirType type);

// Whether a structured op writes all of a result, and never reads its initial value.
bool as_linalg_overwrites(MlirOperation op, int result);

// Inlines calls, and marks the functions that are still called.
bool as_linalg_inline_calls(MlirOperation module, AsDiag *diag);
// Gives each op initial values of its own.
void as_linalg_separate_initial_values(MlirOperation function);

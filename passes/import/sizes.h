// Reads the sizes that vary in an export with `dynamic_shapes`, as formulas.

#pragma once

#include "passes/import/program.h"

// The formula of an `as_expr` value whose example is `example`. NULL if it is constant, or if it
// cannot be followed, which fixes the program's sizes.
const AsFormula *as_pt2_read_formula(AsPt2Program *p, const AsJson *expression, int64_t example);

// Notes the condition that an assert on sizes checks.
void as_pt2_read_condition(AsPt2Program *p, const AsJson *expression);

// Has the program keep the sizes of its example. `why` continues "since".
void as_pt2_fix_sizes(AsPt2Program *p, const char *why);

// The formula of a dimension, whether or not it varies.
const AsFormula *as_pt2_dim_formula(AsPt2Program *p, const AsPt2Tensor *tensor, int dim);

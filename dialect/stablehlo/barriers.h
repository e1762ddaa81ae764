// XLA merges equal ops, which would undo whatever a plan does twice to save memory.

#pragma once

#include "dialect/stablehlo/op.h"

// A value that XLA cannot tell to be `value`.
MlirValue as_hlo_hide(AsBuilder *builder, MlirValue value);
// Joins the barriers of a block that were one before planning.
void as_hlo_join_barriers(MlirBlock block, AsArena *arena);

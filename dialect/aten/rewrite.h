// For the rewrites that come before the search.

#pragma once

#include "dialect/aten/microbatch/microbatch.h"

// Adds an op before `source`, in its module, its pass and its tags.
MlirOperation as_aten_add_beside(MlirOperation source, const char *name, int operand_count,
                                 const MlirValue *operands, int result_count, const MlirType *types,
                                 AsArena *arena);

// Removes the ops of the function's body that have a rule and no user.
void as_aten_remove_unused(MlirOperation function, AsArena *arena);

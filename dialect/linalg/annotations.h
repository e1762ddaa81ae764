// Upstream's shard dialect: its grid is the mesh, and its annotations are pins.

#pragma once

#include "dialect/autoshard/sizes.h"

// The module's first grid as a mesh, with the axes grid0, grid1 and so on. NULL if it has none, or
// a size is dynamic.
const char *as_module_find_grid(MlirOperation module, AsArena *arena);

// Replaces each `shard.shard` by a pin. `mesh` is the text of the module's.
bool as_module_pin_annotations(MlirOperation module, const char *mesh, AsSizes *sizes,
                               AsDiag *diag);

// Says in the passes' own attributes what a program from JAX says of its model.

#pragma once

#include "dialect/stablehlo/op.h"

bool as_hlo_prepare(MlirOperation module, AsDiag *diag);

// The parts of a path in a tree of arrays, joined by dots: "params.layers.0.wq".
typedef struct {
  const char **paths[2]; // by AsSide; NULL where there is none
} AsHloNames;

// Names arguments and results after their paths, and gives ops their modules and their pass.
// Returns the first op at the top of the function that is or holds one of a backward pass, or null.
MlirOperation as_hlo_name(MlirOperation function, AsHloNames *names, AsArena *arena);
// Finds the arguments whose new values are returned, and the ones that those overwrite.
void as_hlo_pair_state(MlirOperation function, const AsHloNames *names, MlirOperation backward,
                       AsArena *arena);
// Turns Shardy's annotations into pins.
bool as_hlo_pin(MlirOperation module, MlirOperation function, AsArena *arena, AsDiag *diag);

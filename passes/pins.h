// Applies the settings that choose arguments and results by name: pins and optimizers.

#pragma once

#include "passes/settings.h"

// Writes them on the module's functions, as placements and optimizer attributes. A glob that
// matches nothing is an error. On failure the IR is unchanged.
bool as_pass_apply_pins(AsPass *pass);

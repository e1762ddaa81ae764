// Applies the settings that choose arguments and results by name: pins, optimizers and whole
// inputs.

#pragma once

#include "passes/analysis/signature.h"

// Writes them on the module's functions, as attributes. A glob that
// matches nothing is an error. On failure the IR is unchanged.
bool as_pass_apply_pins(AsPass *pass);

// Whether a pin of the module's setting, and not just the IR, names the slot.
bool as_pass_is_placed(AsPass *pass, const AsSlot *slot);

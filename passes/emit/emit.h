// Writes the per-rank program of a module's main function in other forms.

#pragma once

#include "passes/settings.h"

// The plan and its predicted time and memory.
bool as_emit_json(AsPass *pass, AsText *text);
// A file for torchrun that needs nothing but PyTorch.
bool as_emit_python(AsPass *pass, AsText *text);

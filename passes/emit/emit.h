// Writes the per-rank program of a module's main function in other forms.

#pragma once

#include "passes/analysis/pass.h"

// A file for torchrun that needs nothing but PyTorch. The function must be lowered.
bool as_emit_python(AsPass *pass, AsText *text);

#pragma once

#include "passes/analysis/pass.h"

// Appends the main function's per-rank program as a module of StableHLO. See docs/jax.md.
bool as_emit_stablehlo(AsPass *pass, AsText *text);

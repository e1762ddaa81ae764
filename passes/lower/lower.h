// The pass that turns collectives into the launches and the copies that really run.

#pragma once

#include "passes/analysis/pass.h"

// Expects per-rank functions, scheduled or not. Their order is then fixed.
bool as_pass_lower(AsPass *pass);

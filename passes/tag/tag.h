// The first pass.

#pragma once

#include "passes/analysis/pass.h"

// Tags the ops and parameters of modules, and clones what is to be recomputed.
bool as_pass_tag(AsPass *pass);

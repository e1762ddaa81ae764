// The pass that overlaps communication with compute.

#pragma once

#include "passes/analysis/pass.h"

// Buckets the collectives of each per-rank function, and moves them. Fails if one is over the
// limit.
bool as_pass_schedule(AsPass *pass);

// Decides which collectives share a launch, and how early each starts and how late it ends.

#pragma once

#include "passes/schedule/order.h"

// A `bucket_bytes` of AS_NONE asks for the default.
void as_overlap_arrange(AsOrder *order, int64_t bucket_bytes, AsPass *pass);

// Fills the time in which the stream waits for activations with work that can be put off.

#pragma once

#include "lib/schedule/order.h"

// Reorders the order's `tasks`. A launch that can wait starts before an urgent one on its lane only
// if `patience` of it would be over by then, or less of it the more there are that wait.
// `profile` is the order's memory at each point.
AsIndices as_order_fill(const AsOrder *order, AsIndices tasks, const int64_t *profile,
                        double patience, AsArena *arena);

// The peak, if the order's tasks ran in another sequence.
int64_t as_order_peak_of(const AsOrder *order, AsIndices tasks);

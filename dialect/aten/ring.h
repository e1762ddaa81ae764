// The local form of attention whose keys and values go round a ring of ranks.

#pragma once

#include "dialect/aten/op.h"

// Appends all but the last step, which gives the op's results, and makes that the call. The op's
// first operands are (query, key, value), or going backward (grad_out, query, key, value) and then
// somewhere `out` and `logsumexp`, as its only other operands that are not complete.
void as_aten_call_ring(AsAtenCall *call, bool backward, bool causal);

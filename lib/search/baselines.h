// Plain data parallel and FSDP over all ranks. Private to lib/search.

#pragma once

#include "lib/search/judge.h"

// The baselines, and last FSDP that keeps its gathered weights for the backward pass.
enum { AS_USUAL_COUNT = AS_BASELINE_COUNT + 1 };

// Gives the usual plans too, if they are choices of `space`: that is, unless it has pins or tags.
void as_space_judge_baselines(AsSpace *space, const AsOverlapOptions *options,
                              AsBaseline baselines[AS_BASELINE_COUNT],
                              AsTuned usual[AS_USUAL_COUNT]);

// The strategy of an argument's node that stores the fewest bytes, on dimension 0 if it can, or of
// a stack of layers, on dimension 1. It keeps a whole copy for the backward pass if `keeps`, and
// else none.
int as_space_full_shard(const AsSpace *space, int argument, bool keeps);

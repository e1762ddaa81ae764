// Plain data parallel and FSDP over all ranks. Private to lib/search.

#pragma once

#include "lib/search/space.h"

// Gives the choices too, if they are choices of `space`: that is, unless it has pins or tags.
void as_space_judge_baselines(AsSpace *space, const AsOverlapOptions *options,
                              AsBaseline baselines[AS_BASELINE_COUNT],
                              int32_t *choices[AS_BASELINE_COUNT]);

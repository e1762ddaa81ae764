// Lower bounds on the simulated step. Private to lib/search.

#pragma once

#include "lib/search/judge.h"
#include "lib/search/space.h"

// The kernels, spread evenly over all ranks. It needs no search.
double as_graph_ideal_seconds(const AsGraph *graph);

// No plan that fits has a shorter step, with any recomputation and with more microbatches. `best`
// only tells where the bound may be tightest.
double as_space_bound(AsSpace *space, const AsOverlapOptions *options, const AsTuned *best);

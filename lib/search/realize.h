// From a choice of strategies to a plan and its memory. Private to lib/plan.

#pragma once

#include "lib/search/model.h"
#include "lib/search/plan.h"

// A random choice that is legal if one can be found, whatever its memory.
AsSolution as_problem_draw(const AsProblem *problem, uint64_t seed, AsArena *arena);
// The cost of an edge that has both maps.
int64_t as_edge_cost(const AsProblemEdge *edge, const int32_t *choice);

// Fills in the copies, instructions and outputs.
AsPlan as_model_realize(const AsModel *model, const int32_t *choice, AsArena *arena);

// Replays the plan as the partition pass will expand it. If `bytes_by_time` is not NULL, it
// receives the most that is in use at each time of the model.
AsMemoryUse as_plan_measure(const AsPlan *plan, const AsGraph *graph, int64_t *bytes_by_time,
                            AsArena *arena);

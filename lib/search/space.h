// The plans of a graph, as a problem for the solver. Private to lib/plan.

#pragma once

#include "lib/search/realize.h"

typedef struct {
  AsModel *model;
  AsProblem problem; // its nodes are the model's
} AsSpace;

AsSpace as_space_create(const AsGraph *graph, int64_t limit_bytes, AsArena *arena);
// Searches, or draws a random choice. The options' outline and limit are not read.
AsSolution as_space_solve(const AsSpace *space, const AsPlanOptions *options, AsArena *arena);

// INFINITY if the choice is forbidden.
double as_problem_cost(const AsProblem *problem, const int32_t *choice);
// The bound that needs no search: each node costs at least its cheapest.
double as_problem_floor(const AsProblem *problem);

static inline int as_port_layout(AsPort port, const int32_t *choice) {
  return port.layouts[choice[port.node]];
}

static inline AsPort as_model_made(const AsModel *model, int root) {
  return model->holders.items[model->made[root]].port;
}

AsBaseline as_space_price(const AsSpace *space, const int32_t *choice);
// `space` is reused if its graph has no pin and no tag.
void as_space_price_baselines(const AsSpace *space, AsBaseline baselines[AS_BASELINE_COUNT]);

// The shortest outline from which `as_model_derive` gives `choice` again.
AsOutline as_model_outline(const AsModel *model, const int32_t *choice, AsArena *arena);
// The choice that an outline stands for. NULL if it leaves one open, or the digest is another's.
const int32_t *as_model_derive(const AsModel *model, const AsOutline *outline, AsArena *arena);
// Forbids the strategies that go against the outline. Returns, by value, whether what it says of
// the value or its op had to be dropped, because no allowed strategy agrees.
const bool *as_model_restrict(AsModel *model, const AsOutline *outline, AsArena *arena);

// The search space: the plans of a graph, stated as a problem for the solver. Private to
// lib/search.
//
// A *node* chooses among strategies: there is one for each argument, output and op. Ops that only
// rearrange (views) have none. Each use of a view reads the view's *root* through a private copy
// of the views between, so a weight's transpose does not carry a gathered weight from the forward
// pass to the backward pass, and users of different views can share one reshard.
//
// A *shared copy* is a copy of a root in some layout. The first is the root as it is made. Others
// are reshards with a node of their own, which are paid for once and serve several uses:
//
//     made --> kept between the passes --+--> shared by forward uses
//                                        +--> shared by backward uses
//
// If a loop reads a root from outside, the kept copy is made before the loop, and so only once.
// Each loop has forward and backward copies of its own.
//
// The sends and receives on one channel of a loop or a branch have one node.
//
// A shared copy whose layout equals its source's is that same memory.

#pragma once

#include "lib/search/plan.h"

// The layout that each strategy of a node gives a tensor. Equal arrays are the same pointer.
typedef struct {
  int node;
  const int32_t *layouts;
} AsPort;

typedef struct {
  AsPort port;
  int root;
  int source;  // a shared copy, or AS_NONE
  AsLoop loop; // in which it is made
} AsSharedCopy;

typedef struct {
  int value, root;
  int time;
  bool backward;
  AsLoop loop;
  int output;    // its number, or AS_NONE if an op is the user
  AsPort wanted; // of the value
  AsPort rooted; // of the root, such that views and slices lead to the wanted one
  int shared_copy;
  AsAxes manual; // on which no collective may come between the root and this use
  int next;      // the root's next use in time, or AS_NONE
} AsUse;

// Arguments exist at time 0, op i runs at time i + 1, and an output is taken when it is defined.
typedef struct {
  const AsGraph *graph;
  AsArena *arena;
  AS_LIST(AsProblemNode) nodes; // with just the costs that take no share: see edges.h
  AS_LIST(AsSharedCopy) shared_copies;
  AS_LIST(AsUse) uses; // in order of time

  // By value.
  int *roots;
  int *made, *kept; // shared copies of a root; `kept` may be `made`
  int *first_uses;
  int *parameters; // the parameter that a root is, or is a cast or a layer of; else AS_NONE
  // By op; AS_NONE and NULL for a view.
  int *op_nodes;
  const AsStrategies **strategies;
  // By time: the first and the last time of its run of ops in one loop, or of the results of one
  // loop or branch; or else that time itself.
  int *loop_starts, *loop_ends;

  double start_seconds; // on the clock, when its making began
  AsMap arrays;
  struct AsPricing *pricing;
  AsProblem problem; // at the usual prices, with nothing recomputed
} AsSpace;

AsSpace *as_space_create(const AsGraph *graph, int64_t limit_bytes, AsArena *arena);

// The space's one copy of an array with these contents.
const void *as_space_share(AsSpace *space, const void *array, int count, size_t size);

static inline int as_space_strategy_count(const AsSpace *space, AsPort port) {
  return space->nodes.items[port.node].strategy_count;
}

// NULL after the last.
static inline AsUse *as_space_first_use(const AsSpace *space, int root) {
  return space->first_uses[root] == AS_NONE ? NULL : &space->uses.items[space->first_uses[root]];
}

static inline AsUse *as_space_next_use(const AsSpace *space, const AsUse *use) {
  return use->next == AS_NONE ? NULL : &space->uses.items[use->next];
}

// The loop within which a root can be read, and outside which it cannot.
static inline AsLoop as_space_home(const AsSpace *space, int root) {
  int op = space->graph->values[root].op;
  return op == AS_NONE || space->graph->ops[op].carried ? (AsLoop){0} : space->graph->ops[op].loop;
}

// Costs are whole picoseconds.
int64_t as_space_cost(double seconds);
#define AS_SECONDS_PER_COST 1e-12

void as_space_apply_tags(AsSpace *space);

// The usages of a problem, which are a floor on memory. `recomputed` is by op, and may be NULL.
void as_space_list_usages(AsSpace *space, const bool *recomputed, AsProblem *problem);

// A random choice that is legal if one can be found, whatever its memory.
AsSolution as_problem_draw(const AsProblem *problem, uint64_t seed, AsArena *arena);
// The cost of an edge that has both maps.
int64_t as_edge_cost(const AsProblemEdge *edge, const int32_t *choice);

// Fills in the copies, instructions and outputs. `recomputed` is by op, and may be NULL.
AsPlan as_space_realize(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                        AsArena *arena);

// INFINITY if the choice is forbidden.
double as_problem_cost(const AsProblem *problem, const int32_t *choice);

static inline int as_port_layout(AsPort port, const int32_t *choice) {
  return port.layouts[choice[port.node]];
}

static inline AsPort as_space_made(const AsSpace *space, int root) {
  return space->shared_copies.items[space->made[root]].port;
}

// The shortest saved plan from which `as_space_derive` gives `choice` again.
AsSavedPlan as_space_save(const AsSpace *space, const int32_t *choice, AsArena *arena);
// The choice that a saved plan stands for. NULL if it leaves one open, or the digest is another's.
int32_t *as_space_derive(const AsSpace *space, const AsSavedPlan *saved, AsArena *arena);
// Forbids the strategies that go against the saved plan. Returns, by value, whether what it says of
// the value or its op had to be dropped, because no allowed strategy agrees.
const bool *as_space_restrict(AsSpace *space, const AsSavedPlan *saved, AsArena *arena);

// A graph restated as choices, between the graph and the solver. Private to lib/plan.
//
// A *node* chooses among strategies: there is one for each argument, output and op. Ops that only
// rearrange (views) have none. Each use of a view reads the view's *root* through a private copy
// of the views between, so a weight's transpose does not carry a gathered weight from the forward
// pass to the backward pass, and users of different views can share one reshard.
//
// A *holder* is a copy of a root in some layout. The first is the root as it is made. Others are
// reshards with a node of their own, which are paid for once and serve several uses:
//
//     made --> kept between the passes --+--> shared by forward uses
//                                        +--> shared by backward uses
//
// A holder whose layout equals its source's is that same memory.

#pragma once

#include "lib/search/graph.h"
#include "lib/solver/problem.h"

// The layout that each strategy of a node gives a tensor. Equal arrays are the same pointer.
typedef struct {
  int node;
  const int32_t *layouts;
} AsPort;

typedef struct {
  AsPort port;
  int root;
  int source; // a holder, or AS_NONE
} AsHolder;

typedef struct {
  int value, root;
  int time;
  bool backward;
  int output;    // its number, or AS_NONE if an op is the user
  AsPort wanted; // of the value
  AsPort rooted; // of the root, such that views and slices lead to the wanted one
  int holder;
  AsAxes manual; // on which no collective may come between the root and this use
  int next;      // the root's next use in time, or AS_NONE
} AsUse;

// Arguments exist at time 0, op i runs at time i + 1, and an output is taken when it is defined.
typedef struct {
  const AsGraph *graph;
  AsArena *arena;
  AS_LIST(AsProblemNode) nodes;
  AS_LIST(AsHolder) holders;
  AS_LIST(AsUse) uses; // in order of time

  // By value.
  int *roots;
  int *made, *kept; // holders of a root; `kept` may be `made`
  int *first_uses;
  int *parameters; // the parameter that a root is, or is a cast of; else AS_NONE
  // By op; AS_NONE and NULL for a view.
  int *op_nodes;
  const AsStrategies **strategies;

  double exposed_share; // of the time of parameter gathers and gradient reductions
  AsMap arrays;
} AsModel;

AsModel *as_model_create(const AsGraph *graph, AsArena *arena);

// The model's one copy of an array with these contents.
const void *as_model_share(AsModel *model, const void *array, int count, size_t size);

static inline int as_model_strategy_count(const AsModel *model, AsPort port) {
  return model->nodes.items[port.node].strategy_count;
}

// Costs are whole picoseconds.
int64_t as_model_cost(double seconds);
#define AS_SECONDS_PER_COST 1e-12

void as_model_apply_tags(AsModel *model);
// Adds the edges, which price reshards, and the usages, which are a floor on memory.
void as_model_price_edges(AsModel *model, AsProblem *problem);
void as_model_list_usages(AsModel *model, AsProblem *problem);

// The optimizer's state for an argument stored in `layout`.
int64_t as_graph_optimizer_bytes(const AsGraph *graph, int argument, int layout);

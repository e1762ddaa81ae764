// What the files that build a model share.

#pragma once

#include "lib/search/model.h"

// Distinct layouts of one shape, in ascending order.
typedef struct {
  int count;
  const int32_t *layouts;
} AsDomain;

typedef AS_LIST(int32_t) AsNumbers;

typedef struct {
  AsModel *model;
  const AsGraph *graph;
  AsArena *arena;
  const AsSpans ***spans;
  AsMap strategies, domains, storages, carried, unions; // caches
  AsAxes ties;                                          // see `as_graph_tie_axes`
  const int *owned;                                     // see `as_graph_spread_owners`
  int *last_uses;
  bool *stored_apart; // by value: it is pinned to a layout that its op cannot make
} AsModelBuilder;

int as_model_add_node(AsModelBuilder *b, AsProblemNode node);
// Adds a node that picks one of these layouts at no cost.
AsPort as_model_add_free_node(AsModelBuilder *b, AsDomain domain);
int as_model_add_holder(AsModelBuilder *b, AsPort port, int root, int source);

// Sorts `numbers`, which may repeat.
AsDomain as_domain_create(AsModelBuilder *b, int32_t *numbers, int count);
// The pinned layout, or else all that a DTensor can hold and that are not partial.
AsDomain as_domain_of_edge(AsModelBuilder *b, AsLayouts *layouts, int32_t pin);

// If `may_keep`, the argument may keep a gathered copy from the forward to the backward pass.
void as_model_add_argument(AsModelBuilder *b, int argument, bool may_keep);
// Gives each use of a root its holder.
void as_model_add_holders(AsModelBuilder *b, int root);

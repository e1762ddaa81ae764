// What each op of a per-rank program is for, as far as the schedule cares.

#pragma once

#include "lib/cost/program.h"

// In place of an argument: what a loop writes into a stack, as a scan does the gradients of layers.
enum { AS_STACKED = INT32_MAX };

typedef struct {
  bool light; // a view, a cast, a size or a local hop: it may move along with a collective
  int state; // the parameter or buffer of which it makes a view, layer, cast or reshard, or AS_NONE
  int hops;  // how many collectives `state`, or the gradient, has been through on its way here
  int gradient; // the argument whose gradient it does no more than finish, or AS_NONE
  // Only gradients wait for it. It makes one, finishes one, or brings an operand for such an op.
  bool spare;
} AsTraits;

// Whether a launch carries activations that the next ops need, rather than state or gradients.
static inline bool as_is_urgent(const AsTraits *traits) {
  return traits->state == AS_NONE && !traits->spare;
}

// Whether an op that is no collective computes for a gradient, and may do so at any later time.
static inline bool as_is_stock(const AsTraits *traits) {
  return traits->spare && !traits->light && traits->gradient == AS_NONE;
}

// Returns the traits of each op.
AsTraits *as_traits_find(const AsProgram *program, AsArena *arena);

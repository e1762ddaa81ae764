// Finds where a graph can be cut into the stages of a pipeline.
//
// The ops of the forward pass stand at *positions* along a chain, and each backward op is anchored
// at the position that it differentiates. Values flow up the chain in the forward pass and down it
// in the backward pass, so any cut of the chain into runs gives stages that can run in turn.

#pragma once

#include "lib/search/graph.h"

typedef struct {
  const AsGraph *graph;
  AsArena *arena;
  int length;
  int *positions;  // by op
  int *first_uses; // by argument: a position, or AS_NONE
  // By *cut*, which is the first position of a stage.
  double *seconds_before; // of the ops at earlier positions, on one device
  double *crossing_bytes; // of the forward pass; INFINITY if some value cannot be sent
} AsChain;

// `fixed` is by value: it cannot be sent.
AsChain as_chain_create(const AsGraph *graph, const bool *fixed, AsArena *arena);

// Whether any stage that needs the op may as well run a copy of it. `weighted` tells whether an
// operand depends on a parameter or on a random op.
static inline bool as_op_is_copied(const AsOp *op, bool weighted) {
  return op->rule->result_count > 0 && !op->no_rule && !op->carried && !op->rule->random &&
         (!weighted || op->rule->effect == AS_REARRANGES);
}

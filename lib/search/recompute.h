// Chooses the forward ops that the backward pass runs again, so that their results need not be
// kept. A choice is a flag for each op. Private to lib/search.

#pragma once

#include "lib/search/space.h"

// The forward pass in *stretches* of about a block each. What passes from one to another is always
// kept, so that only one stretch is ever recomputed at a time.
typedef struct {
  const AsSpace *space;
  int count;
  int *starts, *ends; // ops
  bool *allowed;      // by op
} AsStretches;

// NULL if nothing can be recomputed.
const AsStretches *as_space_find_stretches(const AsSpace *space, AsArena *arena);

// Choices that save ever more memory, for one plan. Each *rung* takes one more stretch to the next
// *level*, at which a byte is worth more time. So cheap ops go first, and matmuls last.
enum { AS_LADDER_LEVELS = 7 };

typedef struct {
  const AsStretches *stretches;
  int rung_count;
  bool *levels[AS_LADDER_LEVELS]; // by op
  double *seconds;                // by rung: what it adds to the one below
} AsLadder;

AsLadder as_ladder_create(const AsStretches *stretches, const int32_t *choice, AsArena *arena);
// NULL for rung 0, which recomputes nothing.
const bool *as_ladder_rung(const AsLadder *ladder, int rung, AsArena *arena);

// What a byte is worth at a level, for one run of the ops.
double as_ladder_seconds_per_byte(const AsMachine *machine, int level);
// The highest rung that takes at most so long.
int as_ladder_reach(const AsLadder *ladder, double seconds);

const bool *as_stretches_draw(const AsStretches *stretches, uint64_t seed, AsArena *arena);

// A copy of someone's choice without the ops that cannot run again, or that nothing needs again.
bool *as_space_check_recomputed(const AsSpace *space, const bool *wanted, AsArena *arena);

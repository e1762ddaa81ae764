// The part of memory.h that tells the ranks of a pipeline apart. Private to lib/cost.

#pragma once

#include "lib/cost/memory.h"

// What a rank holds beside the lifetimes.
typedef struct {
  int64_t always, at_step;
} AsRankBytes;

// By point: the bytes on the rank that runs it, or on the fullest if all do, and which rank that
// is.
typedef struct {
  int64_t *bytes;
  int *ranks;
} AsStageProfile;

// `counted` is by lifetime, and `fixed` by rank.
AsStageProfile as_stage_profile(const AsMemory *memory, const bool *counted,
                                const AsRankBytes *fixed, bool counts_sends);

static inline int as_lifetime_stage(const AsProgram *program, int lifetime) {
  return lifetime < program->value_count ? as_program_stage(program, lifetime)
                                         : program->ops[lifetime - program->value_count].loop.stage;
}

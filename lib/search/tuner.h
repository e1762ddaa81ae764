// Finds the plan with the shortest simulated step. Private to lib/search.

#pragma once

#include "lib/search/judge.h"
#include "lib/search/space.h"

typedef struct {
  int32_t *choice;
  const bool *recomputed; // by op, or NULL
  AsVerdict verdict;
  double crowding; // see AsPlan
} AsTuned;

// Also tries the choices in `hints`, where they are not NULL. The result has the smallest peak
// found if nothing fits, and a forbidden choice if nothing is legal. It lives in the space's arena.
AsTuned as_space_tune(AsSpace *space, const AsPlanOptions *options, int32_t *const *hints,
                      int hint_count);

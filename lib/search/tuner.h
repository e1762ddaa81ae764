// Finds the plan with the shortest simulated step. Private to lib/search.

#pragma once

#include "lib/search/judge.h"

// Also tries the `hints` that have a choice, and judges those that have no verdict yet. The result
// has the smallest peak found if nothing fits, and a forbidden choice if nothing is legal. It lives
// in the space's arena.
AsTuned as_space_tune(AsSpace *space, const AsPlanOptions *options, const AsTuned *hints,
                      int hint_count);

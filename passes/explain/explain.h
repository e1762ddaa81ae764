// Says why parameters, ops and modules are placed as they are.

#pragma once

#include "lib/search/plan.h"
#include "passes/analysis/function.h"

// The globs of the module's setting, and what they have met in its functions so far.
typedef struct {
  int count;
  struct AsGlobState {
    const char *glob;
    bool matched;
  } *globs;
  AsMap names; // that could have matched
} AsExplaining;

AsExplaining as_explaining_begin(AsPass *pass);
// Adds a note for each glob that matches. The function must be as it was before the plan.
// `options` are those that the plan came from; `saved` tells that it came from a file.
void as_explaining_answer(AsExplaining *explaining, AsPass *pass, AsFunction *function,
                          const AsPlan *plan, const AsPlanOptions *options, bool saved);
// Fails, with the nearest names, if a glob has matched nothing.
bool as_explaining_end(const AsExplaining *explaining, AsPass *pass);

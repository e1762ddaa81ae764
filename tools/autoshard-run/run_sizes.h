// The sizes that a command runs its plans at.

#pragma once

#include "tools/autoshard-run/trial.h"

typedef struct {
  const AsNamedSize *values; // one for each name
  const char *origin;        // the option that gave them
  const char *label;         // "arg0_0=5", or empty if no size varies
} AsRunSizes;

typedef AS_LIST(AsRunSizes) AsRunSizesList;

// One for each --run-sizes, or else just one. Whatever the option and the files in `paths` leave
// open is as in the example.
bool as_run_sizes_list(AsRunSizesList *list, const AsTrial *trial, const AsCommand *command,
                       const char *const *paths, AsArena *arena);

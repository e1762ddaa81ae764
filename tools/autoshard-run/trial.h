// One plan of a command, from the model to native code on every rank.

#pragma once

#include "passes/analysis/signature.h"
#include "tools/autoshard-run/command.h"
#include "tools/autoshard-run/program.h"
#include "tools/autoshard-run/runtime/part.h"

typedef struct {
  MlirOperation module;
  AsPass pass;
  const char *name, *place; // of the function
  AsSignature signature;
  int coordinates[AS_MAX_AXES];
  AsConditions conditions;
  AsNativeProgram program;
  // Of the next run.
  AsArena arena;
  AsSizes sizes;
  AsPart *parts[2]; // of each argument and result, by AsSide
} AsTrial;

// Plan 0 is the one that the options ask for, and any other is that random plan. All ranks return
// the same. Whether or not it succeeds, call `as_trial_end`.
bool as_trial_begin(AsTrial *trial, const AsCommand *command, int64_t plan);
// Makes ready for a run at these values of the sizes that vary, which `origin` gave.
bool as_trial_resize(AsTrial *trial, const AsCommand *command, const AsNamedSize *values,
                     const char *origin);
void as_trial_end(AsTrial *trial);

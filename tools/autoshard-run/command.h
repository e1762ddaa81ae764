// One command of autoshard-run: shards a model, runs it on every rank and checks the results.

#pragma once

#include "passes/analysis/pass.h"
#include "tools/autoshard-run/runtime/world.h"
#include "tools/common/driver.h"

typedef enum {
  AS_COMMAND_PLAN,   // the passes that the user names, or else those that choose placements
  AS_COMMAND_FINISH, // whichever passes have not run yet
} AsCommandStage;

typedef struct {
  AsWorld world;
  const AsHost *host;
  MlirOperation model;     // with its settings; only rank 0 needs more of it than its context
  MlirOperation reference; // on rank 0, what --verify compares with; null for the model itself
  bool (*run_passes)(void *context, MlirOperation module, AsCommandStage stage);
  void *context;

  const char *const *inputs, *const *outputs; // "FILE" in order, or "NAME=FILE"
  int input_count, output_count;
  Strings run_sizes;         // for each run, "GLOB=8x512,..."
  const Strings *files_read; // besides `inputs`; no output may overwrite one
  bool verify, static_shapes;
  int64_t plans, repeats, seed;
  int64_t opt_level; // negative to choose by the size of the model
  FILE *log;         // for a line on each plan; may be NULL
} AsCommand;

// Every rank calls it, and all return the same.
bool as_command_run(const AsCommand *command);

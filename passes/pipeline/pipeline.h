// Our passes as MLIR passes on the module, alone or mixed with upstream ones.

#pragma once

#include "passes/analysis/pass.h"
#include "passes/pipeline/options.h"

#include <mlir-c/Pass.h>

// Who runs the passes.
typedef struct {
  const AsOptions *options; // written on the module by the first pass; may be NULL
  // Gets the messages and the status of each pass, once it has ended.
  void (*receive)(void *context, const AsDiag *diag);
  void (*progress)(void *context, const AsSolveProgress *progress); // may be NULL
  void *context;
  void (*has_read)(void *context, const char *path); // for a pass's own options; may be NULL
} AsClient;

// Writes the options on the module, prepares it, and runs one pass. `arguments` are the pass's own
// options, as "mesh=dp=2,tp=2 rank=0".
bool as_pipeline_run_pass(AsStage stage, const char *arguments, MlirOperation module,
                          const AsClient *client);

// Adds the passes of a textual pipeline, in which ours and registered ones may mix. What `client`
// points to must outlive the manager. On failure, the passes before the bad one stay added.
bool as_pipeline_parse(MlirOpPassManager manager, const char *text, const AsClient *client,
                       AsDiag *diag);

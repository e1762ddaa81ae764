// Runs the passes of stages.h on a module whose settings are complete.

#pragma once

#include "passes/analysis/pass.h"
#include "passes/pipeline/stages.h"

// Each pass works on every function of the module, and leaves alone one that is past it.
bool as_stage_run(AsStage stage, MlirOperation module, const AsHost *host);

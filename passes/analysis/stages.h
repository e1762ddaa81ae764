// The stages of a pipeline, as a function and its ops are marked with them. See docs/ir.md.

#pragma once

#include "passes/analysis/signature.h"

// `pipeline` receives NULL if the function has no stages.
bool as_function_read_pipeline(AsPipeline **pipeline, AsPass *pass, MlirOperation function);

// Checks the ops of a function, one after another: each stage exists, the actions of a loop come in
// their order, and only a send takes a value from another stage.
typedef struct {
  AsPass *pass;
  const AsPipeline *pipeline;
  AsLoop last;
} AsStageChecker;

// `to_stage` is AS_NONE unless the op sends.
bool as_stages_check_op(AsStageChecker *checker, MlirOperation op, AsLoop loop, int to_stage);
// A value of `stage`, which is made on each trip of a loop if it is `looped`.
bool as_stages_check_use(const AsStageChecker *checker, MlirOperation op, AsLoop loop, bool sends,
                         int stage, bool looped);
bool as_stages_check_result(const AsStageChecker *checker, const AsSlot *slot, int stage);

// The passes in the order that they run, and their names. The plugin includes this as C++.

#pragma once

typedef enum {
  AS_STAGE_TAG,
  AS_STAGE_PROPAGATE,
  AS_STAGE_PARTITION,
  AS_STAGE_SCHEDULE,
  AS_STAGE_TO_CALLS, // in place of the next
  AS_STAGE_LOWER,
  AS_STAGE_COUNT
} AsStage;

// In a textual pipeline, this stands for all of them through AS_STAGE_SCHEDULE.
#define AS_WHOLE_PIPELINE "autoshard-pipeline"

// As "autoshard-propagate"; NULL past the last stage.
const char *as_pipeline_pass_name(int stage);
const char *as_pipeline_pass_description(int stage);
// An address that MLIR can use as the pass's type id.
const void *as_pipeline_pass_id(int stage);

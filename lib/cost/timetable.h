// The order in which the ranks of a pipeline work through their microbatches.
//
// Stage s runs on rank (s - 1) % rank_count. A microbatch goes forward through the stages and then
// back, and so through a row of *actions*, which are numbered in that order.

#pragma once

#include "lib/cost/loop.h"
#include "lib/cost/rates.h"
#include "lib/support/map.h"

typedef enum { AS_1F1B, AS_INTERLEAVED, AS_ZERO_BUBBLE, AS_SCHEDULE_KINDS } AsScheduleKind;

extern const char *const as_schedule_names[AS_SCHEDULE_KINDS];
// The kind with this name, or AS_NONE. `name` may be NULL.
int as_schedule_find(const char *name);

typedef struct {
  int rank_count;
  int stage_count; // a multiple of that
  AsScheduleKind schedule;
  AsCollectiveRate send_rate, send_loss;
  AsArena *arena;
  AsMap timetables; // by trips
} AsPipeline;

// One action on one microbatch.
typedef struct {
  int action, trip;
} AsTurn;

// The turns of all ranks, in an order in which they can run one after another.
typedef AS_LIST(AsTurn) AsTimetable;

const AsTimetable *as_pipeline_timetable(AsPipeline *pipeline, int trips);

static inline int as_stage_rank(const AsPipeline *pipeline, int stage) {
  return (stage - 1) % pipeline->rank_count;
}

// The first stage on the rank of `stage`, or 0 for 0.
static inline int as_stage_first_of_rank(const AsPipeline *pipeline, int stage) {
  return stage ? 1 + as_stage_rank(pipeline, stage) : 0;
}

// Whether a rank has what belongs to `stage`. `pipeline` may be NULL.
static inline bool as_rank_has(const AsPipeline *pipeline, int rank, int stage) {
  return !stage || !pipeline || as_stage_rank(pipeline, stage) == rank;
}

static inline int as_action_count(const AsPipeline *pipeline) {
  return AS_ACTION_KINDS * pipeline->stage_count;
}

static inline int as_action_number(const AsPipeline *pipeline, int stage, AsActionKind kind) {
  int count = pipeline->stage_count;
  return kind == AS_DO_FORWARD ? stage - 1 : count + 2 * (count - stage) + (kind == AS_DO_WEIGHTS);
}

static inline AsActionKind as_action_kind(const AsPipeline *pipeline, int action) {
  int count = pipeline->stage_count;
  return action < count ? AS_DO_FORWARD : (action - count) % 2 ? AS_DO_WEIGHTS : AS_DO_BACKWARD;
}

static inline int as_action_stage(const AsPipeline *pipeline, int action) {
  int count = pipeline->stage_count;
  return action < count ? action + 1 : count - (action - count) / 2;
}

// The most forward actions that any rank has run and not yet taken back.
int as_pipeline_in_flight(const AsPipeline *pipeline, int trips);

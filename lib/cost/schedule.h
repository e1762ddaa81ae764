// When each part of a program runs.
//
// A *task* is an op, or the start or the wait of a launch. A launch is known by its first member,
// whose index is also that of its start. Time is counted in *points*: the program's own order puts
// its ops at the even points from 2 on, which leaves odd *gaps* for a scheduler to move tasks to.
// The arguments arrive at point 0.

#pragma once

#include "lib/cost/launch.h"

// A loop over microbatches, or all the regions of one op.
typedef struct AsNest {
  int first_section, last_gap;
  bool repeats;
  const struct AsNest *outer;
} AsNest;

// Ops that no task may leave: those in a row of one loop or of none, on one side of a program's
// cut, and in one action of a pipeline.
typedef struct {
  int first_gap, last_gap;
  AsNest *nest; // the innermost that it is in, or NULL
  AsLoop loop;
  AS_LIST(struct AsSend) sends;
} AsSection;

typedef struct AsSend {
  int from_stage, to_stage;
  int to_section; // that first uses it, if it is sent within a loop; else AS_NONE
  int64_t bytes;
} AsSend;

typedef struct {
  const AsProgram *program;
  int section_count;
  AsSection *sections;
  int *op_sections;    // by op
  int end_gap;         // after the last op
  int *points;         // by task
  int *leaders;        // by collective: the first member of its launch
  AsLaunch **launches; // by first member
  const int *hosts;    // NULL unless ranks have several stages: see detached.h
} AsSchedule;

// The program's own order, with the forward pass first.
AsSchedule as_schedule_create(const AsProgram *program, AsArena *arena);

// Makes the collectives in `members` one launch. The array must outlive the schedule.
void as_schedule_join(AsSchedule *schedule, const int *members, int count, AsArena *arena);

// By point: the time of the ops before it, in the program's own order.
double *as_schedule_sum_work(const AsSchedule *schedule, AsArena *arena);

// For a pipeline's loop that begins at section `first`: the section of each action, or AS_NONE.
// `end` receives the section after the loop.
const int *as_schedule_find_actions(const AsSchedule *schedule, int first, int *end,
                                    AsArena *arena);

static inline int as_wait_task(const AsSchedule *schedule, int launch) {
  return schedule->program->op_count + launch;
}

static inline const AsSection *as_op_section(const AsSchedule *schedule, int op) {
  return &schedule->sections[schedule->op_sections[op]];
}

static inline int as_task_op(const AsSchedule *schedule, int task) {
  return task % schedule->program->op_count;
}

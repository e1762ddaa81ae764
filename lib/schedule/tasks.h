// What tasks need and hold, for the parts of the scheduler that put a list of them in another
// order.

#pragma once

#include "lib/schedule/order.h"

// The task after which a value can be used, or AS_NONE for an argument.
static inline int as_value_task(const AsSchedule *schedule, int value) {
  int op = schedule->program->values[value].producer;
  return op != AS_NONE && as_is_collective(&schedule->program->ops[op])
             ? as_wait_task(schedule, schedule->leaders[op])
             : op;
}

// The most memory that it costs to run a task later, and to run it earlier.
int64_t as_task_held_bytes(const AsSchedule *schedule, int task);
int64_t as_task_made_bytes(const AsSchedule *schedule, int task);

// Returns the peak if all tasks run in this order. Unless `live_bytes` is NULL, it receives the
// memory at each, by task.
int64_t as_tasks_measure(const AsSchedule *schedule, AsIndices tasks, int64_t *live_bytes);

// A schedule that can be changed one move at a time, and never exceeds a memory limit.
// lib/cost/schedule.h says what tasks, points and gaps are.

#pragma once

#include "lib/cost/memory.h"
#include "lib/schedule/traits.h"

typedef AS_LIST(int) AsIndices;

typedef struct {
  const AsProgram *program;
  const AsTraits *traits;
  AsArena *arena;
  AsSchedule schedule;
  AsMemory memory;
  int64_t limit_bytes;
  int *serials;  // by task: they order the tasks of a gap
  bool *settled; // by launch: no other move may drag it along
  AsUsers users;
  int overflows; // how many moves the limit has refused

  // Working space of a move.
  int serial, mark, *marks;
  AsIndices pulled, pushed, changed;
  AS_LIST(struct AsMoved) moved;
} AsOrder;

// Starts from the program's own order, in which each collective must block.
void as_order_init(AsOrder *order, const AsProgram *program, const AsTraits *traits,
                   int64_t limit_bytes, AsArena *arena);

// The gap that a task is in, or else the one just before it.
static inline int as_order_gap(const AsOrder *order, int task) {
  return (order->schedule.points[task] - 1) | 1;
}

// The first gap in which a launch can start, and the last in which it can be waited for, if the
// light ops around it and the ops that finish its gradients move along.
int as_order_earliest(AsOrder *order, int launch);
int as_order_latest(AsOrder *order, int launch);

// Makes the collectives in `members` one launch that starts and is waited for in the given gaps.
// They are either one launch already, or a launch each; the array must outlive the order. Changes
// nothing and returns false if the program's dependences or the limit do not allow it.
bool as_order_move(AsOrder *order, const int *members, int count, int start_gap, int wait_gap);

// Lowers the limit for later moves. Where the order is above it already, they may only not add.
void as_order_reserve(AsOrder *order, int64_t bytes);

// Every task, in the order to run them.
AsIndices as_order_tasks(AsOrder *order);

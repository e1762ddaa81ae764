// An order of a program's ops that can be changed step by step, and never exceeds a memory limit.
//
// Time is counted in points. The incoming ops stand at the even points from 2 on, and whatever
// moves goes to an odd point, a *gap* between two of them. A task is an op, or the start or the
// wait of a launch. A launch is known by its first member, whose index is also that of its start.

#pragma once

#include "passes/analysis/launch.h"
#include "passes/schedule/profile.h"
#include "passes/schedule/traits.h"

typedef struct {
  int point;
  int serial; // orders the tasks of a gap
} AsTime;

typedef struct {
  const int *members;
  AsLaunch launch;
  bool settled; // so that no other move drags it along
} AsBucket;

typedef struct {
  int first, last;
  int64_t bytes;
} AsLifetime;

typedef AS_LIST(int) AsIndices;

// For each value, the ops in `users` from `starts[value]` up to `starts[value + 1]`.
typedef struct {
  int *starts, *users;
} AsUsers;

typedef struct {
  const AsListing *listing;
  const AsTraits *traits;
  AsArena *arena;
  int cut_gap, end_gap;
  bool is_cut;       // nothing may cross the cut
  AsTime *times;     // by task
  int *leaders;      // by collective: its launch
  AsBucket *buckets; // by launch
  AsUsers users;

  // See ledger.h.
  int64_t limit_bytes;
  AsProfile profile;
  AsUsers base_users;
  bool *kept;                        // by value
  AsLifetime *lifetimes, *scratches; // by value, and by op
  int *value_marks, *launch_marks, ledger_mark;

  // Working space of a move.
  int serial, mark, *marks;
  AsIndices pulled, pushed;
  AS_LIST(struct AsMoved) moved;
} AsOrder;

// The incoming order, with the forward pass first and each collective a blocking launch of its own.
// It must fit in `limit_bytes`, which leaves out the figures' `fixed_bytes`.
void as_order_init(AsOrder *order, const AsListing *listing, int64_t limit_bytes, AsArena *arena);

static inline int as_order_wait_task(const AsOrder *order, int launch) {
  return order->listing->op_count + launch;
}

static inline int as_order_task_op(const AsOrder *order, int task) {
  return task % order->listing->op_count;
}

// The gap that a task is in, or else the one just before it.
static inline int as_order_gap(const AsOrder *order, int task) {
  return (order->times[task].point - 1) | 1;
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

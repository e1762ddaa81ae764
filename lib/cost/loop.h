// Graphs and programs are flat lists of ops. A *loop* is ops in a row that run some number of
// times: those that run once for each microbatch, or those of one region of a loop or a branch in
// the IR.
//
// Values cross the edge of a region through *borders*, which are ops that take no time. This is a
// loop that carries one value, with the ops of its region indented:
//
//     send the operand, enter
//         receive the block argument, ..., send the value to yield, yield
//     receive the result
//
// A program has no sends: an entry or a yield takes those values as operands. There, one op
// receives all of a list.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

// An op counts as running at most this often.
enum { AS_MAX_RUNS = INT32_MAX };

// What a stage of a pipeline does with a microbatch at one go. The gradients of its weights are
// part of the backward action, unless the schedule puts them off.
typedef enum { AS_DO_FORWARD, AS_DO_BACKWARD, AS_DO_WEIGHTS, AS_ACTION_KINDS } AsActionKind;

// Outside any loop, all fields but `stage` are 0.
typedef struct AsLoop {
  int number; // from 1 up for microbatches, and from -1 down for regions
  int trips;  // in all, with those of the loops around it
  // Of a region.
  const struct AsLoop *outer; // NULL if it is in no other
  int first;                  // the number of the first region of the same op
  bool is_branch;             // one region of that op runs, and the slowest counts
  // In a pipeline. Stages count from 1, and 0 stands for all ranks. Outside a loop, the stages of
  // one rank all go by the number of its first.
  int stage;
  AsActionKind action;
} AsLoop;

typedef enum { AS_NO_BORDER, AS_SENDS, AS_ENTERS, AS_RECEIVES, AS_YIELDS } AsBorder;

static inline int as_loop_trips(AsLoop loop) {
  return AS_MAX(loop.trips, 1);
}

static inline bool as_loop_is_region(AsLoop loop) {
  return loop.number < 0;
}

// Whether two ops are in the same loop, and in a pipeline also in the same action.
static inline bool as_loop_same(AsLoop a, AsLoop b) {
  return a.number == b.number && a.stage == b.stage && a.action == b.action;
}

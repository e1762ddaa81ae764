// Finds a cheap choice of strategies that fits in memory, and a bound on how cheap one can be.

#pragma once

#include "lib/solver/problem.h"
#include "lib/support/arena.h"

#include <stdbool.h>

typedef struct {
  double seconds;
  double cost; // of the best choice that fits so far; INFINITY before there is one
  double bound;
} AsSolveProgress;

typedef enum {
  AS_THOROUGH,
  // Stops once prices have settled with repeated blocks tied, and does not look for the smallest
  // peak. The bound may be 0.
  AS_ROUGH,
  AS_ROUGH_WITH_BOUND,
} AsEffort;

typedef struct {
  AsEffort effort;
  // With 0 the search is limited by a count of work, and the result depends on the problem alone.
  double time_limit_seconds;
  // The search may stop once cost <= bound * (1 + gap).
  double gap;
  int thread_count; // 0 for every core

  // If set, the problem's usages are only a floor, and this gives the bytes really in use at each
  // time. A choice fits only if these stay within the limit. Called from one thread at a time,
  // and never with a forbidden choice.
  void (*measure)(void *context, const int32_t *choice, int64_t *bytes_by_time);
  // If set, called from the caller's thread a few times a second.
  void (*progress)(void *context, const AsSolveProgress *progress);
  void *context;
} AsSolveOptions;

typedef enum {
  AS_SOLVE_FITS,
  // `choice` has the smallest peak found. Solving again with that peak as the limit succeeds.
  AS_SOLVE_OVER_LIMIT,
  // Every choice tried is forbidden, and `choice` is one of them.
  AS_SOLVE_FORBIDDEN,
} AsSolveStatus;

typedef struct {
  AsSolveStatus status;
  int32_t *choice; // a strategy for each node
  double cost;
  double bound; // no choice that fits costs less
  int64_t peak_bytes;
  int64_t work; // in units of about a nanosecond, but the same on every machine
} AsSolution;

// The solution's `choice` lives in `arena`.
AsSolution as_solve(const AsProblem *problem, const AsSolveOptions *options, AsArena *arena);

// The steady clock that time limits are measured by.
double as_clock_seconds(void);

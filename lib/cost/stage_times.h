// The part of the simulator that lets the ranks of a pipeline run side by side.

#pragma once

#include "lib/cost/schedule.h"

// When a rank runs a section, on one trip if that is in a loop.
typedef struct {
  int rank;
  AsLoop loop;
  double start_seconds, end_seconds;
} AsTurnInterval;

typedef AS_LIST(AsTurnInterval) AsTurnIntervals;

// What one run of a section takes.
typedef struct {
  double seconds;
  bool uses_lane[2];
  // Of detached launches, just once. Late ones start before a loop's first section, and early ones
  // after their host.
  AS_LIST(const AsLaunch *) starts[2], waits;
} AsSectionWork;

// Returns when the last rank ends. `work` is by section, and `turns` may be NULL.
double as_stages_finish(const AsSchedule *schedule, const AsSectionWork *work,
                        AsTurnIntervals *turns, AsArena *arena);

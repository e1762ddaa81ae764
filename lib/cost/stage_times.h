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

// Returns when the last rank ends, given the time of one run of each section. `turns` may be NULL.
double as_stages_finish(const AsSchedule *schedule, const double *seconds, AsTurnIntervals *turns,
                        AsArena *arena);

// Asks the scheduler and the simulator what a choice will take, without making its IR. `recomputed`
// is by op, and may be NULL. Work is counted in the solver's units. Private to lib/search.

#pragma once

#include "lib/search/space.h"

// The memory with every collective blocking. Adds to `work` what the answer took.
AsMemoryUse as_space_memory(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                            int64_t *work);
// Gives the most of that memory that is in use at each time.
void as_space_memory_by_time(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                             int64_t *bytes_by_time);

typedef struct {
  double step_seconds, recomputed_seconds;
  AsMemoryUse blocking;
  int64_t peak_bytes;     // once it is scheduled
  double lane_seconds[2]; // see AsOverlap
  int64_t work;           // that the verdict took
} AsVerdict;

AsVerdict as_space_judge(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                         const AsOverlapOptions *options);

// A choice with what it recomputes, and the verdict on both.
typedef struct {
  int32_t *choice;
  const bool *recomputed;
  AsVerdict verdict;
  double crowding; // see AsPlan
} AsTuned;

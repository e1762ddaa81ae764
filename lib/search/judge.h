// Asks the scheduler and the simulator what a plan will take, without making its IR.

#pragma once

#include "lib/search/plan.h"

// The memory of the plan with every collective blocking. `bytes_by_time` receives the most that is
// in use at each time.
AsMemoryUse as_plan_memory(const AsPlan *plan, const AsGraph *graph);
void as_plan_memory_by_time(const AsPlan *plan, const AsGraph *graph, int64_t *bytes_by_time);

typedef struct {
  double step_seconds, recomputed_seconds;
  AsMemoryUse blocking;
  int64_t peak_bytes;     // once it is scheduled
  double lane_seconds[2]; // for which the links within nodes are busy, and the network
  int attempts;           // that the scheduler made
} AsVerdict;

AsVerdict as_plan_judge(const AsPlan *plan, const AsGraph *graph, const AsOverlapOptions *options);

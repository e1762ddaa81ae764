// Predicts the time and the memory of a per-rank program.
//
// Ops follow one another on a compute stream, which also packs and unpacks. A launch starts when
// the stream reaches it and its links are free, and the stream stands still at its wait until it
// ends. Traffic also slows the kernels beside it, and the stream pays for that as the launch
// starts. A wait for an earlier launch does not count toward it. There are two queues: one for
// groups within a node, and one for groups that cross the network. Nothing is in flight at either
// end of a loop, so its trips all take the same time, and intervals show only the first. A branch
// takes as long as its slowest region. The optimizer's step comes last.
//
// In a pipeline, intervals follow the first microbatch through all the stages. The step comes from
// the timetable, and its parts are means over the pipeline's ranks.

#pragma once

#include "lib/cost/memory.h"
#include "lib/cost/stage_times.h"

// When an op holds the compute stream. The start of a launch packs, and its wait stands still and
// then unpacks; that time goes to the first op of a bucket, and the others take none.
typedef struct {
  int op;
  double start_seconds, end_seconds;
  int64_t bytes[AS_MEMORY_KIND_COUNT]; // live meanwhile; the largest sum is the peak
} AsOpInterval;

// When a launch holds its links.
typedef struct {
  const AsLaunch *launch;
  double start_seconds, end_seconds;
  double exposed_seconds; // that compute loses to it, at its start and at its wait
  int trips;
  double share; // of a pipeline's ranks that run it
} AsLaunchInterval;

// How often a rank runs it in a step, on average.
static inline double as_interval_runs(const AsLaunchInterval *interval) {
  return interval->trips * interval->share;
}

// For how long the stream stands still at its waits in a step.
static inline double as_interval_idle_seconds(const AsLaunchInterval *interval) {
  return (interval->exposed_seconds - interval->launch->lost_seconds) * as_interval_runs(interval);
}

typedef struct {
  double step_seconds;
  double compute_seconds;    // of the ops that are no hops
  double exposed_seconds;    // that compute loses to collectives
  double recomputed_seconds; // the part of compute that repeats the forward pass
  double optimizer_seconds;
  double bubble_seconds; // that a rank of a pipeline waits for the others
  AsMemoryUse memory;
  AS_LIST(AsLaunchInterval) launches; // in the order that they start
  AsOpInterval *timeline;             // each op in the order that they run; NULL unless asked for
  AsTurnIntervals turns;              // of a pipeline, if the timeline is asked for
} AsSimulation;

AsSimulation as_simulate(const AsProgram *program, bool with_timeline, AsArena *arena);

// The times alone, for a program whose collectives all block, if its tasks ran in this order.
AsSimulation as_simulate_tasks(const AsSchedule *schedule, const int *tasks, int count,
                               AsArena *arena);

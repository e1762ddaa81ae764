// A launch is one call of the communication library: a collective alone, or several *members* that
// share a flat buffer. This decides which buffers it uses. The simulator counts those, and the
// lowering pass writes them into the IR.

#pragma once

#include "lib/cost/program.h"

typedef struct {
  AsHopKind kind;
  AsAxes axes;
  int member_count;
  const int *members; // ops
  AsStaging staging;
  bool crosses_network;                // launches overlap only if they differ in this
  int64_t bytes;                       // as nccl-tests counts them
  int64_t staging_bytes;               // held from the start through the wait
  double seconds;                      // on the links
  double lost_seconds;                 // the part of that which kernels lose, if they run meanwhile
  double pack_seconds, unpack_seconds; // on the compute stream
  int host;                            // within a schedule, a section or AS_NONE: see detached.h
} AsLaunch;

// `members` must outlive the result.
AsLaunch as_launch_describe(const AsProgram *program, const int *members, int count);

// The same for a hop that would travel alone. The result lists no members.
AsLaunch as_launch_describe_hop(const AsHop *hop, const AsLayouts *layouts);

// The times up to which a rank's compute stream and its lanes are taken.
typedef struct {
  double stream_seconds;
  double lane_seconds[2]; // by `crosses_network`
  double lost_seconds;    // to all launches so far
} AsClock;

// A launch that has started.
typedef struct {
  double end_seconds;
  double lost_seconds; // the clock's, just after
} AsFlight;

static inline AsFlight as_clock_start(AsClock *clock, const AsLaunch *launch) {
  double *lane = &clock->lane_seconds[launch->crosses_network];
  clock->stream_seconds += launch->pack_seconds;
  *lane = AS_MAX(*lane, clock->stream_seconds) + launch->seconds;
  clock->stream_seconds += launch->lost_seconds;
  clock->lost_seconds += launch->lost_seconds;
  return (AsFlight){*lane, clock->lost_seconds};
}

// When the stream could go on from a wait. Later launches will slow the kernels after it, so what
// the stream has paid for them does not count as time spent waiting.
static inline double as_clock_due(const AsClock *clock, AsFlight flight) {
  return flight.end_seconds + (clock->lost_seconds - flight.lost_seconds);
}

// Returns the time for which the stream stands still.
static inline double as_clock_wait(AsClock *clock, const AsLaunch *launch, AsFlight flight) {
  double idle_seconds = AS_MAX(0, as_clock_due(clock, flight) - clock->stream_seconds);
  clock->stream_seconds += idle_seconds + launch->unpack_seconds;
  return idle_seconds;
}

// Whether a launch of `count` members, the first of them `hop`, gives the right result so.
bool as_staging_is_legal(AsStaging staging, const AsHop *hop, int count);

// Whether a collective cannot share a launch: by its kind, or for an owner at either end.
bool as_travels_alone(const AsProgramOp *op);
// Other collectives can share a launch if these are equal.
int as_launch_key(const AsProgramOp *op);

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
  int64_t bytes;                       // as nccl-tests counts them
  int64_t staging_bytes;               // held from the start through the wait
  double seconds;                      // on the links
  double lost_seconds;                 // the part of that which kernels lose, if they run meanwhile
  double pack_seconds, unpack_seconds; // on the compute stream
} AsLaunch;

// `members` must outlive the result.
AsLaunch as_launch_describe(const AsProgram *program, const int *members, int count);

// Whether a launch of `count` members, the first of them `hop`, gives the right result so.
bool as_staging_is_legal(AsStaging staging, const AsHop *hop, int count);

// Whether a collective cannot share a launch: by its kind, or for an owner at either end.
bool as_travels_alone(const AsProgramOp *op);
// Other collectives can share a launch if these are equal.
int as_launch_key(const AsProgramOp *op);

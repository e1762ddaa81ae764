// The time and memory of one launch: a collective alone, or several that share a flat buffer.

#pragma once

#include "passes/analysis/rank_program.h"

typedef struct {
  AsCollective kind;
  AsAxes axes;
  int tensor_count;
  int64_t bytes;         // as nccl-tests counts them
  double seconds;        // on the links
  double copy_seconds;   // on the compute stream, to pack and unpack
  int64_t staging_bytes; // held from the start through the wait
  bool holds_operands;   // through the wait; if not, the start is their last use
  bool late_results;     // the wait allocates them; if not, they are one buffer from the start
} AsLaunch;

// Describes the launch of `count` collectives, given as indices into the listing's ops.
AsLaunch as_launch_describe(const AsListing *listing, const int *members, int count);

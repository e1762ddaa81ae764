// Predicted times of kernels and collectives.

#pragma once

#include "lib/cluster/cluster.h"

typedef enum {
  AS_ALL_GATHER,
  AS_ALL_REDUCE,
  AS_REDUCE_SCATTER,
  AS_ALL_TO_ALL,
  AS_COLLECTIVE_COUNT
} AsCollective;

// A collective takes `latency_seconds + bytes * seconds_per_byte`. Bytes count as in nccl-tests:
// the gathered buffer for all_gather and reduce_scatter, and one rank's buffer for the others.
typedef struct {
  double latency_seconds;
  double seconds_per_byte;
} AsCollectiveRate;

// The rate when every group that spans `axes` runs the collective at once.
AsCollectiveRate as_cost_collective(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes,
                                    AsCollective kind);

// A roofline: the longer of the arithmetic and the memory traffic, without launch overhead.
double as_cost_compute(const AsCluster *cluster, AsDtype dtype, double flops, double bytes);

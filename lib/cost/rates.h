// Predicted times of kernels and collectives.

#pragma once

#include "lib/cluster/cluster.h"
#include "lib/sharding/collective.h"

// A collective takes `latency_seconds + bytes * seconds_per_byte`. Bytes count as in nccl-tests:
// the gathered buffer for all_gather and reduce_scatter, and one rank's buffer for the others.
typedef struct {
  double latency_seconds;
  double seconds_per_byte;
} AsCollectiveRate;

static inline double as_rate_seconds(AsCollectiveRate rate, int64_t bytes) {
  return rate.latency_seconds + bytes * rate.seconds_per_byte;
}

// The rate when every group that spans `axes` runs the collective at once.
AsCollectiveRate as_cost_collective(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes,
                                    AsHopKind kind);

// A roofline: the longer of the arithmetic and the memory traffic, without launch overhead.
double as_cost_compute(const AsCluster *cluster, AsDtype dtype, double flops, double bytes);

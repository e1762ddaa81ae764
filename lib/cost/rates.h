// Predicted times of kernels and collectives.

#pragma once

#include "lib/cluster/cluster.h"
#include "lib/sharding/rule.h"

// A collective takes `latency_seconds + bytes * seconds_per_byte`, and up to `ramp_seconds` more.
// Bytes count as in nccl-tests: the gathered buffer for all_gather and reduce_scatter, and one
// rank's buffer for the others.
typedef struct {
  double latency_seconds;
  double seconds_per_byte;
  double ramp_seconds; // what the protocol for large messages adds to the latency
} AsCollectiveRate;

// The protocol for small messages takes this many times as long for each byte.
enum { AS_SMALL_MESSAGE_SLOWDOWN = 8 };

// The time under the better protocol.
static inline double as_rate_seconds(AsCollectiveRate rate, int64_t bytes) {
  double seconds = bytes * rate.seconds_per_byte;
  return rate.latency_seconds +
         AS_MIN(seconds + rate.ramp_seconds, AS_SMALL_MESSAGE_SLOWDOWN * seconds);
}

// The rate when every group that spans `axes` runs the collective at once.
AsCollectiveRate as_cost_collective(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes,
                                    AsHopKind kind);

// The rate when each rank sends one tensor to another of its group.
AsCollectiveRate as_cost_send(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes);

double as_cost_peak_flops_per_second(const AsCluster *cluster, AsDtype dtype);

// The time of a kernel on one device, once it has started.
double as_cost_compute(const AsCluster *cluster, AsKernel kernel, AsDtype dtype, double flops,
                       double bytes);

// How many times as long every kernel takes in a job of this mesh's size as on one node.
double as_cost_slowdown(const AsCluster *cluster, const AsMesh *mesh);

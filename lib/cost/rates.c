// Predicts times from a cluster's figures. A collective's bandwidth term is the traffic of NCCL's
// best algorithm for large messages over the slowest link that it uses. Its latency grows with the
// logarithm of the group, as in the trees that NCCL uses for small messages.

#include "lib/cost/rates.h"

#include "lib/cluster/spread.h"

#include <math.h>

// Against a ring on the same links: the rate of a reduction in the switch, and of the many separate
// sends that make an all-to-all between nodes.
static const double switch_reduction_share = 0.88;
static const double scattered_send_share = 0.95;

// The groups of one collective. Speeds are sustained bytes per second.
typedef struct {
  double size;
  double most_local, fewest_local; // members on one node
  double node_count;
  double link_speed;
  double group_network_speed, device_network_speed; // infinite within a node
} Group;

static Group describe_group(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes) {
  AsSpread spread = as_spread_measure(cluster, mesh, axes);
  Group group = {.size = as_mesh_group_size(mesh, axes),
                 .most_local = spread.most_on_a_node,
                 .fewest_local = spread.fewest_on_a_node,
                 .node_count = 1,
                 .link_speed = cluster->link.gb_per_second * cluster->link.efficiency * 1e9,
                 .group_network_speed = INFINITY,
                 .device_network_speed = INFINITY};
  if (spread.group_gb_per_second > 0) {
    group.node_count = fmax(2, ceil(group.size / group.most_local));
    group.group_network_speed = spread.group_gb_per_second * cluster->card.efficiency * 1e9;
    group.device_network_speed = spread.device_gb_per_second * cluster->card.efficiency * 1e9;
  }
  return group;
}

// All but one rank's share of the buffer crosses every link of the ring. Parallel rings leave a
// node through different cards, so the group's cards add up.
static double ring_seconds_per_byte(const Group *g) {
  double speed = fmin(g->most_local > 1 ? g->link_speed : INFINITY, g->group_network_speed);
  return (g->size - 1) / g->size / speed;
}

// Two turns of the ring, unless the switch can add. Then a device sends its buffer and its share of
// the sum. Two nodes can also swap their sums meanwhile; with more, a tree is no better than rings.
static double all_reduce_seconds_per_byte(const Group *g, bool switch_reduces) {
  double ring = 2 * ring_seconds_per_byte(g);
  if (!switch_reduces || g->node_count > 2 || g->fewest_local <= 2)
    return ring;
  double in_switch = (1 + g->node_count / g->fewest_local) / g->link_speed / switch_reduction_share;
  return fmin(ring, fmax(in_switch, 1 / g->group_network_speed));
}

// Each device sends to its node's devices and, at the same time, to the rest through its own card.
static double all_to_all_seconds_per_byte(const Group *g) {
  double near = (g->most_local - 1) / g->link_speed;
  double far = (g->size - g->fewest_local) / (g->device_network_speed * scattered_send_share);
  return fmax(near, far) / g->size;
}

AsCollectiveRate as_cost_collective(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes,
                                    AsHopKind kind) {
  if (as_mesh_group_size(mesh, axes) == 1)
    return (AsCollectiveRate){0};
  Group group = describe_group(cluster, mesh, axes);
  double doublings_us = cluster->link.latency_us * log2(group.most_local) +
                        cluster->card.latency_us * log2(group.node_count);
  AsTraffic traffic = as_hops[kind].traffic;
  int passes = traffic == AS_TRAFFIC_TWO_RINGS ? 2 : 1;
  AsCollectiveRate rate = {.latency_seconds = (cluster->launch_us + passes * doublings_us) * 1e-6};
  if (traffic == AS_TRAFFIC_TWO_RINGS)
    rate.seconds_per_byte = all_reduce_seconds_per_byte(&group, cluster->switch_reduces);
  else if (traffic == AS_TRAFFIC_PAIRWISE)
    rate.seconds_per_byte = all_to_all_seconds_per_byte(&group);
  else
    rate.seconds_per_byte = ring_seconds_per_byte(&group);
  return rate;
}

static double peak_tflops(const AsCluster *cluster, AsDtype dtype) {
  if (cluster->tflops[dtype] > 0)
    return cluster->tflops[dtype];
  return dtype == AS_C128 ? peak_tflops(cluster, AS_F64) : cluster->tflops[AS_F32];
}

double as_cost_compute(const AsCluster *cluster, AsDtype dtype, double flops, double bytes) {
  return fmax(flops / (peak_tflops(cluster, dtype) * cluster->compute_efficiency * 1e12),
              bytes / (cluster->memory_gb_per_second * cluster->memory_efficiency * 1e9));
}

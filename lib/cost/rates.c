// Predicts times from a cluster's figures. A collective's bandwidth term is the traffic of NCCL's
// best algorithm for large messages over the slowest link that it uses. A large message also waits
// at each step of its ring. A small one goes by a protocol with quicker steps, or by a tree.

#include "lib/cost/rates.h"

#include "lib/cluster/spread.h"

#include <math.h>

// Against a ring on the same links: the rate of a reduction in the switch, and of the many separate
// sends that make an all-to-all between nodes.
static const double switch_reduction_share = 0.88;
static const double scattered_send_share = 0.95;
// A ring's step for a small message, against that for a large one.
static const double small_step_share = 0.2;
// The most that the steps of a reduction's tree take, against one step of a ring for each level.
static const double tree_level_steps = 8;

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
  if (cluster->is_direct && group.most_local > 1) // the parts that lead out of the group lie idle
    group.link_speed *= (group.most_local - 1) / (as_cluster_domain_size(cluster) - 1);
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

// Sets the latency and the ramp. Only an all-reduce has a tree to fall back on, and the separate
// sends of an all-to-all between nodes are no quicker for being small.
static AsCollectiveRate find_delays(const AsCluster *cluster, const Group *g, AsTraffic traffic) {
  const AsLink *link = &cluster->link, *card = &cluster->card;
  double tree_us = link->latency_us * log2(g->most_local) + card->latency_us * log2(g->node_count);
  double ring_us = link->step_us * (g->size - g->node_count) + card->step_us * (g->node_count - 1);
  bool scattered = traffic == AS_TRAFFIC_PAIRWISE && g->node_count > 1;
  double small_us = fmax(tree_us, (scattered ? 1 : small_step_share) * ring_us);
  double large_us = ring_us;
  if (traffic == AS_TRAFFIC_TWO_RINGS) {
    small_us = 2 * tree_us;
    large_us = 2 * fmin(ring_us, link->step_us * (g->most_local - 1) +
                                     tree_level_steps * card->step_us * log2(g->node_count));
  }
  return (AsCollectiveRate){.latency_seconds = (cluster->launch_us + small_us) * 1e-6,
                            .ramp_seconds = fmax(0, large_us - small_us) * 1e-6};
}

AsCollectiveRate as_cost_collective(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes,
                                    AsHopKind kind) {
  if (as_mesh_group_size(mesh, axes) == 1)
    return (AsCollectiveRate){0};
  Group group = describe_group(cluster, mesh, axes);
  AsTraffic traffic = as_hops[kind].traffic;
  AsCollectiveRate rate = find_delays(cluster, &group, traffic);
  if (traffic == AS_TRAFFIC_TWO_RINGS)
    rate.seconds_per_byte = all_reduce_seconds_per_byte(&group, cluster->switch_reduces);
  else if (traffic == AS_TRAFFIC_PAIRWISE)
    rate.seconds_per_byte = all_to_all_seconds_per_byte(&group);
  else
    rate.seconds_per_byte = ring_seconds_per_byte(&group);
  return rate;
}

AsCollectiveRate as_cost_send(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes) {
  Group group = describe_group(cluster, mesh, axes);
  bool far = group.node_count > 1;
  if (cluster->is_direct && group.most_local > 1) // one peer gets one part of the link
    group.link_speed /= group.most_local - 1;
  return (AsCollectiveRate){
      (cluster->launch_us + (far ? cluster->card : cluster->link).latency_us) * 1e-6,
      1 / (far ? group.device_network_speed * scattered_send_share : group.link_speed)};
}

double as_cost_peak_flops_per_second(const AsCluster *cluster, AsDtype dtype) {
  if (cluster->tflops[dtype] > 0)
    return cluster->tflops[dtype] * 1e12;
  return as_cost_peak_flops_per_second(cluster, dtype == AS_C128 ? AS_F64 : AS_F32);
}

// A roofline with a rounded corner. A product's traffic grows with the faces of its m x n x k box
// and its arithmetic with the volume, so this is what makes a thin product slow.
double as_cost_compute(const AsCluster *cluster, AsKernel kernel, AsDtype dtype, double flops,
                       double bytes) {
  const double speeds[] = {[AS_KERNEL_PLAIN] = 1,
                           [AS_KERNEL_ATTENTION] = cluster->attention_speed,
                           [AS_KERNEL_CONVOLUTION] = cluster->convolution_speed};
  double peak = as_cost_peak_flops_per_second(cluster, dtype);
  if (kernel == AS_KERNEL_CONVOLUTION && dtype == AS_F32 && cluster->convolves_in_tf32)
    peak = fmax(peak, as_cost_peak_flops_per_second(cluster, AS_BF16) / 2);
  double efficiency = cluster->is_fused ? cluster->fused_efficiency : cluster->compute_efficiency;
  double arithmetic = flops / (peak * efficiency * speeds[kernel]);
  double traffic = bytes / (cluster->memory_gb_per_second * cluster->memory_efficiency * 1e9);
  return fmax(arithmetic, traffic) + cluster->serial_share * fmin(arithmetic, traffic);
}

double as_cost_slowdown(const AsCluster *cluster, const AsMesh *mesh) {
  double ranks = as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
  return 1 + cluster->slowdown * log2(ceil(ranks / cluster->devices_per_node));
}

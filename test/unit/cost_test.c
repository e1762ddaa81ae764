// The cost model on a cluster of round figures, and the spread of groups against a full count.

#include "lib/cluster/spread.h"
#include "lib/cost/rates.h"
#include "lib/support/random.h"
#include "test/unit/suite.h"

#include <math.h>

#define ASSERT_CLOSE(actual, expected) CU_ASSERT_DOUBLE_EQUAL((actual) / (expected), 1, 1e-9)

static const AsCluster round_cluster = {.devices_per_node = 8,
                                        .linked_nodes = 1,
                                        .tflops = {[AS_F32] = 10, [AS_F64] = 5, [AS_BF16] = 100},
                                        .compute_efficiency = 0.5,
                                        .memory_gb_per_second = 1000,
                                        .memory_efficiency = 0.8,
                                        .launch_us = 10,
                                        .link = {200, 0.5, 1},
                                        .pcie_gb_per_second = 15,
                                        .card = {10, 1, 20},
                                        .cards_per_node = 8};

static AsCollectiveRate rate(const AsCluster *cluster, const char *mesh_text, const char *axes_text,
                             AsHopKind kind) {
  AsDiag diag = {0};
  AsMesh mesh;
  AsAxes axes = 0;
  CU_ASSERT(as_mesh_parse(&mesh, mesh_text, NULL, &diag) && as_axes_parse(&mesh, axes_text, &axes));
  as_diag_release(&diag);
  return as_cost_collective(cluster, &mesh, axes, kind);
}

// GB of the buffer each second.
static double speed(const AsCluster *cluster, const char *mesh, const char *axes, AsHopKind kind) {
  return 1e-9 / rate(cluster, mesh, axes, kind).seconds_per_byte;
}

static void a_send_takes_one_link(void) {
  AsDiag diag = {0};
  AsMesh mesh;
  CU_ASSERT(as_mesh_parse(&mesh, "a=4,b=8", NULL, &diag));
  AsCluster cluster = round_cluster;
  ASSERT_CLOSE(1e-9 / as_cost_send(&cluster, &mesh, 1).seconds_per_byte, 10 * 0.95);
  ASSERT_CLOSE(1e-9 / as_cost_send(&cluster, &mesh, 2).seconds_per_byte, 100);
  cluster.is_direct = true;
  ASSERT_CLOSE(1e-9 / as_cost_send(&cluster, &mesh, 2).seconds_per_byte, 100.0 / 7);
  as_diag_release(&diag);
}

static void rings_run_at_the_slowest_link(void) {
  const AsCluster *c = &round_cluster;
  ASSERT_CLOSE(speed(c, "a=4,b=8", "b", AS_ALL_GATHER), 100.0 * 8 / 7);
  ASSERT_CLOSE(speed(c, "a=4,b=8", "b", AS_ALL_REDUCE), 50.0 * 8 / 7);
  ASSERT_CLOSE(speed(c, "a=4,b=8", "a", AS_REDUCE_SCATTER), 10.0 * 4 / 3);
  ASSERT_CLOSE(speed(c, "a=4,b=8", "a,b", AS_ALL_GATHER), 80.0 * 32 / 31);
  ASSERT_CLOSE(speed(c, "a=4,b=2,c=4", "a,c", AS_ALL_GATHER), 40.0 * 16 / 15);
  ASSERT_CLOSE(speed(c, "a=1024,b=1024", "b", AS_ALL_GATHER), 80.0 * 1024 / 1023);
  // The last node holds one rank, and one group of three has a single member past the first node.
  ASSERT_CLOSE(speed(c, "a=9", "a", AS_ALL_GATHER), 10.0 * 9 / 8);
  ASSERT_CLOSE(speed(c, "a=4,b=3", "b", AS_ALL_GATHER), 10.0 * 3 / 2);
}

static void groups_share_the_cards(void) {
  AsCluster c = round_cluster;
  c.cards_per_node = 2;
  ASSERT_CLOSE(speed(&c, "a=4,b=8", "a", AS_ALL_GATHER), 2.5 * 4 / 3);
  ASSERT_CLOSE(speed(&c, "a=4,b=8", "a,b", AS_ALL_GATHER), 20.0 * 32 / 31);
  c.cards_per_node = 32;
  c.pcie_gb_per_second = 35;
  ASSERT_CLOSE(speed(&c, "a=4,b=8", "a", AS_ALL_GATHER), 30.0 * 4 / 3);
}

static void all_to_all_gets_one_card_a_device(void) {
  ASSERT_CLOSE(speed(&round_cluster, "a=8", "a", AS_ALL_TO_ALL), 100.0 * 8 / 7);
  ASSERT_CLOSE(speed(&round_cluster, "a=32", "a", AS_ALL_TO_ALL), 9.5 * 32 / 24);
}

static void a_switch_speeds_only_wide_reductions(void) {
  AsCluster c = round_cluster;
  c.switch_reduces = true;
  ASSERT_CLOSE(speed(&c, "a=8", "a", AS_ALL_REDUCE), 88.0 * 8 / 9);
  ASSERT_CLOSE(speed(&c, "a=2", "a", AS_ALL_REDUCE), 100.0);
  ASSERT_CLOSE(speed(&c, "a=32", "a", AS_ALL_REDUCE), 40.0 * 32 / 31);
}

static void latency_counts_doublings(void) {
  const AsCluster *c = &round_cluster;
  ASSERT_CLOSE(rate(c, "a=4,b=8", "b", AS_ALL_GATHER).latency_seconds, 13e-6);
  ASSERT_CLOSE(rate(c, "a=4,b=8", "a,b", AS_ALL_REDUCE).latency_seconds, 96e-6);
  AsCollectiveRate alone = rate(c, "a=1,b=8", "a", AS_ALL_REDUCE);
  CU_ASSERT(alone.latency_seconds == 0 && alone.seconds_per_byte == 0);
}

static void one_collective_moves_no_more_than_one_for_each_axis(void) {
  static const char *const presets[] = {"h100", "a100", "cpu"};
  static const struct {
    const char *mesh;
    int inner;
  } meshes[] = {{"a=2,b=2", 2}, {"a=2,b=4", 4},    {"a=2,b=8", 8},     {"a=8,b=8", 8},
                {"a=8,b=2", 2}, {"a=16,b=32", 32}, {"a=16,b=4,c=8", 4}};
  for (int i = 0; i < AS_COUNT(presets) * AS_COUNT(meshes) * AS_COLLECTIVE_COUNT; i++) {
    AsHopKind kind = (AsHopKind)(i % AS_COLLECTIVE_COUNT);
    int m = i / AS_COLLECTIVE_COUNT % AS_COUNT(meshes);
    AsCluster c;
    CU_ASSERT(as_cluster_load(&c, presets[i / AS_COLLECTIVE_COUNT / AS_COUNT(meshes)], NULL));
    AsCollectiveRate a = rate(&c, meshes[m].mesh, "a", kind),
                     b = rate(&c, meshes[m].mesh, "b", kind);
    AsCollectiveRate both = rate(&c, meshes[m].mesh, "a,b", kind);
    double outer_share = kind == AS_ALL_GATHER || kind == AS_REDUCE_SCATTER ? meshes[m].inner : 1;
    CU_ASSERT(both.seconds_per_byte <=
              (a.seconds_per_byte / outer_share + b.seconds_per_byte) * (1 + 1e-9));
  }
}

static void a_large_message_waits_at_each_step_of_its_ring(void) {
  AsCluster c = round_cluster;
  c.link.step_us = 10;
  c.card.step_us = 40;
  // The ring's 28 + 3 steps take 400 us, and a fifth of that for a small message.
  AsCollectiveRate ring = rate(&c, "a=32", "a", AS_ALL_GATHER);
  ASSERT_CLOSE(as_rate_seconds(ring, 0), 90e-6);
  ASSERT_CLOSE(as_rate_seconds(ring, 1000), 90e-6 + 8000 * ring.seconds_per_byte);
  ASSERT_CLOSE(as_rate_seconds(ring, 1000000000), 410e-6 + 1e9 * ring.seconds_per_byte);
  ASSERT_CLOSE(rate(&c, "a=32", "a", AS_ALL_TO_ALL).latency_seconds, 410e-6);
  // An all-reduce over 1,024 nodes takes a tree of ten levels.
  AsCollectiveRate tree = rate(&c, "a=8192", "a", AS_ALL_REDUCE);
  ASSERT_CLOSE(tree.latency_seconds + tree.ramp_seconds, (10 + 2 * (70 + 3200)) * 1e-6);
}

static void linked_nodes_need_no_network(void) {
  AsCluster c = round_cluster;
  c.linked_nodes = 4;
  ASSERT_CLOSE(speed(&c, "a=2,b=32", "b", AS_ALL_TO_ALL), 100.0 * 32 / 31);
  ASSERT_CLOSE(speed(&c, "a=2,b=32", "a", AS_ALL_GATHER), 10.0 * 2);
  ASSERT_CLOSE(speed(&c, "a=2,b=32", "a,b", AS_ALL_GATHER), 100.0 * 64 / 63);
}

static void a_group_uses_only_the_direct_links_within_it(void) {
  AsCluster c = round_cluster;
  c.is_direct = true;
  ASSERT_CLOSE(speed(&c, "a=8", "a", AS_ALL_GATHER), 100.0 * 8 / 7);
  ASSERT_CLOSE(speed(&c, "a=4,b=2", "b", AS_ALL_GATHER), 100.0 / 7 * 2);
}

static bool in_one_group(const AsMesh *mesh, AsAxes axes, int first, int second) {
  int a[AS_MAX_AXES], b[AS_MAX_AXES];
  as_mesh_coordinates(mesh, first, a);
  as_mesh_coordinates(mesh, second, b);
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (!(axes >> axis & 1) && a[axis] != b[axis])
      return false;
  return true;
}

// For a cluster with one card a node, which any device can fill.
static AsSpread count_every_rank(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes) {
  int ranks = as_mesh_group_size(mesh, as_mesh_all_axes(mesh)),
      size = as_mesh_group_size(mesh, axes);
  AsSpread spread = {.most_on_a_node = 1, .fewest_on_a_node = size};
  for (int first = 0; first < ranks; first += cluster->devices_per_node) {
    int end = AS_MIN(first + cluster->devices_per_node, ranks), leaving = 0, fewest = size;
    for (int rank = first; rank < end; rank++) {
      int members = 0;
      for (int other = first; other < end; other++)
        members += in_one_group(mesh, axes, rank, other);
      leaving += members < size;
      fewest = AS_MIN(fewest, members);
      spread.most_on_a_node = AS_MAX(spread.most_on_a_node, members);
    }
    double share = leaving ? cluster->card.gb_per_second / leaving * fewest : 0;
    if (leaving && (spread.group_gb_per_second == 0 || share < spread.group_gb_per_second))
      spread.group_gb_per_second = share;
    spread.fewest_on_a_node = AS_MIN(spread.fewest_on_a_node, fewest);
  }
  return spread;
}

static void spread_agrees_with_a_full_count(void) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 2000; trial++) {
    AsCluster cluster = round_cluster;
    cluster.cards_per_node = 1;
    cluster.devices_per_node = 1 + as_random_below(&seed, 16);
    AsMesh mesh = {.axis_count = 1 + as_random_below(&seed, 4)};
    for (int axis = 0; axis < mesh.axis_count; axis++)
      mesh.sizes[axis] = 1 + as_random_below(&seed, 36 / mesh.axis_count);
    AsAxes axes = 1 + (AsAxes)as_random_below(&seed, (1 << mesh.axis_count) - 1);
    AsSpread quick = as_spread_measure(&cluster, &mesh, axes);
    AsSpread full = count_every_rank(&cluster, &mesh, axes);
    CU_ASSERT_EQUAL(quick.most_on_a_node, full.most_on_a_node);
    CU_ASSERT_EQUAL(quick.fewest_on_a_node, full.fewest_on_a_node);
    CU_ASSERT_DOUBLE_EQUAL(quick.group_gb_per_second, full.group_gb_per_second, 1e-9);
  }
}

static void compute_is_a_roofline(void) {
  ASSERT_CLOSE(as_cost_compute(&round_cluster, AS_KERNEL_PLAIN, AS_BF16, 1e12, 8e9), 0.02);
  ASSERT_CLOSE(as_cost_compute(&round_cluster, AS_KERNEL_PLAIN, AS_BF16, 1e12, 80e9), 0.1);
  ASSERT_CLOSE(as_cost_compute(&round_cluster, AS_KERNEL_PLAIN, AS_I64, 1e12, 0), 0.2);
  ASSERT_CLOSE(as_cost_compute(&round_cluster, AS_KERNEL_PLAIN, AS_C128, 1e12, 0), 0.4);
}

static void thin_products_and_attention_run_slower(void) {
  AsCluster c = round_cluster;
  c.serial_share = 0.5;
  c.attention_speed = 0.25;
  ASSERT_CLOSE(as_cost_compute(&c, AS_KERNEL_PLAIN, AS_BF16, 1e12, 8e9), 0.025);
  ASSERT_CLOSE(as_cost_compute(&c, AS_KERNEL_PLAIN, AS_BF16, 1e12, 80e9), 0.11);
  ASSERT_CLOSE(as_cost_compute(&c, AS_KERNEL_ATTENTION, AS_BF16, 1e12, 8e9), 0.085);
}

static void a_convolution_in_float32_takes_tf32_if_the_device_has_it(void) {
  AsCluster c = round_cluster;
  c.convolution_speed = 1;
  c.tflops[AS_F32] = c.tflops[AS_BF16] / 10;
  double half = as_cost_compute(&c, AS_KERNEL_CONVOLUTION, AS_BF16, 1e12, 0);
  ASSERT_CLOSE(as_cost_compute(&c, AS_KERNEL_CONVOLUTION, AS_F32, 1e12, 0), 10 * half);
  c.convolves_in_tf32 = true;
  ASSERT_CLOSE(as_cost_compute(&c, AS_KERNEL_CONVOLUTION, AS_F32, 1e12, 0), 2 * half);
  ASSERT_CLOSE(as_cost_compute(&c, AS_KERNEL_PLAIN, AS_F32, 1e12, 0), 10 * half);
}

static void kernels_slow_as_the_nodes_double(void) {
  AsCluster c = round_cluster;
  c.slowdown = 0.02;
  ASSERT_CLOSE(as_cost_slowdown(&c, &(AsMesh){2, {2, 2}}), 1);
  ASSERT_CLOSE(as_cost_slowdown(&c, &(AsMesh){2, {16, 4}}), 1.06);
}

SUITE(CASE(a_group_uses_only_the_direct_links_within_it),
      CASE(a_large_message_waits_at_each_step_of_its_ring), CASE(linked_nodes_need_no_network),
      CASE(thin_products_and_attention_run_slower), CASE(kernels_slow_as_the_nodes_double),
      CASE(a_convolution_in_float32_takes_tf32_if_the_device_has_it), CASE(a_send_takes_one_link),
      CASE(rings_run_at_the_slowest_link), CASE(groups_share_the_cards),
      CASE(all_to_all_gets_one_card_a_device), CASE(a_switch_speeds_only_wide_reductions),
      CASE(latency_counts_doublings), CASE(one_collective_moves_no_more_than_one_for_each_axis),
      CASE(spread_agrees_with_a_full_count), CASE(compute_is_a_roofline))

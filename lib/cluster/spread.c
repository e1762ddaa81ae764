// Finds how groups lie across nodes without visiting every rank. What a node holds depends only on
// the outermost axis whose coordinate changes within it, and on where in the node that happens. So
// it is enough to look at the nodes around the first few steps of each axis, and at the last node.

#include "lib/cluster/spread.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

// Enough steps to meet every offset within a node of this many devices.
enum { MAX_STEPS = 128 };

typedef struct {
  AsCluster cluster; // with the nodes that the link joins made one
  const AsMesh *mesh;
  AsAxes axes;
  int rank_count, group_size;
  AsSpread spread;
} Survey;

// A device drives the cards that its PCIe link has room for, and part of one if it is slower.
static double device_reach(const AsCluster *cluster) {
  double card = cluster->card.gb_per_second, pcie = cluster->pcie_gb_per_second;
  int fair_share = (cluster->cards_per_node - 1) / cluster->devices_per_node + 1;
  return pcie < card ? pcie : card * fmin(floor(pcie / card), fair_share);
}

// Names a rank's group by its coordinates on the other axes.
static int group_of(const Survey *s, int rank) {
  int group = 0;
  for (int axis = s->mesh->axis_count - 1; axis >= 0; axis--) {
    int size = s->mesh->sizes[axis];
    if (!(s->axes >> axis & 1))
      group = group * size + rank % size;
    rank /= size;
  }
  return group;
}

static int compare_ints(const void *a, const void *b) {
  return *(const int *)a - *(const int *)b;
}

static void visit_node_of(Survey *s, int rank) {
  const AsCluster *cluster = &s->cluster;
  int first = rank - rank % cluster->devices_per_node;
  int count = AS_MIN(cluster->devices_per_node, s->rank_count - first);
  int groups[AS_MAX_NODE_DEVICES];
  for (int i = 0; i < count; i++)
    groups[i] = group_of(s, first + i);
  qsort(groups, (size_t)count, sizeof groups[0], compare_ints);

  int leaving = 0, fewest = s->group_size;
  for (int start = 0, end = 0; start < count; start = end) {
    while (end < count && groups[end] == groups[start])
      end++;
    s->spread.most_on_a_node = AS_MAX(s->spread.most_on_a_node, end - start);
    fewest = AS_MIN(fewest, end - start);
    leaving += end - start < s->group_size ? end - start : 0;
  }
  if (!leaving)
    return;
  double node_speed = cluster->cards_per_node * cluster->card.gb_per_second;
  double each = fmin(device_reach(cluster), node_speed / leaving);
  s->spread.fewest_on_a_node = AS_MIN(s->spread.fewest_on_a_node, fewest);
  s->spread.device_gb_per_second = fmin(s->spread.device_gb_per_second, each);
  s->spread.group_gb_per_second = fmin(s->spread.group_gb_per_second, each * fewest);
}

// Visits the nodes on both sides of each step of an axis, until the steps repeat their offsets.
// Every `size`th step belongs to an outer axis, so an offset may need a second round.
static void visit_steps(Survey *s, int stride) {
  int width = s->cluster.devices_per_node, rounds = 0;
  for (int step = 1; step <= 2 * MAX_STEPS && rounds < 2; step++) {
    int rank = step * stride;
    if (rank >= s->rank_count)
      return;
    visit_node_of(s, rank - 1);
    if (rank % width == 0) {
      visit_node_of(s, rank);
      rounds++;
    }
  }
}

AsSpread as_spread_measure(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes) {
  int width = as_cluster_domain_size(cluster);
  assert(width >= 1 && width <= AS_MAX_NODE_DEVICES);
  int group_size = as_mesh_group_size(mesh, axes);
  Survey s = {.cluster = *cluster,
              .mesh = mesh,
              .axes = axes,
              .rank_count = as_mesh_group_size(mesh, as_mesh_all_axes(mesh)),
              .group_size = group_size,
              .spread = {1, group_size, INFINITY, INFINITY}};
  s.cluster.devices_per_node = width;
  s.cluster.cards_per_node *= cluster->linked_nodes;
  if (s.rank_count > width) {
    visit_node_of(&s, s.rank_count - 1);
    for (int axis = mesh->axis_count - 1, stride = 1; axis >= 0; stride *= mesh->sizes[axis--])
      if (mesh->sizes[axis] > 1)
        visit_steps(&s, stride);
  }
  if (s.spread.fewest_on_a_node == group_size)
    return (AsSpread){.most_on_a_node = group_size, .fewest_on_a_node = group_size};
  return s.spread;
}

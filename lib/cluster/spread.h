// How the groups of a collective lie across nodes, and what share of the network they get.

#pragma once

#include "lib/cluster/cluster.h"

// Each figure is that of the group worst off, since the others wait for it.
typedef struct {
  int most_on_a_node;          // members of one group; the group's size if no group leaves its node
  int fewest_on_a_node;        // the same where they are fewest
  double group_gb_per_second;  // out of a node, for a group's members together; 0 if none leaves
  double device_gb_per_second; // out of a node, for one member
} AsSpread;

// Ranks fill the nodes in order, and every group that spans `axes` communicates at once. Nodes
// that the link joins count as one.
AsSpread as_spread_measure(const AsCluster *cluster, const AsMesh *mesh, AsAxes axes);

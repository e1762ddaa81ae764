// The hardware that a plan is made for: identical nodes of identical devices.

#pragma once

#include "lib/dtype.h"
#include "lib/mesh.h"

typedef struct {
  char device[64];
  int64_t memory_bytes;
  int devices_per_node;
} AsCluster;

// Loads a preset by name, or else an XML file: ours, an NCCL topology or an hwloc one. Whatever
// the file does not say comes from a device preset, and a note in `diag` lists it.
bool as_cluster_load(AsCluster *cluster, const char *preset_or_path, AsDiag *diag);

// Fails if the cluster states fewer devices than the mesh has ranks.
bool as_cluster_check_mesh(const AsCluster *cluster, const AsMesh *mesh, AsDiag *diag);

// The cluster as a document in our own format, which `as_cluster_parse` reads back exactly. This
// is how it travels in the IR.
const char *as_cluster_format(const AsCluster *cluster, AsArena *arena);
bool as_cluster_parse(AsCluster *cluster, const char *xml, size_t bytes, const char *place,
                      AsDiag *diag);

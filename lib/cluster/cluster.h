// The hardware that a plan is made for: identical nodes of identical devices.

#pragma once

#include "lib/sharding/dtype.h"
#include "lib/sharding/mesh.h"

enum { AS_MAX_NODE_DEVICES = 1024, AS_MAX_CLUSTER_FILE_BYTES = 8 << 20 };

// Figures are kept in the units of the file format, so that a cluster survives printing exactly.
// A speed is the vendor's peak in one direction, and an efficiency is the share of it sustained.
typedef struct {
  double gb_per_second;
  double efficiency;
  double latency_us;    // what a collective pays each time its group doubles over this link
  double step_us;       // what a large one pays at each step of its ring
  double compute_share; // of the time that its bytes take, which kernels lose meanwhile
} AsLink;

typedef struct {
  char device[64];
  int64_t memory_bytes;
  int devices_per_node;
  int node_count;  // 0 for as many as the mesh needs
  double slowdown; // of every op, each time the nodes double: ranks keep pace with the slowest

  double tflops[AS_DTYPE_COUNT];             // 0 for a type that runs at the rate of float32
  double compute_efficiency;                 // in a large matrix product
  double fused_efficiency;                   // the same, if `is_fused`
  double attention_speed, convolution_speed; // against such a product
  bool convolves_in_tf32;                    // as cuDNN does by default, at half bfloat16's rate
  double memory_gb_per_second;
  double memory_efficiency;
  double serial_share; // of the shorter of an op's arithmetic and traffic, which the longer leaves
  double op_us;        // to dispatch a kernel and start it
  double update_speed; // of an optimizer's kernels, which only stream, against the memory's usual
  bool is_fused;       // programs go through a compiler that joins elementwise kernels
  double launch_us;    // to start a collective

  AsLink link;         // from one device to the others of its node
  int linked_nodes;    // that the link spans, as in an NVLink domain
  bool is_direct;      // there is no switch: the link is an equal part to each of those others
  bool switch_reduces; // the switch between them can add, as with NVLink SHARP
  double pcie_gb_per_second;
  AsLink card; // one network card
  int cards_per_node;
} AsCluster;

// Loads a preset by name, or else an XML file: ours, an NCCL topology or an hwloc one. Whatever
// the file does not say comes from a device preset, and a note in `diag` lists it.
// "PRESET:FILE" names that preset for a file whose device cannot be recognised.
bool as_cluster_load(AsCluster *cluster, const char *preset_or_path, AsDiag *diag);
// The file that `as_cluster_load` reads, which is the end of its argument, or NULL for a preset.
const char *as_cluster_file(const char *preset_or_path);

// The devices that reach each other without the network.
static inline int as_cluster_domain_size(const AsCluster *cluster) {
  return cluster->devices_per_node * cluster->linked_nodes;
}

// Fails if the cluster states fewer devices than the mesh has ranks.
bool as_cluster_check_mesh(const AsCluster *cluster, const AsMesh *mesh, AsDiag *diag);

// The cluster as a document in our own format, which `as_cluster_parse` reads back exactly. This
// is how it travels in the IR.
const char *as_cluster_format(const AsCluster *cluster, AsArena *arena);
bool as_cluster_parse(AsCluster *cluster, const char *xml, size_t bytes, const char *place,
                      AsDiag *diag);

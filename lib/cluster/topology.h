// One node as a topology file describes it. The NCCL and hwloc readers only gather facts; what to
// make of them, and of their gaps, is decided in one place.

#pragma once

#include "lib/cluster/presets.h"
#include "lib/support/xml.h"

// In these structs, 0 stands for a figure that the file does not give.
typedef struct {
  const xmlNode *node;
  int vendor, pci_id, sm;
  int64_t memory_bytes;
  double pcie_gb_per_second;
  double c2c_gb_per_second;  // to its CPU, which then stands in for PCIe
  double link_gb_per_second; // all its NVLink or xGMI links together
  int peer_count;            // the GPUs that those lead to
  bool has_switch;
  int island; // a GPU that links join it to, on the way to the island's first
} AsGpu;

typedef struct {
  double gb_per_second; // all its ports together
  double pcie_gb_per_second;
  bool is_rdma;
} AsCard;

typedef struct {
  const char *format; // for the note
  AS_LIST(AsGpu) gpus;
  AS_LIST(AsCard) cards;
  int host_count;   // more than 1 if the file holds all the nodes of an NVLink domain
  bool lists_links; // so a GPU with none listed has none
} AsTopology;

// `pci_class` has four hexadecimal digits. A vendor of 0 is unknown.
bool as_pci_is_gpu(int pci_class, int vendor);
bool as_pci_is_card(int pci_class);
bool as_pci_is_rdma(int pci_class, int vendor);

// Appends a GPU, or returns NULL after reporting that there are too many.
AsGpu *as_topology_add_gpu(AsTopology *topology, AsXml *xml, const xmlNode *node);

// Records the links from a GPU to another, or to a switch.
enum { AS_NVSWITCH = -1 };
void as_topology_add_link(AsTopology *topology, int gpu, int peer, double gb_per_second);

// Reads the number that starts an attribute, leaving 0 if the attribute is missing, empty or
// "Unknown", as tools write when the kernel does not tell them.
bool as_topology_read_number(AsXml *xml, const xmlNode *node, const char *attribute, double *value);

bool as_topology_read_nccl(AsTopology *topology, AsXml *xml);
bool as_topology_read_hwloc(AsTopology *topology, AsXml *xml);

// Makes a cluster of such nodes, with notes on what was read and what was assumed. A NULL `preset`
// is chosen by the GPUs.
bool as_topology_resolve(const AsTopology *topology, AsXml *xml, const AsPreset *preset,
                         AsCluster *cluster);

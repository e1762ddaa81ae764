// The devices that we know, each in the node that it is usually sold in.

#pragma once

#include "lib/cluster/cluster.h"

// The share of its PCIe link that a device sustains in a collective, where there is no NVLink.
#define AS_PCIE_EFFICIENCY 0.6

enum { AS_PCI_VENDOR_NVIDIA = 0x10de, AS_PCI_VENDOR_AMD = 0x1002 };

typedef struct {
  AsCluster cluster;
  int vendor;
  int sm;         // CUDA compute capability, times ten
  int pci_ids[2]; // the vendor's device numbers
} AsPreset;

// Whether its devices have links of their own, and do not talk over PCIe.
static inline bool as_preset_has_links(const AsPreset *preset) {
  return preset->cluster.link.gb_per_second != preset->cluster.pcie_gb_per_second ||
         preset->cluster.is_direct;
}

// These return NULL if nothing matches. Names match in any letter case.
const AsPreset *as_preset_find(const char *name);
const AsPreset *as_preset_find_pci_id(int vendor, int pci_id); // a vendor of 0 is any

// The preset of the latest generation that is not after `sm`, or else the oldest. With an `sm`
// of 0, the vendor's first, or else the default.
const AsPreset *as_preset_nearest(int vendor, int sm);

const AsPreset *as_preset_default(void);

// NULL past the last.
const char *as_preset_name(int index);

// Adds the list of presets to the last message.
void as_presets_hint(AsDiag *diag);

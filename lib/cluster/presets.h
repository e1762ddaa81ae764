// The devices that we know, each in the node that it is usually sold in.

#pragma once

#include "lib/cluster/cluster.h"

// The share of its PCIe link that a device sustains in a collective, where there is no NVLink.
#define AS_PCIE_EFFICIENCY 0.6

typedef struct {
  AsCluster cluster;
  int sm;            // CUDA compute capability, times ten
  int pci_ids[2];    // NVIDIA's device numbers
  int plain_card_id; // that of the same chip on a PCIe card, which comes without NVLink
  bool has_nvlink;
} AsPreset;

// These return NULL if nothing matches. Names match in any letter case.
const AsPreset *as_preset_find(const char *name);
const AsPreset *as_preset_find_pci_id(int pci_id);

// The preset of the latest generation that is not after `sm`, or else the oldest.
const AsPreset *as_preset_nearest(int sm);

const AsPreset *as_preset_default(void);

// NULL past the last.
const char *as_preset_name(int index);

// Adds the list of presets to the last message.
void as_presets_hint(AsDiag *diag);

// The table of presets. Peaks are vendors' figures for dense arithmetic, with float32 off the
// tensor cores, as PyTorch runs it by default. Memory is the nominal size in decimal gigabytes,
// which leaves a few percent of the real part to the CUDA context and NCCL. docs/clusters.md says
// which efficiencies and latencies are fitted to measurements and which are estimates.

#include "lib/cluster/presets.h"

#include <strings.h>

#define GB INT64_C(1000000000)

#define GPU_NODE .devices_per_node = 8, .memory_efficiency = 0.85, .launch_us = 10

#define HOPPER_NODE                                                                                \
  GPU_NODE, .tflops = {[AS_F64] = 67,      [AS_F32] = 67,      [AS_F16] = 989, [AS_BF16] = 989,    \
                       [AS_F8E4M3] = 1979, [AS_F8E5M2] = 1979, [AS_I8] = 1979},                    \
      .compute_efficiency = 0.7, .link = {450, 0.78, 6}, .switch_reduces = true,                   \
      .pcie_gb_per_second = 63, .card = {50, 0.97, 25}, .cards_per_node = 8

#define AMPERE_NODE                                                                                \
  GPU_NODE,                                                                                        \
      .tflops = {[AS_F64] = 19.5,                                                                  \
                 [AS_F32] = 19.5,                                                                  \
                 [AS_F16] = 312,                                                                   \
                 [AS_BF16] = 312,                                                                  \
                 [AS_I8] = 624},                                                                   \
      .compute_efficiency = 0.8, .link = {300, 0.76, 8}, .pcie_gb_per_second = 31.5

#define VOLTA_NODE                                                                                 \
  GPU_NODE, .tflops = {[AS_F64] = 7.8, [AS_F32] = 15.7, [AS_F16] = 125},                           \
      .compute_efficiency = 0.75, .memory_gb_per_second = 900, .link = {150, 0.8, 8},              \
      .pcie_gb_per_second = 15.75, .card = {12.5, 0.97, 25}, .cards_per_node = 4

// The first is the default, and the first of each generation stands for it.
static const AsPreset presets[] = {
    {{"h100", 80 * GB, HOPPER_NODE, .memory_gb_per_second = 3350},
     .sm = 90,
     .pci_ids = {0x2330},
     .plain_card_id = 0x2331,
     .has_nvlink = true},
    {{"h200", 141 * GB, HOPPER_NODE, .memory_gb_per_second = 4800},
     .sm = 90,
     .pci_ids = {0x2335},
     .has_nvlink = true},
    {{"a100", 80 * GB, AMPERE_NODE, .memory_gb_per_second = 2039, .card = {25, 0.97, 25},
      .cards_per_node = 8},
     .sm = 80,
     .pci_ids = {0x20b2},
     .plain_card_id = 0x20b5,
     .has_nvlink = true},
    {{"a100-40gb", 40 * GB, AMPERE_NODE, .memory_gb_per_second = 1555, .card = {25, 0.97, 25},
      .cards_per_node = 8},
     .sm = 80,
     .pci_ids = {0x20b0},
     .plain_card_id = 0x20f1,
     .has_nvlink = true},
    {{"v100", 32 * GB, VOLTA_NODE},
     .sm = 70,
     .pci_ids = {0x1db5, 0x1db8},
     .plain_card_id = 0x1db6,
     .has_nvlink = true},
    {{"v100-16gb", 16 * GB, VOLTA_NODE},
     .sm = 70,
     .pci_ids = {0x1db1},
     .plain_card_id = 0x1db4,
     .has_nvlink = true},
    // GeForce cards cannot reach each other directly, so traffic detours through host memory.
    {{"rtx3090", 24 * GB, GPU_NODE,
      .tflops = {[AS_F64] = 0.56, [AS_F32] = 35.6, [AS_F16] = 71, [AS_BF16] = 71, [AS_I8] = 284},
      .compute_efficiency = 0.8, .memory_gb_per_second = 936, .link = {31.5, 0.25, 10},
      .pcie_gb_per_second = 31.5, .card = {12.5, 0.97, 25}, .cards_per_node = 1},
     .sm = 86,
     .pci_ids = {0x2204}},
    // A rank is a process on one core, and gloo joins the ranks over the loopback interface.
    {{"cpu", 16 * GB, .devices_per_node = AS_MAX_NODE_DEVICES,
      .tflops = {[AS_F64] = 0.05, [AS_F32] = 0.1}, .compute_efficiency = 0.7,
      .memory_gb_per_second = 12, .memory_efficiency = 0.85, .launch_us = 100,
      .link = {2, 0.75, 150}, .pcie_gb_per_second = 15.75, .card = {1.25, 0.9, 200},
      .cards_per_node = 1}},
};

const AsPreset *as_preset_find(const char *name) {
  for (int i = 0; i < AS_COUNT(presets); i++)
    if (strcasecmp(presets[i].cluster.device, name) == 0)
      return &presets[i];
  return NULL;
}

const AsPreset *as_preset_find_pci_id(int pci_id) {
  for (int i = 0; i < AS_COUNT(presets); i++)
    for (int j = 0; j < AS_COUNT(presets[i].pci_ids); j++)
      if (pci_id && (presets[i].pci_ids[j] == pci_id || presets[i].plain_card_id == pci_id))
        return &presets[i];
  return NULL;
}

const AsPreset *as_preset_nearest(int sm) {
  const AsPreset *latest = NULL, *oldest = &presets[0];
  for (const AsPreset *preset = presets; preset < presets + AS_COUNT(presets); preset++) {
    if (preset->sm && preset->sm <= sm && (!latest || preset->sm > latest->sm))
      latest = preset;
    if (preset->sm && preset->sm < oldest->sm)
      oldest = preset;
  }
  return latest ? latest : oldest;
}

const AsPreset *as_preset_default(void) {
  return &presets[0];
}

const char *as_preset_name(int index) {
  return index < AS_COUNT(presets) ? presets[index].cluster.device : NULL;
}

void as_presets_hint(AsDiag *diag) {
  const char *names = presets[0].cluster.device;
  for (int i = 1; i < AS_COUNT(presets); i++)
    names = as_arena_format(&diag->arena, "%s, %s", names, presets[i].cluster.device);
  as_diag_hint(diag, "the presets are %s", names);
}

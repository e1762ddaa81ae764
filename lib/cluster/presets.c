// The table of presets. Peaks are vendors' figures for dense arithmetic, with float32 off the
// tensor cores, as PyTorch multiplies by default. Memory is the nominal size in decimal gigabytes,
// which leaves a few percent of the real part to the CUDA context and NCCL. docs/clusters.md says
// which efficiencies and latencies are fitted to measurements and which are estimates.

#include "lib/cluster/presets.h"

#include <strings.h>

#define GB INT64_C(1000000000)

#define GPU                                                                                        \
  .memory_efficiency = 0.7, .serial_share = 0.4, .update_speed = 1.2, .convolution_speed = 0.6,    \
  .op_us = 5, .launch_us = 18, .slowdown = 0.01

// TFLOP/s in floats of 64, 32, 16 and 8 bits. Integers of 8 bits run as those floats do.
#define PEAKS(f64, f32, f16, f8)                                                                   \
  .tflops = {[AS_F64] = (f64),   [AS_F32] = (f32),   [AS_F16] = (f16), [AS_BF16] = (f16),          \
             [AS_F8E4M3] = (f8), [AS_F8E5M2] = (f8), [AS_I8] = (f8)}

// The share of the peak that a large product sustains, in an eager program and in a fused one.
#define PRODUCTS(eager, fused) .compute_efficiency = (eager), .fused_efficiency = (fused)

// What a generation's kernels sustain. For attention PyTorch takes cuDNN's from Hopper on, and
// FlashAttention-2 on Ampere.
#define TF32 GPU, .convolves_in_tf32 = true
#define BLACKWELL TF32, PRODUCTS(0.6, 0.6), .attention_speed = 0.8
#define HOPPER TF32, PRODUCTS(0.61, 0.67), .attention_speed = 0.85
#define AMPERE TF32, PRODUCTS(0.75, 0.75), .attention_speed = 0.7
#define VOLTA GPU, PRODUCTS(0.75, 0.75), .attention_speed = 0.4
#define CDNA3 GPU, PRODUCTS(0.47, 0.47), .attention_speed = 0.5

// Memory, in GB and GB/s.
#define MEMORY(size, speed) .memory_bytes = (size) * GB, .memory_gb_per_second = (speed)

// The devices and network cards of a node, and the GB/s of a card and of a device's path to it.
#define NODE(devices, cards, speed, path)                                                          \
  .devices_per_node = (devices), .cards_per_node = (cards), .card = {speed, 0.97, 4, 10, 0.15},    \
  .pcie_gb_per_second = (path)

// Ways from one device to another, by their GB/s.
#define NVLINK_SHARP(speed, nodes)                                                                 \
  .link = {speed, 0.78, 1, 3.5, 0.2}, .switch_reduces = true, .linked_nodes = (nodes)
#define NVLINK(speed, share) .link = {speed, share, 2, 9, 0.2}, .linked_nodes = 1
#define DIRECT(speed, share) .link = {speed, share, 2, 5, 0.2}, .is_direct = true, .linked_nodes = 1
#define PCIE(speed, share) .link = {speed, share, 5, 12, 0.1}, .linked_nodes = 1

#define H100 HOPPER, PEAKS(67, 67, 989, 1979)
#define A100                                                                                       \
  AMPERE,                                                                                          \
      .tflops = {[AS_F64] = 19.5, [AS_F32] = 19.5, [AS_F16] = 312, [AS_BF16] = 312, [AS_I8] = 624}
#define V100 VOLTA, .tflops = {[AS_F64] = 7.8, [AS_F32] = 15.7, [AS_F16] = 125}
#define V100_PCIE VOLTA, .tflops = {[AS_F64] = 7, [AS_F32] = 14, [AS_F16] = 112}
#define MI300 CDNA3, PEAKS(163.4, 163.4, 1307, 2615), DIRECT(448, 0.72), NODE(8, 8, 50, 63)

#define NVIDIA(capability, ...)                                                                    \
  .vendor = AS_PCI_VENDOR_NVIDIA, .sm = (capability), .pci_ids = {__VA_ARGS__}
#define AMD(...) .vendor = AS_PCI_VENDOR_AMD, .pci_ids = {__VA_ARGS__}

// The first is the default, and the first of each generation or vendor stands for it.
static const AsPreset presets[] = {
    {{"h100", H100, MEMORY(80, 3350), NVLINK_SHARP(450, 1), NODE(8, 8, 50, 63)},
     NVIDIA(90, 0x2330)},
    {{"h100-pcie", HOPPER, PEAKS(51, 51, 756, 1513), MEMORY(80, 2000), PCIE(63, AS_PCIE_EFFICIENCY),
      NODE(8, 2, 25, 63)},
     NVIDIA(90, 0x2331)},
    {{"h100-nvl", HOPPER, PEAKS(60, 60, 835, 1671), MEMORY(94, 3900), PCIE(63, AS_PCIE_EFFICIENCY),
      NODE(8, 2, 25, 63)},
     NVIDIA(90, 0x2321)},
    {{"h200", H100, MEMORY(141, 4800), NVLINK_SHARP(450, 1), NODE(8, 8, 50, 63)},
     NVIDIA(90, 0x2335)},
    {{"gh200", H100, MEMORY(96, 4000), DIRECT(450, 0.78), NODE(4, 4, 25, 450)}, NVIDIA(90, 0x2342)},
    {{"b200", BLACKWELL, PEAKS(37, 75, 2250, 4500), MEMORY(180, 7700), NVLINK_SHARP(900, 1),
      NODE(8, 8, 50, 63)},
     NVIDIA(100, 0x2901)},
    {{"gb200", BLACKWELL, PEAKS(40, 80, 2500, 5000), MEMORY(186, 8000), NVLINK_SHARP(900, 18),
      NODE(4, 4, 50, 225)},
     NVIDIA(100, 0x2941)},
    {{"a100", A100, MEMORY(80, 2039), NVLINK(300, 0.76), NODE(8, 8, 25, 31.5)}, NVIDIA(80, 0x20b2)},
    {{"a100-40gb", A100, MEMORY(40, 1555), NVLINK(300, 0.76), NODE(8, 8, 25, 31.5)},
     NVIDIA(80, 0x20b0)},
    {{"a100-pcie", A100, MEMORY(80, 1935), PCIE(31.5, AS_PCIE_EFFICIENCY), NODE(8, 2, 25, 31.5)},
     NVIDIA(80, 0x20b5)},
    {{"a100-pcie-40gb", A100, MEMORY(40, 1555), PCIE(31.5, AS_PCIE_EFFICIENCY),
      NODE(8, 2, 25, 31.5)},
     NVIDIA(80, 0x20f1)},
    {{"v100", V100, MEMORY(32, 900), NVLINK(150, 0.8), NODE(8, 4, 12.5, 15.75)},
     NVIDIA(70, 0x1db5, 0x1db8)},
    {{"v100-16gb", V100, MEMORY(16, 900), NVLINK(150, 0.8), NODE(8, 4, 12.5, 15.75)},
     NVIDIA(70, 0x1db1)},
    {{"v100-pcie", V100_PCIE, MEMORY(32, 900), PCIE(15.75, AS_PCIE_EFFICIENCY),
      NODE(8, 1, 12.5, 15.75)},
     NVIDIA(70, 0x1db6)},
    {{"v100-pcie-16gb", V100_PCIE, MEMORY(16, 900), PCIE(15.75, AS_PCIE_EFFICIENCY),
      NODE(8, 1, 12.5, 15.75)},
     NVIDIA(70, 0x1db4)},
    {{"l40s", TF32, PRODUCTS(0.6, 0.6), .attention_speed = 0.7, PEAKS(1.4, 91.6, 362, 733),
      MEMORY(48, 864), PCIE(31.5, AS_PCIE_EFFICIENCY), NODE(8, 2, 25, 31.5)},
     NVIDIA(89, 0x26b9)},
    // GeForce cards cannot reach each other directly, so traffic detours through host memory.
    {{"rtx3090", AMPERE,
      .tflops = {[AS_F64] = 0.56, [AS_F32] = 35.6, [AS_F16] = 71, [AS_BF16] = 71, [AS_I8] = 284},
      MEMORY(24, 936), PCIE(31.5, 0.25), NODE(8, 1, 12.5, 31.5)},
     NVIDIA(86, 0x2204)},
    {{"mi300x", MI300, MEMORY(192, 5300)}, AMD(0x74a1, 0x74b5)},
    {{"mi325x", MI300, MEMORY(256, 6000)}, AMD(0x74a5, 0x74b9)},
    // A rank is a process on one core, and the ranks copy through shared memory.
    {{"cpu", 16 * GB, .devices_per_node = AS_MAX_NODE_DEVICES, .linked_nodes = 1,
      .tflops = {[AS_F64] = 0.05, [AS_F32] = 0.1}, PRODUCTS(0.7, 0.7), .attention_speed = 0.6,
      .convolution_speed = 0.7, .serial_share = 1, .update_speed = 1.5, .op_us = 10,
      .memory_gb_per_second = 12, .memory_efficiency = 0.85, .launch_us = 100,
      .link = {4, 0.75, 100, 100, 1}, .pcie_gb_per_second = 15.75, .card = {1.25, 0.9, 200, 200, 1},
      .cards_per_node = 1}},
};

const AsPreset *as_preset_find(const char *name) {
  for (int i = 0; i < AS_COUNT(presets); i++)
    if (strcasecmp(presets[i].cluster.device, name) == 0)
      return &presets[i];
  return NULL;
}

const AsPreset *as_preset_find_pci_id(int vendor, int pci_id) {
  for (const AsPreset *preset = presets; preset < presets + AS_COUNT(presets); preset++)
    for (int i = 0; i < AS_COUNT(preset->pci_ids); i++)
      if (pci_id && preset->pci_ids[i] == pci_id && (!vendor || preset->vendor == vendor))
        return preset;
  return NULL;
}

const AsPreset *as_preset_nearest(int vendor, int sm) {
  for (int i = 0; sm == 0 && i < AS_COUNT(presets); i++)
    if (presets[i].vendor == vendor && vendor)
      return &presets[i];
  if (sm == 0)
    return as_preset_default();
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

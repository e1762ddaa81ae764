"""Asks the devices of a mesh what they are, for a user who has named no cluster."""

import collections
import os
import re
import socket
import warnings

import torch
from torch.distributed.device_mesh import DeviceMesh

from .._shards import gather_objects

_USABLE_SHARE = 0.94  # The CUDA context and NCCL take some of a GPU's memory.

# The first pattern that a device's name matches gives its preset.
_PRESETS = {
    r"GB200|GB300": "gb200",
    r"\bB[23]00": "b200",
    r"GH200": "gh200",
    r"H200": "h200",
    r"H[18]00.*NVL": "h100-nvl",
    r"H[18]00.*PCIe": "h100-pcie",
    r"H[18]00": "h100",
    r"A[18]00.*PCIe.*40GB": "a100-pcie-40gb",
    r"A[18]00.*PCIe": "a100-pcie",
    r"A[18]00.*40GB": "a100-40gb",
    r"A[18]00\b": "a100",
    r"V100.*PCIe": "v100-pcie",
    r"V100": "v100",
    r"L40": "l40s",
    r"RTX 3090": "rtx3090",
    r"MI325": "mi325x",
    r"MI300": "mi300x",
}
# For any other device: the preset from each compute capability on.
_GENERATIONS = {(12, 0): "l40s", (10, 0): "b200", (9, 0): "h100", (8, 9): "l40s", (8, 0): "rtx3090"}


def find_preset(name: str, capability: tuple[int, int]) -> str:
    for pattern, preset in _PRESETS.items():
        if re.search(pattern, name, re.IGNORECASE):
            return preset
    preset = next((x for first, x in _GENERATIONS.items() if capability >= first), "v100-pcie")
    warnings.warn(
        f"no preset describes '{name}', so it is planned for as '{preset}' with its own memory: "
        "measure it with `python -m autoshard calibrate`, and give parallelize that cluster",
        stacklevel=1,
    )
    return preset


def describe_cluster(mesh: DeviceMesh, device: torch.device) -> str:
    """Returns the text of a cluster file, with the least memory that any rank has."""
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        preset = find_preset(gpu.name, (gpu.major, gpu.minor))
        memory_bytes = int(gpu.total_memory * _USABLE_SHARE)
    else:
        preset, memory_bytes = "cpu", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    ranks = gather_objects((socket.gethostname(), preset, memory_bytes), mesh)
    neighbours = collections.Counter(host for host, _, _ in ranks)
    least = min(size // (neighbours[host] if kind == "cpu" else 1) for host, kind, size in ranks)
    return (
        f'<cluster version="2" preset="{ranks[0][1]}"><memory size="{least}"/>'
        f'<nodes devices="{min(neighbours.values())}"/></cluster>'
    )

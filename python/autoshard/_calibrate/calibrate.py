"""Runs the measurements on every rank, and writes the cluster file on the first."""

import contextlib
import errno
import os
import re
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch
import torch.distributed as dist

from .._runtime.launch import LaunchError, join_ranks
from .kernels import Kernels, measure_kernels
from .links import Link, measure_link
from .timing import slowest

_FORMAT_VERSION = 2


def calibrate(path: Path) -> None:
    """Raises LaunchError on every rank if the file cannot be written."""
    join_ranks()
    on_gpu = dist.get_backend() == "nccl"
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    try:
        _write_on_first_rank(path, None, device)  # Fail before the measurements.
        _write_on_first_rank(path, measure_cluster(device), device)
    except LaunchError:
        dist.destroy_process_group()
        raise
    if dist.get_rank() == 0:
        print(f"wrote {path}; use it as --cluster {path}", file=sys.stderr)
    dist.destroy_process_group()


def measure_cluster(device: torch.device) -> str:
    ranks = dist.get_world_size()
    local = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    most, fewest = (abs(int(count)) for count in slowest([local, -local], device))
    if most != fewest:
        raise LaunchError(f"nodes must be alike, but these run from {fewest} to {most} ranks")
    link = network = None
    if local > 1:
        link = measure_link(dist.new_subgroups(local)[0], device)
    if ranks > local:
        rails = [list(range(first, ranks, local)) for first in range(local)]
        group = dist.new_subgroups_by_enumeration(rails)[0]
        network = measure_link(group, device, link.launch_seconds if link else None)
    kernels = measure_kernels(device)
    memory_bytes = -int(slowest([-_find_memory_bytes(device, local)], device)[0])
    name = torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    return format_cluster(name, local, memory_bytes, kernels, link, network)


def _find_memory_bytes(device: torch.device, local_ranks: int) -> int:
    """A GPU's is what its context and NCCL's buffers have left. CPU ranks share the machine's."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # no container, or one with no limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total // local_ranks


def _rate(value: float) -> float:
    """Keeps a speed within the format's range."""
    return min(max(value, 1e-3), 1e6)


def _ratio(value: float) -> float:
    return min(_rate(value), 1e3)


def _add(parent: ElementTree.Element, tag: str, **figures: Any) -> ElementTree.Element:
    attributes = {
        name.replace("_", "-"): f"{value:.4g}" if isinstance(value, float) else str(value)
        for name, value in figures.items()
    }
    return ElementTree.SubElement(parent, tag, attributes)


def _describe_link(link: Link) -> dict[str, float]:
    return {
        "gb_per_second": _rate(link.bytes_per_second / 1e9),
        "efficiency": 1,
        "latency_us": link.latency_seconds * 1e6,
        "step_us": link.step_seconds * 1e6,
        "compute_share": link.compute_share,
    }


def format_cluster(
    name: str,
    devices: int,
    memory_bytes: int,
    kernels: Kernels,
    link: Link | None,
    network: Link | None,
) -> str:
    """Speeds are the sustained ones, so efficiencies are 1. What was not measured is left out."""
    root = ElementTree.Element("cluster", version=str(_FORMAT_VERSION))
    nearest = link or network
    device = _add(
        root,
        "device",
        name=" ".join(re.findall("[A-Za-z0-9]+", name))[:63] or "gpu",
        efficiency=1,
        op_us=kernels.op_seconds * 1e6,
        attention_speed=_ratio(kernels.attention_speed),
        convolution_speed=_ratio(kernels.convolution_speed),
        **({"launch_us": nearest.launch_seconds * 1e6} if nearest else {}),
    )
    for dtype, rate in kernels.flops_per_second.items():
        _add(device, "flops", type=dtype, tera_per_second=_rate(rate / 1e12))
    _add(
        root,
        "memory",
        size=memory_bytes,
        gb_per_second=_rate(kernels.bytes_per_second / 1e9),
        efficiency=1,
        serial_share=kernels.serial_share,
        update_speed=_ratio(kernels.update_speed),
    )
    if link:
        _add(root, "link", **_describe_link(link), switch_reduces=str(link.switch_reduces).lower())
    if network:  # Every rank was sending at once, so each counts as having a card to itself.
        _add(root, "pcie", gb_per_second=_describe_link(network)["gb_per_second"])
        _add(root, "network", cards=devices, **_describe_link(network))
    _add(root, "nodes", devices=devices)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _write_on_first_rank(path: Path, text: str | None, device: torch.device) -> None:
    """Replaces the file whole. With no text, only tries whether that can be done."""
    number = 0
    if dist.get_rank() == 0:
        draft = path.parent / f".{path.name}.{os.getpid()}"
        try:
            if path.is_dir():
                raise OSError(errno.EISDIR, "a folder")
            draft.write_text(text or "", "utf-8")
            if text and path.exists() and not path.is_file():  # a device or a pipe
                path.write_text(text, "utf-8")
            elif text:
                draft.replace(path)
        except OSError as error:
            number = error.errno or errno.EIO
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
    if number := int(slowest([number], device)[0]):
        raise LaunchError(f"cannot write {path}: {os.strerror(number)}")

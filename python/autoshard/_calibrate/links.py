"""Measures collectives as the runtime launches them, within a node or between nodes."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._runtime.transport import Transport, Wait, open_transport
from .kernels import large_product, training_dtype
from .timing import slowest, time_probes

# The bytes of a middling and of a large buffer. Both are past the protocols for small messages.
_SIZES = {"cpu": (2 << 20, 16 << 20), "cuda": (64 << 20, 512 << 20)}
# A switch that adds makes an all-reduce this much quicker than two turns of a ring, or more.
_SWITCH_GAIN = 0.85


class Link(NamedTuple):
    bytes_per_second: float
    launch_seconds: float
    latency_seconds: float  # each time that the group doubles
    step_seconds: float
    compute_share: float
    switch_reduces: bool


class _Buffers:
    """What a rank sends and receives in a collective of about `size` bytes."""

    def __init__(self, transport: Transport, size: int, device: torch.device) -> None:
        self.transport = transport
        self.counts = [max(size // 4 // transport.size, 1)] * transport.size
        self.whole = torch.zeros(sum(self.counts), device=device)
        self.part = torch.zeros(self.counts[0], device=device)

    def gather(self) -> Wait:
        return self.transport.all_gather(torch.empty_like(self.whole), self.part, self.counts)

    def scatter(self) -> Wait:
        result = torch.empty_like(self.part)
        return self.transport.reduce_scatter(result, self.whole, self.counts, "sum")

    def reduce(self) -> None:
        self.transport.all_reduce(self.whole, self.whole, "sum")()

    def two_rings(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        for start in self.gather, self.scatter:
            wait = start()
            meanwhile()
            wait()


def _time_launch(buffers: _Buffers, device: torch.device) -> float:
    best = math.inf
    for _ in range(100):
        start = time.perf_counter()
        wait = buffers.gather()
        best = min(best, time.perf_counter() - start)
        wait()
    return slowest([best], device)[0]


def fit_line(sizes: tuple[int, int], seconds: tuple[float, float]) -> tuple[float, float]:
    """Returns the delay and the seconds per byte. Neither is negative, whatever the noise."""
    mean = seconds[1] / sizes[1]
    slope = min(max((seconds[1] - seconds[0]) / (sizes[1] - sizes[0]), mean / 2), mean)
    return seconds[1] - slope * sizes[1], slope


def measure_link(group: Any, device: torch.device, launch_seconds: float | None = None) -> Link:
    """Every rank calls this at once, each with its own group of one size."""
    transport = open_transport(group, device.type)
    ranks, sizes = transport.size, _SIZES[device.type]
    tiny, middling, large = (_Buffers(transport, size, device) for size in (0, *sizes))
    product = large_product(training_dtype(device), device).run
    rough = time_probes({"large": large.two_rings, "product": product}, device)
    repeats = math.ceil(rough["large"] / rough["product"])  # twice as long as one ring

    def compute() -> None:
        for _ in range(repeats):
            product()

    probes = {
        "tiny": tiny.two_rings,
        "middling": middling.two_rings,
        "large": large.two_rings,
        "reduce": large.reduce,
        "compute": compute,
        "both": lambda: large.two_rings(compute),
    }
    seconds = time_probes(probes, device)
    if launch_seconds is None:
        launch_seconds = min(_time_launch(tiny, device), seconds["tiny"] / 2)
    delay, slope = fit_line(sizes, (seconds["middling"] / 2, seconds["large"] / 2))
    lost_seconds = seconds["both"] / 2 - seconds["compute"]
    return Link(
        (ranks - 1) / ranks / slope,
        launch_seconds,
        max(seconds["tiny"] / 2 - launch_seconds, 0) / math.log2(ranks),
        max(delay - launch_seconds, 0) / (ranks - 1),
        min(max(lost_seconds / (slope * sizes[1]), 0), 1),
        device.type == "cuda" and seconds["reduce"] < _SWITCH_GAIN * seconds["large"],
    )

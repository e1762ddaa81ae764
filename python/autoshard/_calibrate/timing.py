"""Times work that all ranks do at once, as they do in training."""

import math
import time
from collections.abc import Callable, Mapping

import torch
import torch.distributed as dist

Probe = Callable[[], object]

_ROUNDS = 9
# Long enough for a clock to settle under load, and for the timer's own cost to vanish.
_BURST_SECONDS = {"cpu": 0.02, "cuda": 0.1}


def slowest(values: list[float], device: torch.device) -> list[float]:
    """Returns the largest of each value over the ranks."""
    shared = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.tolist()


def time_burst(probe: Probe, repeats: int, device: torch.device) -> float:
    """Returns this rank's seconds for one call, out of `repeats` in a row."""
    slowest([0], device)  # Ranks start together, on idle devices.
    start = time.perf_counter()
    for _ in range(repeats):
        probe()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def time_probes(probes: Mapping[str, Probe], device: torch.device) -> dict[str, float]:
    """Returns each probe's seconds on the slowest rank.

    Other jobs only ever add time, so a rank's best round counts. The probes take turns, so that a
    busy spell does not fall on one alone.
    """
    for probe in probes.values():
        probe()
    first = slowest([time_burst(probe, 1, device) for probe in probes.values()], device)
    repeats = [math.ceil(_BURST_SECONDS[device.type] / seconds) for seconds in first]
    best = [math.inf] * len(probes)
    for _ in range(_ROUNDS):
        for i, probe in enumerate(probes.values()):
            best[i] = min(best[i], time_burst(probe, repeats[i], device))
    return dict(zip(probes, slowest(best, device), strict=True))

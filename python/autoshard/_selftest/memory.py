"""Measures memory by the allocator's own account, so that kernels' scratch counts too."""

import gc
import itertools
from collections.abc import Callable

import torch


def measure_peak(step: Callable[[], object], device: torch.device) -> int:
    """Returns the most bytes that `step` adds to what was allocated before it."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    assert profile.kineto_results
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(changes, initial=0))

"""Accumulates gradients as partial sums, and reduces them after the last microbatch.

The sums wait in `.grad` as partial DTensors, so they have the right value at every moment, and
`zero_grad` clears them.
"""

import collections
from collections.abc import Iterable

import torch
from torch.distributed.tensor import DTensor

from .._grid import Grid

_BUCKET_BYTES = 25 << 20


def is_pending(parameter: torch.Tensor) -> bool:
    gradient = parameter.grad
    return isinstance(gradient, DTensor) and any(p.is_partial() for p in gradient.placements)


def make_pending(parameters: Iterable[torch.Tensor], grid: Grid) -> None:
    """Turns gradients that are already reduced into partial sums, so that more can be added."""
    for parameter in parameters:
        gradient = parameter.grad
        if isinstance(gradient, DTensor) and not is_pending(parameter):
            entries = grid.placement_of(gradient, "a gradient").split(",")
            local = gradient.to_local()
            if any(e == "R" and grid.device_mesh.get_local_rank(i) for i, e in enumerate(entries)):
                local.zero_()
            placement = ",".join(entries).replace("R", "P(sum)")
            parameter.grad = grid.wrap(local, gradient.shape, placement)


def reduce_pending(parameters: Iterable[torch.Tensor], grid: Grid) -> None:
    """Reduces in buckets, each of one dtype and one set of axes."""
    buckets = collections.defaultdict(list)
    filled: collections.Counter[tuple[str, torch.dtype]] = collections.Counter()
    for parameter in parameters:
        if isinstance(parameter.grad, DTensor) and is_pending(parameter):
            source = ",".join(
                "P(sum)" if p.is_partial() else "R" for p in parameter.grad.placements
            )
            kind = source, parameter.dtype
            # Whole sizes give every rank the same buckets.
            filled[kind] += parameter.numel() * parameter.element_size()
            buckets[source, parameter.dtype, filled[kind] // _BUCKET_BYTES].append(parameter)
    for (source, _, _), members in buckets.items():
        _reduce_bucket(members, source, grid)


def _reduce_bucket(parameters: list[torch.Tensor], source: str, grid: Grid) -> None:
    parts = [p.grad.to_local() for p in parameters if isinstance(p.grad, DTensor)]
    axes = ",".join(
        a for a, entry in zip(grid.axes, source.split(","), strict=True) if entry != "R"
    )
    flat = torch.cat([part.flatten() for part in parts])
    flat = grid.mesh.all_reduce(flat, axes, (len(flat),), source, grid.replicated)
    totals = flat.split([part.numel() for part in parts])
    for parameter, part, total in zip(parameters, parts, totals, strict=True):
        assert isinstance(parameter, DTensor)
        part.copy_(total.view_as(part))
        parameter.grad = DTensor(part, parameter._spec, requires_grad=False)

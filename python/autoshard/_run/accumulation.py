"""Accumulates gradients as partial sums, and reduces them after the last microbatch.

The sums wait in `.grad` as partial DTensors, so they have the right value at every moment, and
`zero_grad` clears them.
"""

import collections
from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._grid import Grid, make_partial
from .._runtime.placement import AxisEntry


def is_pending(parameter: torch.Tensor) -> bool:
    gradient = parameter.grad
    return isinstance(gradient, DTensor) and any(p.is_partial() for p in gradient.placements)


def make_pending(parameters: Iterable[torch.Tensor], grid: Grid) -> None:
    """Turns gradients that are already reduced into partial sums, so that more can be added."""
    for parameter in parameters:
        gradient = parameter.grad
        if isinstance(gradient, DTensor) and not is_pending(parameter):
            local = gradient.to_local()
            axes = enumerate(gradient.placements)
            if any(p.is_replicate() and grid.device_mesh.get_local_rank(i) for i, p in axes):
                local.zero_()
            placement = make_partial(grid.placement_of(gradient, "a gradient"))
            parameter.grad = grid.wrap(local, gradient.shape, placement)


def reduce_pending(
    parameters: Iterable[torch.Tensor], grid: Grid, bucket_bytes: int
) -> list[dict[str, Any]]:
    """Reduces in buckets, each of one dtype and one set of axes. Returns a row for each launch."""
    buckets = collections.defaultdict(list)
    filled: collections.Counter[tuple[str, torch.dtype]] = collections.Counter()
    for parameter in parameters:
        if isinstance(parameter.grad, DTensor) and is_pending(parameter):
            axes = zip(grid.axes, parameter.grad.placements, strict=True)
            partial = [axis for axis, placement in axes if placement.is_partial()]
            source = grid.place_on(partial, AxisEntry("P", reduction="sum"))
            kind = source, parameter.dtype
            # Whole sizes give every rank the same buckets.
            filled[kind] += parameter.numel() * parameter.element_size()
            buckets[source, parameter.dtype, filled[kind] // max(bucket_bytes, 1)].append(parameter)
    return [_reduce_bucket(members, source, grid) for (source, _, _), members in buckets.items()]


def _reduce_bucket(parameters: list[torch.Tensor], source: str, grid: Grid) -> dict[str, Any]:
    parts = [p.grad.to_local() for p in parameters if isinstance(p.grad, DTensor)]
    flat = torch.cat([part.flatten() for part in parts])
    axes = ",".join(
        name for name, entry in zip(grid.axes, source.split(","), strict=True) if entry != "R"
    )
    members = axes, (flat.dtype, (len(flat),), source, grid.replicated)
    grid.mesh.all_reduce(members, flat, in_place=True).wait()
    totals = flat.split([part.numel() for part in parts])
    for parameter, part, total in zip(parameters, parts, totals, strict=True):
        assert isinstance(parameter, DTensor)
        part.copy_(total.view_as(part))
        parameter.grad = DTensor(part, parameter._spec, requires_grad=False)
    return {"kind": "all_reduce", "axis": axes, "bytes": flat.nbytes, "tensors": len(parts)}

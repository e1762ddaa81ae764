"""Local forms of embedding bags, for a part of a table and some of the bags."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .kernels import Tensors, aten, wide_dtype

_BAG_SUM, _BAG_MEAN, _BAG_MAX = 0, 1, 2


class _Entries(NamedTuple):
    """The entries of an embedding bag that fall in a rank's rows and bags."""

    positions: torch.Tensor  # among all the entries
    rows: torch.Tensor  # local
    bags: torch.Tensor  # local
    sizes: torch.Tensor  # of each local bag, over all rows, without padding


def _bag_of_each(indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    positions = torch.arange(len(indices), device=indices.device)
    return torch.searchsorted(offsets.long().contiguous(), positions, right=True) - 1


def _find_entries(
    indices: torch.Tensor,
    offsets: torch.Tensor,
    row_count: int,
    *,
    bag_count: int,
    row_offset: int,
    bag_offset: int,
    padding_idx: int,
) -> _Entries:
    bags, rows = _bag_of_each(indices, offsets) - bag_offset, indices.long() - row_offset
    counted = (bags >= 0) & (bags < bag_count) & (indices != padding_idx)
    positions = (counted & (rows >= 0) & (rows < row_count)).nonzero().flatten()
    sizes = torch.bincount(bags[counted], minlength=bag_count)
    return _Entries(positions, rows[positions], bags[positions], sizes)


def _pool(
    weight: torch.Tensor, entries: _Entries, mode: int, scales: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns each bag's sum, or its maximum and the rows that give it. Empty bags give zeros."""
    shape = len(entries.sizes), weight.shape[1]
    if not (weight.numel() and len(entries.rows)):
        return weight.new_zeros(shape), entries.rows.new_zeros(shape)
    starts = torch.searchsorted(entries.bags, torch.arange(shape[0], device=weight.device))
    scales = None if scales is None else scales[entries.positions]
    out, _, _, winners = aten._embedding_bag(
        weight, entries.rows, starts, False, mode, False, scales
    )
    return out, winners


def bags(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    *,
    mode: int,
    shapes: Sequence[Sequence[int]],
    per_sample_weights: torch.Tensor | None = None,
    peak: torch.Tensor | None = None,
    first: torch.Tensor | None = None,
    **part: int,
) -> Tensors:
    """Pools a part of a table for some of the bags. `shapes` are those of the other results.

    For a maximum over split rows, `peak` and `first` are what the ranks have agreed on.
    """
    entries = _find_entries(indices, offsets, len(weight), **part)
    if peak is not None and first is not None:
        empty = first == len(indices)
        out = peak.masked_fill(empty, 0).to(weight.dtype)
        winners = torch.nn.functional.pad(indices, (0, 1))[first]
    elif mode == _BAG_MAX:
        out, winners = _pool(weight, entries, mode)
    else:
        out, _ = _pool(weight, entries, _BAG_SUM, per_sample_weights)
        winners = indices.new_zeros(shapes[2])
    if mode == _BAG_MEAN:
        out /= entries.sizes.clamp(min=1).unsqueeze(1)
    bag_of, count = _bag_of_each(indices, offsets), shapes[1][0]
    sizes = torch.bincount(bag_of[indices != part["padding_idx"]], minlength=count)[:count]
    index_dtype = torch.promote_types(indices.dtype, offsets.dtype)
    return out, *(x.to(index_dtype) for x in (bag_of[: shapes[0][0]], sizes, winners))


def bags_max(
    weight: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor, **part: int
) -> torch.Tensor:
    """Returns each bag's maximum over the local rows, or -inf if it has none of them."""
    entries = _find_entries(indices, offsets, len(weight), **part)
    absent = torch.bincount(entries.bags, minlength=len(entries.sizes)) == 0
    out, _ = _pool(weight, entries, _BAG_MAX)
    return out.masked_fill_(absent.unsqueeze(1), -math.inf).to(wide_dtype(weight))


def bags_first_max(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    *,
    peak: torch.Tensor,
    **part: int,
) -> torch.Tensor:
    """Returns the position of the first local entry that gives `peak`, or the count of entries."""
    entries = _find_entries(indices, offsets, len(weight), **part)
    if not len(entries.rows):
        return torch.full_like(peak, len(indices), dtype=torch.int64)
    out, winners = _pool(weight, entries, _BAG_MAX)
    keys, order = (entries.bags * len(weight) + entries.rows).sort(stable=True)
    winners += torch.arange(len(out), device=out.device).unsqueeze(1) * len(weight)
    found = torch.searchsorted(keys, winners).clamp_(max=len(keys) - 1)
    lost = (keys[found] != winners) | (out < peak)
    return entries.positions[order][found].masked_fill_(lost, len(indices))


def bags_backward(
    grad: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    *,
    mode: int,
    row_count: int,
    winners: torch.Tensor,
    per_sample_weights: torch.Tensor | None = None,
    **part: int,
) -> torch.Tensor:
    """Returns some bags' term of the gradient of a part of a table."""
    entries = _find_entries(indices, offsets, row_count, bag_count=len(grad), **part)
    if mode == _BAG_MAX:
        rows = winners.long() - part["row_offset"]
        nearest = rows.clamp(0, row_count - 1)
        grad = grad.masked_fill((rows != nearest) | (entries.sizes == 0).unsqueeze(1), 0)
        return grad.new_zeros((row_count, grad.shape[1])).scatter_add_(0, nearest, grad)
    if mode == _BAG_MEAN:
        grad = grad / entries.sizes.clamp(min=1).unsqueeze(1)
    scales = None if per_sample_weights is None else per_sample_weights[entries.positions]
    lookups = entries.rows, entries.bags, entries.sizes, entries.sizes
    result: torch.Tensor = aten._embedding_bag_dense_backward(
        grad.contiguous(), *lookups, row_count, False, _BAG_SUM, scales
    )
    return result


def bags_weights_backward(
    grad: torch.Tensor,
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    **part: int,
) -> torch.Tensor:
    """Returns a rank's term of the gradient of the per-sample weights."""
    entries = _find_entries(indices, offsets, len(weight), bag_count=len(grad), **part)
    result = grad.new_zeros(len(indices))
    if len(entries.rows):
        result[entries.positions] = aten._embedding_bag_per_sample_weights_backward(
            grad, weight, entries.rows, offsets.long(), entries.bags, _BAG_SUM
        )
    return result

"""Local forms of slicing and indexing a dimension that is split.

A rank serves the indices that fall in its part, which starts at an offset. A lookup gives zeros for
the other indices, so that the ranks' results add up.
"""

import functools
from collections.abc import Sequence

import torch

from .kernels import aten

_Indices = Sequence[torch.Tensor | None]


def piece(x: torch.Tensor, *, dim: int, index: int, count: int) -> torch.Tensor:
    """Returns one of `count` equal pieces."""
    size = x.shape[dim] // count
    return x.narrow(dim, index * size, size)


def piece_scatter(x: torch.Tensor, source: torch.Tensor, **which: int) -> torch.Tensor:
    result = x.clone(memory_format=torch.contiguous_format)
    piece(result, **which).copy_(source)
    return result


def piece_backward(grad: torch.Tensor, *, dim: int, index: int, count: int) -> torch.Tensor:
    result = grad.new_zeros((*grad.shape[:dim], grad.shape[dim] * count, *grad.shape[dim + 1 :]))
    piece(result, dim=dim, index=index, count=count).copy_(grad)
    return result


def _locate(index: torch.Tensor, offset: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the nearest local index to each, and where that is another rank's."""
    local = index - offset
    nearest = local.clamp(0, size - 1)
    return nearest, local != nearest


def _along(vector: torch.Tensor, dim: int, x: torch.Tensor) -> torch.Tensor:
    return vector.reshape(-1, *[1] * (x.dim() - 1 - dim))


def embedding_rows(weight: torch.Tensor, indices: torch.Tensor, *, row_offset: int) -> torch.Tensor:
    if not weight.numel():
        return weight.new_zeros((*indices.shape, weight.shape[1]))
    rows, elsewhere = _locate(indices, row_offset, len(weight))
    return torch.embedding(weight, rows).masked_fill_(elsewhere.unsqueeze(-1), 0)


def embedding_rows_backward(
    grad_output: torch.Tensor,
    indices: torch.Tensor,
    *,
    row_offset: int,
    row_count: int,
    padding_idx: int = -1,
) -> torch.Tensor:
    """Returns the gradient of a shard of a table's rows. `padding_idx` is a row of the table."""
    if not row_count or not grad_output.numel():
        return grad_output.new_zeros((row_count, grad_output.shape[-1]))
    rows = indices - row_offset
    # Every index to be skipped goes to one extra row, which serves as the padding.
    rows.masked_fill_((rows < 0) | (rows >= row_count) | (indices == padding_idx), row_count)
    grad: torch.Tensor = aten.embedding_dense_backward(
        grad_output, rows, row_count + 1, row_count, False
    )
    return grad[:row_count]


def gather_part(x: torch.Tensor, *, dim: int, index: torch.Tensor, offset: int) -> torch.Tensor:
    index, elsewhere = _locate(index, offset, x.shape[dim])
    return x.gather(dim, index).masked_fill_(elsewhere, 0)


def scatter_add_part(
    x: torch.Tensor, *, dim: int, index: torch.Tensor, src: torch.Tensor, offset: int
) -> torch.Tensor:
    index, elsewhere = _locate(index, offset, x.shape[dim])
    return x.scatter_add(dim, index, src[tuple(map(slice, index.shape))].masked_fill(elsewhere, 0))


def index_select_part(
    x: torch.Tensor, *, dim: int, index: torch.Tensor, offset: int
) -> torch.Tensor:
    index, elsewhere = _locate(index, offset, x.shape[dim])
    return x.index_select(dim, index).masked_fill_(_along(elsewhere, dim, x), 0)


def index_add_part(
    x: torch.Tensor,
    *,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    offset: int,
    alpha: float = 1,
) -> torch.Tensor:
    index, elsewhere = _locate(index, offset, x.shape[dim])
    return x.index_add(dim, index, source.masked_fill(_along(elsewhere, dim, x), 0), alpha=alpha)


def _locate_all(
    x: torch.Tensor, indices: _Indices, place: Sequence[Sequence[int]]
) -> tuple[_Indices, torch.Tensor]:
    """Like `_locate`, with a mask that broadcasts over x[indices]. Indices may be negative.

    `place` has the offset and the whole size of each dimension.
    """
    nearest, masks, dims = list(indices), [], []
    for dim, (index, (offset, size)) in enumerate(zip(indices, place, strict=True)):
        if index is not None:
            nearest[dim], mask = _locate(index + size * (index < 0), offset, x.shape[dim])
            masks.append(mask)
            dims.append(dim)
    elsewhere = functools.reduce(torch.logical_or, masks)
    before = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    return nearest, elsewhere.reshape((*elsewhere.shape, *[1] * (x.dim() - len(dims) - before)))


def index_part(
    x: torch.Tensor, *, indices: _Indices, place: Sequence[Sequence[int]]
) -> torch.Tensor:
    indices, elsewhere = _locate_all(x, indices, place)
    picked: torch.Tensor = aten.index.Tensor(x, indices)
    return picked.masked_fill_(elsewhere, 0)


def index_put_part(
    x: torch.Tensor, *, indices: _Indices, values: torch.Tensor, place: Sequence[Sequence[int]]
) -> torch.Tensor:
    """Adds the values."""
    indices, elsewhere = _locate_all(x, indices, place)
    added = torch.where(elsewhere, values.new_zeros(()), values)
    result: torch.Tensor = aten.index_put(x, indices, added, True)
    return result

"""Products that run in pieces, each beside the collective of another piece.

A tensor's rows are seen as [groups, count, rest], and piece `index` is [:, index]. PyTorch's
batched product reads and writes such a view where it lies.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch


def take_piece(x: torch.Tensor, *, index: int, count: int, shape: Sequence[int]) -> torch.Tensor:
    return x.reshape(count, *shape)[index]


def join_pieces(*pieces: torch.Tensor, groups: int, shape: Sequence[int]) -> torch.Tensor:
    return torch.stack([piece.reshape(groups, -1) for piece in pieces], 1).view(tuple(shape))


def multiply_piece(
    piece: torch.Tensor,
    weight: torch.Tensor,
    *,
    rows: Sequence[int],
    out: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    transposed: int = 0,
    index: int,
    count: int,
    groups: int,
    **scales: Any,
) -> torch.Tensor:
    """Writes some rows of a product. The first piece makes the result, with sizes (*rows, n)."""
    weight = weight.T if transposed else weight
    if out is None:
        out = piece.new_empty((*rows, weight.shape[1]))
    place = groups, count, index
    terms = None if bias is None else _select(bias.expand_as(out), *place)
    _multiply(piece.reshape(groups, -1, len(weight)), weight, terms, _select(out, *place), scales)
    return out


def piece_of_product(
    x: torch.Tensor,
    weight: torch.Tensor,
    *,
    shape: Sequence[int],
    bias: torch.Tensor | None = None,
    transposed: int = 0,
    index: int,
    count: int,
    groups: int,
    **scales: Any,
) -> torch.Tensor:
    weight = weight.T if transposed else weight
    out, place = x.new_empty(tuple(shape)), (groups, count, index)
    terms = None if bias is None else _select(bias.expand(*x.shape[:-1], weight.shape[1]), *place)
    _multiply(_select(x, *place), weight, terms, out.view(groups, -1, weight.shape[1]), scales)
    return out


def _select(x: torch.Tensor, groups: int, count: int, index: int) -> torch.Tensor:
    rest = math.prod(x.shape[:-1]) // (groups * count)
    return x.reshape(groups, count, rest, x.shape[-1])[:, index]


def _multiply(
    x: torch.Tensor,
    weight: torch.Tensor,
    terms: torch.Tensor | None,
    out: torch.Tensor,
    scales: dict[str, Any],
) -> None:
    weights = weight.expand(len(x), -1, -1)
    if terms is None:
        torch.bmm(x, weights, out=out)
    else:
        torch.baddbmm(terms, x, weights, out=out, **scales)

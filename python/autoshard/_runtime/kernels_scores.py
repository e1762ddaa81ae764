"""Attention from its scores, a block of rows at a time, for what no fused kernel can do on shards.

That is mostly dropout on a CPU, or where the backward op is split unlike the forward op. It must
still repeat the draws, so each is a hash of a seed and of the score's index in the whole tensor.
Keys and values have a head for each query head.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from .kernels import Tensors, wide_dtype

# The offset and the whole size of the queries' batch, heads and rows.
Place = Sequence[Sequence[int]]

_BLOCK_SCORES = 1 << 22
_DRAW_BITS = 24


class _Block(NamedTuple):
    rows: slice
    scores: torch.Tensor  # scaled and masked
    kept: torch.Tensor | float  # what dropout multiplies each probability by


def _draw(seed: torch.Tensor | int, counters: torch.Tensor) -> torch.Tensor:
    """SplitMix64, in signed arithmetic that wraps. Returns the top bits."""
    x = counters * (0x9E3779B97F4A7C15 - (1 << 64)) + seed
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ ((x >> shift) & ((1 << 64 - shift) - 1))) * (factor - (1 << 64))
    return (x >> 64 - _DRAW_BITS) & ((1 << _DRAW_BITS) - 1)


def _whole_indices(scores: torch.Tensor, place: Place, first_row: int) -> torch.Tensor:
    indices = torch.zeros((), dtype=torch.int64, device=scores.device)
    batch, heads, (row_offset, rows) = place
    whole = batch, heads, (row_offset + first_row, rows), (0, scores.shape[3])
    for held, (offset, size) in zip(scores.shape, whole, strict=True):
        indices = indices[..., None] * size + torch.arange(held, device=scores.device) + offset
    return indices


def _rows_of(mask: torch.Tensor, rows: slice) -> torch.Tensor:
    return mask[..., rows, :] if mask.dim() > 1 and mask.shape[-2] > 1 else mask


def score_blocks(
    query: torch.Tensor,
    key: torch.Tensor,
    mask: torch.Tensor | None,
    causal_offset: int | None,
    scale: float | None,
    dropout_p: float,
    seed: torch.Tensor | None,
    place: Place,
) -> Iterator[_Block]:
    """If attention is causal, `causal_offset` is the row of the first query."""
    key = key.to(wide_dtype(query)) * (query.shape[-1] ** -0.5 if scale is None else scale)
    step = max(_BLOCK_SCORES // math.prod(key.shape[:3]), 1)
    number = 0 if seed is None else seed.flatten()[0].long()
    for start in range(0, query.shape[2], step):
        rows = slice(start, start + step)
        scores = query[:, :, rows].to(key.dtype) @ key.mT
        if mask is not None and mask.dtype == torch.bool:
            scores.masked_fill_(~_rows_of(mask, rows), -math.inf)
        elif mask is not None:
            scores += _rows_of(mask, rows)
        if causal_offset is not None:
            future = scores.new_ones(scores.shape[2:], dtype=torch.bool)
            scores.masked_fill_(future.triu_(causal_offset + start + 1), -math.inf)
        kept: torch.Tensor | float = 1.0
        if dropout_p:
            draws = _draw(number, _whole_indices(scores, place, start))
            kept = (draws >= dropout_p * (1 << _DRAW_BITS)).to(key.dtype) / (1 - dropout_p or 1)
        yield _Block(rows, scores, kept)


def attend_unfused(
    blocks: Iterable[_Block], value: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output and the logsumexp. Both are 0 in a row that sees no key."""
    outs, sums, wide = [], [], value.to(wide_dtype(value))
    for _, scores, kept in blocks:
        logsumexp = scores.logsumexp(-1, keepdim=True)
        logsumexp.masked_fill_(logsumexp == -math.inf, 0)
        outs.append((scores.sub_(logsumexp).exp_().mul_(kept) @ wide).to(value.dtype))
        sums.append(logsumexp.squeeze(-1))
    return torch.cat(outs, 2), torch.cat(sums, 2)


def attend_unfused_backward(
    blocks: Iterable[_Block],
    grad_out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    logsumexp: torch.Tensor,
    scale: float | None,
    bias: torch.Tensor | None,
) -> Tensors:
    """Returns the gradients of query, key and value, and of `bias` if it is given."""
    wide, scale = wide_dtype(query), query.shape[-1] ** -0.5 if scale is None else scale
    operands = [x for x in (query, key, value, bias) if x is not None]
    grads = [x.new_zeros(x.shape, dtype=wide) for x in operands]
    key, value = key.to(wide), value.to(wide)
    for rows, scores, kept in blocks:
        grad = grad_out[:, :, rows].to(wide)
        shares = scores.sub_(logsumexp[:, :, rows, None]).exp_()
        grads[2] += (shares * kept).mT @ grad
        mean = (grad * out[:, :, rows]).sum(-1, keepdim=True)
        grad_scores = (grad @ value.mT).mul_(kept).sub_(mean).mul_(shares)
        grads[0][:, :, rows] = grad_scores @ key * scale
        grads[1] += grad_scores.mT @ query[:, :, rows].to(wide) * scale
        if bias is not None:
            part = _rows_of(grads[3], rows)
            part += grad_scores.sum_to_size(part.shape)
    return tuple(grad.to(x.dtype) for grad, x in zip(grads, operands, strict=True))

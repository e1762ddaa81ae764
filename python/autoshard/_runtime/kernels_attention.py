"""Local forms of attention, on any device. Tensors are [batch, head, row, feature]."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .kernels import Tensors, draw_seed, seeded, wide_dtype
from .kernels_fused import Kernel, Operands, attend_fused, attend_fused_backward, choose_kernel
from .kernels_scores import Place, attend_unfused, attend_unfused_backward, score_blocks


class _Shard(NamedTuple):
    """A rank's part of an attention op. Head counts tell if queries are grouped.

    The queries are the rows from `query_offset` on, and the keys have every row. If `head_offset`
    is given, the queries are the heads from there on, the keys have every head, and query head h
    uses key head h // group_size. Dropout needs the queries' `place`.
    """

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    attn_mask: torch.Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False
    query_offset: int = 0
    head_offset: int | None = None
    group_size: int | None = None
    place: Place = ()
    mask_grad: int = 0

    def split(self) -> list[tuple[slice, Operands]]:
        """Returns the key rows and the operands of each call of a fused kernel."""
        query, key, value, mask = self[:4]
        heads = _key_heads(query, self.head_offset, self.group_size)
        key, value = key[:, heads], value[:, heads]
        mask, blocks = _key_blocks(query, key, mask, self.is_causal, self.query_offset)
        scale = query.shape[-1] ** -0.5 if self.scale is None else self.scale
        options = scale, self.dropout_p, bool(self.mask_grad)
        return [
            (rows, Operands(query, key[:, :, rows], value[:, :, rows], mask, causal, *options))
            for rows, causal in blocks
        ]

    def find_owners(self) -> torch.Tensor:
        """Returns the key head that each query head uses."""
        size = self.group_size or self.query.shape[1] // self.key.shape[1]
        return _head_of_each(self.query, self.head_offset or 0, size)

    def score(self, keys: torch.Tensor, seed: torch.Tensor | None) -> Any:
        causal = self.query_offset if self.is_causal else None
        return score_blocks(
            self.query, keys, self.attn_mask, causal, self.scale, self.dropout_p, seed, self.place
        )


class _Draws(NamedTuple):
    """What fused kernels drew for their dropout. It takes the place of the op's seeds."""

    kernels: Sequence[Kernel]
    place: Place
    shape: Sequence[int]


def attention(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output and the logsumexp. It has the arguments of `_Shard`, but no dropout."""
    return _attend(_Shard(*args, **kwargs), None, True)[:2]


def attention_as_traced(
    *, others: Sequence[tuple[Sequence[int], torch.dtype]], split_alike: int = 0, **arguments: Any
) -> tuple[Any, ...]:
    """Stands in for a CUDA kernel. `others` describes the results that it has after the output.

    The first of them is the logsumexp, and the rest tell the backward op what dropout drew. A fused
    kernel's draws depend on the shard, so one drops only if that op is `split_alike`.
    """
    shard, seed = _Shard(**arguments), None
    (shape, dtype), *rest = others
    if shard.dropout_p:
        seed = shard.query.new_full((), draw_seed(), dtype=torch.int64)
        position = [offset for offset, _ in shard.place]
        out, logsumexp, kernels = seeded(position, _attend, shard, seed, bool(split_alike))
    else:
        out, logsumexp, kernels = _attend(shard, None, True)
    if shape[2] > out.shape[2]:
        logsumexp = torch.nn.functional.pad(logsumexp, (0, shape[2] - out.shape[2]))
    states: list[Any]
    if seed is None:
        states = [out.new_zeros(shape, dtype=dtype) for shape, dtype in rest]
    elif kernels:
        states = [_Draws(kernels, shard.place, shard.query.shape)] * len(rest)
    else:
        states = [seed.expand(tuple(shape)).to(dtype, copy=True) for shape, dtype in rest]
    return out, logsumexp[:, :, : shape[2]].reshape(shape).to(dtype), *states


def _choose_kernels(calls: Sequence[tuple[slice, Operands]]) -> list[Kernel]:
    """Returns one for each call, or none at all."""
    kernels = [kernel for _, operands in calls if (kernel := choose_kernel(operands))]
    return kernels if len(kernels) == len(calls) else []


def _attend(
    shard: _Shard, seed: torch.Tensor | None, may_fuse: bool
) -> tuple[torch.Tensor, torch.Tensor, list[Kernel]]:
    query, key, value = shard[:3]
    if not query.numel() or not key.numel():
        out = query.new_zeros((*query.shape[:-1], value.shape[-1]))
        return out, query.new_zeros(query.shape[:-1], dtype=wide_dtype(query)), []
    calls = shard.split() if may_fuse else []
    if not (kernels := _choose_kernels(calls)):
        owners = shard.find_owners()
        out, logsumexp = attend_unfused(shard.score(key[:, owners], seed), value[:, owners])
        return out, logsumexp, []
    out, logsumexp, kernels[0] = attend_fused(kernels[0], calls[0][1])
    if len(calls) > 1:
        other_out, other_logsumexp, kernels[1] = attend_fused(kernels[1], calls[1][1])
        logsumexp = merge_attention(out, logsumexp, other_out, other_logsumexp)
    return out, logsumexp, kernels


def merge_attention(
    out: torch.Tensor, logsumexp: torch.Tensor, other: torch.Tensor, other_logsumexp: torch.Tensor
) -> torch.Tensor:
    """Mixes the result for other keys into `out`, and returns the logsumexp of both."""
    share = torch.sigmoid(other_logsumexp - logsumexp).unsqueeze(-1)
    out.mul_(1 - share).addcmul_(other, share)
    return torch.logaddexp(logsumexp, other_logsumexp)


def attention_backward(
    grad_out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    logsumexp: torch.Tensor,
    *,
    seed: torch.Tensor | _Draws | None = None,
    **options: Any,
) -> Tensors:
    """Returns the gradient of the queries, and their terms of the keys' and values' gradients.

    With `mask_grad`, their term of the mask's gradient follows.
    """
    shard = _Shard(query, key, value, **options)
    bias = shard.attn_mask if shard.mask_grad else None
    if not query.numel() or not key.numel():
        return tuple(x.new_zeros(x.shape) for x in (query, key, value, bias) if x is not None)
    results = grad_out, out, logsumexp.flatten(2)[:, :, : query.shape[2]]
    if isinstance(seed, _Draws):
        if (seed.place, seed.shape) != (shard.place, query.shape):
            raise ValueError("attention with dropout is split unlike its forward op: plan it again")
        return _differentiate(shard, seed.kernels, shard.split(), results)
    calls = [] if shard.dropout_p else shard.split()
    if kernels := _choose_kernels(calls):
        return _differentiate(shard, kernels, calls, results)
    owners = shard.find_owners()
    keys, values = key[:, owners], value[:, owners]
    grads = attend_unfused_backward(
        shard.score(keys, seed), grad_out, query, keys, values, *results[1:], shard.scale, bias
    )
    sums = (x.new_zeros(x.shape).index_add_(1, owners, grads[i]) for i, x in ((1, key), (2, value)))
    return grads[0], *sums, *grads[3:]


def _differentiate(
    shard: _Shard,
    kernels: Sequence[Kernel],
    calls: Sequence[tuple[slice, Operands]],
    results: Tensors,
) -> Tensors:
    """`results` are the output's gradient, the output and the logsumexp."""
    query, key, value, mask = shard[:4]
    is_whole = shard.head_offset is None and calls[0][0] == slice(None)
    totals = [] if is_whole else [key.new_zeros(key.shape), value.new_zeros(value.shape)]
    heads, grad_query = _key_heads(query, shard.head_offset, shard.group_size), None
    for kernel, (rows, operands) in zip(kernels, calls, strict=True):
        term, *terms = attend_fused_backward(kernel, operands, *results)
        grad_query = term if grad_query is None else grad_query.add_(term)
        for total in totals:
            targets = torch.arange(key.shape[1], device=key.device)[heads]
            total[:, :, rows].index_add_(1, targets, terms.pop(0))
    assert grad_query is not None
    if mask is not None and shard.mask_grad:  # There is then one call, whose mask may be larger.
        terms[-1] = terms[-1].sum_to_size(mask.shape)
    return grad_query, *totals, *terms


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    query_offset: int = 0,
    head_offset: int | None = None,
    group_size: int | None = None,
) -> torch.Tensor:
    """The composite op, with the offsets of `attention`."""
    if not (query.numel() and key.numel() and value.numel()):
        kept = 3 if enable_gqa or head_offset is not None else 2
        batch = torch.broadcast_shapes(*(x.shape[:-kept] for x in (query, key, value)))
        return query.new_zeros((*batch, *query.shape[-kept:-1], value.shape[-1]))
    if head_offset is not None:
        heads = _key_heads(query, head_offset, group_size)
        key, value, enable_gqa = key[:, heads], value[:, heads], True
    if is_causal and (query_offset or attn_mask is not None):
        fusable = (
            query.dim() == key.dim() == 4
            and key.shape == value.shape
            and query.shape[0] == key.shape[0]
            and query.shape[1] % key.shape[1] == 0
        )
        if fusable and attn_mask is None and not dropout_p:
            return attention(
                query, key, value, is_causal=True, scale=scale, query_offset=query_offset
            )[0]
        attn_mask, is_causal = _hide_future(query, key, attn_mask, query_offset), False
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _head_of_each(query: torch.Tensor, head_offset: int, group_size: int) -> torch.Tensor:
    return (torch.arange(query.shape[1], device=query.device) + head_offset) // group_size


def _key_heads(
    query: torch.Tensor, head_offset: int | None, group_size: int | None
) -> slice | torch.Tensor:
    """Returns key heads that the local query heads share evenly, as a slice if there is one."""
    if head_offset is None:
        return slice(None)
    if not group_size:
        raise ValueError("head_offset needs group_size")
    heads = [(head_offset + head) // group_size for head in range(query.shape[1])]
    even = len({heads.count(head) for head in heads}) == 1
    return slice(heads[0], heads[-1] + 1) if even else _head_of_each(query, head_offset, group_size)


def _key_blocks(
    query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor | None, causal: bool, offset: int
) -> tuple[torch.Tensor | None, list[tuple[slice, bool]]]:
    """Returns an additive mask, and for each kernel call its key rows and whether it is causal."""
    if not causal or not offset:
        return _additive(mask, query.dtype), [(slice(None), causal)]
    if mask is not None:
        # A mask may hide a whole block from a row, and kernels then give a logsumexp of 0.
        return _hide_future(query, key, mask, offset), [(slice(None), False)]
    if offset >= key.shape[2]:
        return None, [(slice(None), False)]
    return None, [(slice(offset), False), (slice(offset, offset + query.shape[2]), True)]


def _additive(mask: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return mask.new_full(mask.shape, -math.inf, dtype=dtype).masked_fill_(mask, 0)


def _hide_future(
    query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor | None, offset: int
) -> torch.Tensor:
    """Returns an additive mask that is causal too."""
    future = query.new_full((query.shape[-2], key.shape[-2]), -math.inf).triu_(offset + 1)
    mask = _additive(mask, query.dtype)
    return future if mask is None else mask + future

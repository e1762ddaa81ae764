"""Local forms of attention, on any device. Tensors are [batch, head, row, feature]."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .kernels import Tensors, aten, wide_dtype
from .kernels_scores import Place, attend_unfused, attend_unfused_backward, score_blocks


def attention(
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
    seed: torch.Tensor | None = None,
    place: Place = (),
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns fused attention's output and logsumexp. Head counts tell if queries are grouped.

    The queries are the rows from `query_offset` on, and the keys have every row. If `head_offset`
    is given, the queries are the heads from there on, the keys have every head, and query head h
    uses key head h // group_size. Dropout needs a `seed` and the queries' `place`.
    """
    if not query.numel() or not key.numel():
        out = query.new_zeros((*query.shape[:-1], value.shape[-1]))
        return out, query.new_zeros(query.shape[:-1], dtype=wide_dtype(query))
    if dropout_p or not _has_fused_kernel(query, value):
        causal = query_offset if is_causal else None
        owners = _head_of_each(query, key, head_offset, group_size)
        scores = score_blocks(
            query, key[:, owners], attn_mask, causal, scale, dropout_p, seed, place
        )
        return attend_unfused(scores, value[:, owners])
    heads = _key_heads(query, head_offset, group_size)
    key, value = key[:, heads], value[:, heads]
    mask, blocks = _key_blocks(query, key, attn_mask, is_causal, query_offset)
    (out, logsumexp), *others = (
        _attend(query, key[:, :, rows], value[:, :, rows], mask, causal, scale)
        for rows, causal in blocks
    )
    for other_out, other_logsumexp in others:
        share = torch.sigmoid(other_logsumexp - logsumexp).unsqueeze(-1)
        out.mul_(1 - share).addcmul_(other_out, share)
        logsumexp = torch.logaddexp(logsumexp, other_logsumexp)
    return out, logsumexp


def attention_as_traced(
    *, others: Sequence[tuple[Sequence[int], torch.dtype]], **arguments: Any
) -> Tensors:
    """Stands in for a CUDA kernel. `others` describes the results that it has after the output.

    The first of them is the logsumexp. The seed of the dropout fills the rest.
    """
    seed = torch.randint(1 << 62, (), device="cpu") if arguments.get("dropout_p") else None
    out, logsumexp = attention(**arguments, seed=seed)
    (shape, dtype), *rest = others
    logsumexp = torch.nn.functional.pad(logsumexp, (0, max(shape[2] - out.shape[2], 0)))
    state = torch.zeros(()) if seed is None else seed
    return (
        out,
        logsumexp[:, :, : shape[2]].reshape(shape).to(dtype),
        *(state.to(out.device, dtype).repeat(tuple(shape)) for shape, dtype in rest),
    )


def attention_backward(
    grad_out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    logsumexp: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    query_offset: int = 0,
    head_offset: int | None = None,
    group_size: int | None = None,
    seed: torch.Tensor | None = None,
    place: Place = (),
    mask_grad: int = 0,
) -> Tensors:
    """Returns the gradient of the queries, and their terms of the keys' and values' gradients.

    With `mask_grad`, their term of the mask's gradient follows.
    """
    bias = attn_mask if mask_grad else None
    if not query.numel() or not key.numel():
        return tuple(x.new_zeros(x.shape) for x in (query, key, value, bias) if x is not None)
    logsumexp = logsumexp.flatten(2)[:, :, : query.shape[2]]
    if dropout_p or mask_grad or not _has_fused_kernel(query, value):
        causal = query_offset if is_causal else None
        owners = _head_of_each(query, key, head_offset, group_size)
        keys, values = key[:, owners], value[:, owners]
        scores = score_blocks(query, keys, attn_mask, causal, scale, dropout_p, seed, place)
        grads = attend_unfused_backward(
            scores, grad_out, query, keys, values, out, logsumexp, scale, bias
        )
        sums = (
            x.new_zeros(x.shape).index_add_(1, owners, grads[i]) for i, x in ((1, key), (2, value))
        )
        return grads[0], *sums, *grads[3:]
    heads = _key_heads(query, head_offset, group_size)
    used_key, used_value = key[:, heads], value[:, heads]
    mask, blocks = _key_blocks(query, key, attn_mask, is_causal, query_offset)

    def differentiate(rows: slice, causal: bool) -> Tensors:
        block = used_key[:, :, rows], used_value[:, :, rows]
        return _attend_backward(grad_out, query, *block, out, logsumexp, mask, causal, scale)

    if head_offset is None and blocks[0][0] == slice(None):
        return differentiate(*blocks[0])
    grad_query = None
    totals = key.new_zeros(key.shape), value.new_zeros(value.shape)
    targets = torch.arange(key.shape[1], device=key.device)[heads]
    for rows, causal in blocks:
        term, *terms = differentiate(rows, causal)
        grad_query = term if grad_query is None else grad_query.add_(term)
        for total in totals:
            total[:, :, rows].index_add_(1, targets, terms.pop(0))
    assert grad_query is not None
    return grad_query, *totals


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


def _has_fused_kernel(query: torch.Tensor, value: torch.Tensor) -> bool:
    return query.shape[-1] == value.shape[-1] if query.is_cpu else query.dtype != torch.float64


def _head_of_each(
    query: torch.Tensor, key: torch.Tensor, head_offset: int | None, group_size: int | None
) -> torch.Tensor:
    """Returns the key head that each query head uses."""
    heads = torch.arange(query.shape[1], device=query.device) + (head_offset or 0)
    return heads // (group_size or query.shape[1] // key.shape[1])


def _key_heads(
    query: torch.Tensor, head_offset: int | None, group_size: int | None
) -> slice | list[int]:
    """Returns key heads that the local query heads share evenly, as a slice if there is one."""
    if head_offset is None:
        return slice(None)
    if not group_size:
        raise ValueError("head_offset needs group_size")
    heads = [(head_offset + head) // group_size for head in range(query.shape[1])]
    even = len({heads.count(head) for head in heads}) == 1
    return slice(heads[0], heads[-1] + 1) if even else heads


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


def _dense_rows(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """Fused kernels hand rows to BLAS, and do not check their strides."""
    return [
        x
        if x.stride(-1) == 1 and x.stride(-2) >= x.shape[-1]
        else x.clone(memory_format=torch.contiguous_format)
        for x in tensors
    ]


def _cpu_mask(mask: torch.Tensor | None) -> torch.Tensor | None:
    if mask is None:
        return None
    mask = mask[(None,) * (4 - mask.dim())]
    return mask if mask.stride(-1) == 1 else mask.contiguous()


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
    scale: float | None,
) -> Tensors:
    query, key, value = _dense_rows(query, key, value)
    if query.is_cpu:
        kernel = aten._scaled_dot_product_flash_attention_for_cpu
        return tuple(kernel(query, key, value, 0.0, causal, attn_mask=_cpu_mask(mask), scale=scale))
    if _suits_flash(query, key, value, mask, causal):
        kernel = aten._scaled_dot_product_flash_attention
        return tuple(kernel(query, key, value, 0.0, causal, scale=scale)[:2])
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    out, logsumexp, _, _ = aten._scaled_dot_product_efficient_attention(
        *_efficient_operands(query, key, value, mask), True, 0.0, causal, scale=scale
    )
    return out[..., : value.shape[-1]], logsumexp[..., : query.shape[2]]


def _attend_backward(
    grad_out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    logsumexp: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
    scale: float | None,
) -> Tensors:
    grad_out, query, key, value, out = tensors = _dense_rows(grad_out, query, key, value, out)
    if query.is_cpu:
        kernel = aten._scaled_dot_product_flash_attention_for_cpu_backward
        mask = _cpu_mask(mask)
        return tuple(kernel(*tensors, logsumexp, 0.0, causal, attn_mask=mask, scale=scale))
    unused = torch.zeros((), dtype=torch.int64, device=query.device)  # Dropout's random state.
    if _suits_flash(query, key, value, mask, causal):
        kernel = aten._scaled_dot_product_flash_attention_backward
        lengths = None, None, query.shape[2], key.shape[2]
        logsumexp = logsumexp.contiguous()
        return tuple(
            kernel(*tensors, logsumexp, *lengths, 0.0, causal, unused, unused, scale=scale)
        )
    grads = aten._scaled_dot_product_efficient_attention_backward(
        _pad_to(grad_out, 8),
        *_efficient_operands(query, key, value, mask),
        _pad_to(out, 8).transpose(1, 2).contiguous().transpose(1, 2),
        _pad_to(logsumexp, 32, math.inf).contiguous(),
        unused,
        unused,
        0.0,
        [True, True, True, False],
        causal,
        scale=query.shape[-1] ** -0.5 if scale is None else scale,
    )
    return grads[0][..., : query.shape[-1]], *(
        grad[..., : x.shape[-1]].unflatten(1, (x.shape[1], -1)).sum(2)
        for grad, x in zip(grads[1:3], (key, value), strict=True)
    )


def _suits_flash(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
) -> bool:
    # Flash attention aligns the causal diagonal with the last key, not the first. Above 192
    # features, some GPUs have only its forward kernel.
    if (causal and query.shape[2] != key.shape[2]) or query.shape[-1] % 8 or query.shape[-1] > 192:
        return False
    cuda = torch.backends.cuda
    return cuda.can_use_flash_attention(cuda.SDPAParams(query, key, value, mask, 0.0, causal, True))


def _efficient_operands(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None
) -> tuple[torch.Tensor | None, ...]:
    """The memory-efficient kernel needs equal head counts, aligned rows and a 4-D mask."""
    if (group_size := query.shape[1] // key.shape[1]) > 1:
        key, value = (x.repeat_interleave(group_size, 1) for x in (key, value))
    if mask is not None:
        length = key.shape[2]
        mask = _pad_to(mask.to(query.dtype).expand(*mask.shape[:-1], length), 16).contiguous()
        mask = mask[..., :length].expand(*query.shape[:-1], length)
    return _pad_to(query, 8), _pad_to(key, 8), _pad_to(value, 8), mask


def _pad_to(x: torch.Tensor, multiple: int, fill: float = 0.0) -> torch.Tensor:
    missing = -x.shape[-1] % multiple
    return torch.nn.functional.pad(x, (0, missing), value=fill) if missing else x

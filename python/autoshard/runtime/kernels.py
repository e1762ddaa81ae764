"""Local forms of the ops that depend on where a shard lies, or that fail on an empty one.

Arguments are named as in the ATen schemas. Tensors of attention are [batch, head, row, feature].
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

aten = torch.ops.aten

_REDUCE_NONE, _REDUCE_MEAN = 0, 1
_BAG_SUM, _BAG_MEAN, _BAG_MAX = 0, 1, 2
_Tensors = tuple[torch.Tensor, ...]


def unless_empty(
    size: int,
    results: Sequence[tuple[Sequence[int], torch.dtype, str]],
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Calls `function`, or if `size` is 0 builds its results from (shape, dtype, fill)."""
    if size:
        return function(*args, **kwargs)
    device = kwargs.get("device") or _first_device([*args, *kwargs.values()])
    filled = tuple(
        torch.full(shape, _fill_value(fill, dtype), dtype=dtype, device=device)
        for shape, dtype, fill in results
    )
    return filled[0] if len(filled) == 1 else filled


def seeded(
    position: Sequence[int], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Calls a random `function` for the shard at `position`, under a seed of its own.

    Every rank takes one number from the CPU generator and nothing more, whatever the size of its
    shard. So generators that start in the same state stay in the same state.
    """
    seed = hash((int(torch.randint(1 << 62, (), device="cpu")), *position)) % (1 << 63)
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        return function(*args, **kwargs)
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def tensors(results: Any, positions: Sequence[int] | None = None) -> list[Any]:
    """The tensors and numbers among what an op returned, or just those at `positions`."""
    if isinstance(results, torch.Tensor | int | float | complex):
        return [results]
    if positions is not None:
        # A guard that skips the kernel makes only the wanted results.
        results = [results[i] for i in positions] if len(results) > len(positions) else results
    return [tensor for result in results if result is not None for tensor in tensors(result)]


def _first_device(values: Sequence[Any]) -> torch.device | None:
    for value in values:
        if isinstance(value, torch.Tensor):
            return value.device
        if isinstance(value, list | tuple) and (device := _first_device(value)):
            return device
    return None


def _fill_value(fill: str, dtype: torch.dtype) -> float:
    if fill == "zero":
        return 0
    if dtype == torch.bool:
        return {"lowest": False, "highest": True}[fill]
    if dtype.is_floating_point:
        return {"lowest": -math.inf, "highest": math.inf}[fill]
    return {"lowest": torch.iinfo(dtype).min, "highest": torch.iinfo(dtype).max}[fill]


def view_as_complex(self: torch.Tensor) -> torch.Tensor:
    """The view needs strides and an offset that a shard may lack."""
    return torch.view_as_complex(self.clone(memory_format=torch.contiguous_format))


# Statistics. Each `line_` kernel gives a rank's term, in float32 or wider, with `dims` at size 1.


def _wide(x: torch.Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def line_sum(x: torch.Tensor, *, dims: list[int]) -> torch.Tensor:
    return x.sum(dims, keepdim=True, dtype=_wide(x))


def line_max(x: torch.Tensor, *, dims: list[int]) -> torch.Tensor:
    if not x.numel():
        return line_sum(x, dims=dims).fill_(-math.inf)
    return x.amax(dims, keepdim=True).to(_wide(x))


def line_exp_sum(x: torch.Tensor, *, peak: torch.Tensor, dims: list[int]) -> torch.Tensor:
    return line_sum((x - peak).exp_(), dims=dims)


def line_square_sum(
    x: torch.Tensor, *, total: torch.Tensor, count: int, dims: list[int]
) -> torch.Tensor:
    return line_sum((x - total / count).square_(), dims=dims)


def line_product_sum(
    grad: torch.Tensor, *, input: torch.Tensor, mean: torch.Tensor, dims: list[int]
) -> torch.Tensor:
    return line_sum((input - _by_channel(mean, input)).mul_(grad), dims=dims)


def line_nans(extremes: torch.Tensor, *, new_dims: list[int]) -> torch.Tensor:
    for dim in new_dims:
        extremes = extremes.unsqueeze(dim)
    return extremes.isnan().to(_wide(extremes))


def spread_nans(extremes: torch.Tensor, *, nans: torch.Tensor) -> torch.Tensor:
    return extremes.masked_fill(nans.view(extremes.shape) > 0, math.nan)


def log_softmax_part(x: torch.Tensor, *, peak: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
    return (x - peak).sub_(total.log()).to(x.dtype)


def log_softmax_part_backward(
    grad: torch.Tensor, output: torch.Tensor, *, total: torch.Tensor
) -> torch.Tensor:
    return output.to(total.dtype, copy=True).exp_().mul_(-total).add_(grad).to(grad.dtype)


def _by_channel(vector: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return vector.to(_wide(x)).reshape(1, len(vector), *[1] * (x.dim() - 2))


def batch_norm_part(
    x: torch.Tensor,
    *,
    total: torch.Tensor,
    squares: torch.Tensor,
    count: int,
    momentum: float,
    eps: float,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    running_mean: torch.Tensor | None = None,
    running_var: torch.Tensor | None = None,
    saved_dtype: torch.dtype | None = None,
) -> torch.Tensor | _Tensors:
    """Normalises some of `count` samples. With `saved_dtype`, returns the statistics too."""
    mean, invstd = total / count, (squares / count + eps).rsqrt()
    out = (x - mean).mul_(invstd if weight is None else invstd * _by_channel(weight, x))
    out = (out if bias is None else out.add_(_by_channel(bias, x))).to(x.dtype)
    if saved_dtype is None:
        return out
    updates = (running_mean, mean), (running_var, squares / (count - 1))
    return (
        out,
        *(saved.flatten().to(saved_dtype) for saved in (mean, invstd)),
        *(
            (old * (1 - momentum) + new.flatten() * momentum).to(old.dtype)
            for old, new in updates
            if old is not None
        ),
    )


def batch_norm_part_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    *,
    total: torch.Tensor,
    products: torch.Tensor,
    count: int,
    mean: torch.Tensor,
    invstd: torch.Tensor,
    output_mask: Sequence[bool],
    last_dtype: torch.dtype,
    weight: torch.Tensor | None = None,
) -> tuple[torch.Tensor | None, ...]:
    """`total` and `products` are the sums of grad and of grad * (x - mean) over all samples."""
    invstd, grad_input = _by_channel(invstd, x), None
    if output_mask[0]:
        centred = (x - _by_channel(mean, x)).mul_(products * invstd.square() / -count)
        scale = invstd if weight is None else invstd * _by_channel(weight, x)
        grad_input = centred.add_(grad).sub_(total / count).mul_(scale).to(x.dtype)
    return grad_input, *(sums.flatten().to(last_dtype) for sums in (products * invstd, total))


def convolution_backward(
    grad_output: torch.Tensor, input: torch.Tensor, weight: torch.Tensor, **options: Any
) -> _Tensors:
    """A rank with no input channels still owes the gradient of the bias."""
    if grad_output.numel() and input.numel():
        options["bias_sizes"] = [grad_output.shape[1]]
        return tuple(aten.convolution_backward(grad_output, input, weight, **options))
    grad_bias = grad_output.sum([0, *range(2, grad_output.dim())])
    return input.new_zeros(input.shape), weight.new_zeros(weight.shape), grad_bias


def grouped_mm(
    self: torch.Tensor,
    mat2: torch.Tensor,
    offs: torch.Tensor | None = None,
    *,
    bias: None = None,
    out_dtype: torch.dtype | None = None,
    group_offset: int = 0,
    group_count: int = 0,
    run_offset: int = 0,
) -> torch.Tensor:
    """Multiplies the local groups. The dimension that `offs` cuts starts at `run_offset`.

    PyTorch's kernel needs aligned strides, which a shard may lack, and leaves garbage outside the
    runs, where a partial sum needs zeros.
    """
    if offs is None:
        return torch.bmm(self, mat2).to(out_dtype or self.dtype)
    edges = [max(edge - run_offset, 0) for edge in (0, *offs.tolist())][group_offset:]
    stacked = self.dim() == mat2.dim()
    out = self.new_zeros((*[group_count] * stacked, self.shape[-2], mat2.shape[-1]))
    for group in range(group_count):
        run = slice(edges[group], edges[group + 1])
        if stacked:
            out[group].addmm_(self[:, run], mat2[run])
        elif mat2.dim() == 3:
            out[run].addmm_(self[run], mat2[group])
        else:
            out[:, run].addmm_(self[group], mat2[:, run])
    return out.to(out_dtype or self.dtype)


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
) -> _Tensors:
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
    return out.masked_fill_(absent.unsqueeze(1), -math.inf).to(_wide(weight))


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


def embedding_rows(weight: torch.Tensor, indices: torch.Tensor, *, row_offset: int) -> torch.Tensor:
    """Looks up in a shard of a table's rows. Indices of other rows give zeros."""
    if not weight.numel():
        return weight.new_zeros((*indices.shape, weight.shape[1]))
    rows = indices - row_offset
    nearest = rows.clamp(0, len(weight) - 1)
    return torch.embedding(weight, nearest).masked_fill_((rows != nearest).unsqueeze(-1), 0)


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


def nll_loss_classes(
    self: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    reduction: int,
    ignore_index: int,
    class_offset: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a shard of classes' term of the loss, and the total weight over all classes."""
    if reduction == _REDUCE_MEAN:
        raise ValueError("a mean is not a sum of terms: sum, then divide by the total weight")
    weights, columns, held = _locate_targets(self, target, weight, ignore_index, class_offset)
    if self.shape[-1]:
        loss = torch.where(held, -self.gather(-1, columns).view(held.shape) * weights, 0)
    else:
        loss = torch.zeros_like(weights)
    if reduction == _REDUCE_NONE and self.dim() > 1:
        return loss, self.new_zeros(())  # As in ATen, which counts nothing here.
    return loss.sum(), weights.sum()


def nll_loss_classes_backward(
    grad_output: torch.Tensor,
    self: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
    class_offset: int,
) -> torch.Tensor:
    """Returns the gradient of a shard of classes. `total_weight` covers the whole batch."""
    grad = self.new_zeros(self.shape)
    if not grad.numel():
        return grad
    weights, columns, held = _locate_targets(self, target, weight, ignore_index, class_offset)
    if reduction == _REDUCE_MEAN:
        grad_output = grad_output / total_weight
    values = torch.where(held, -grad_output * weights, 0)
    return grad.scatter_(-1, columns, values.view(columns.shape))


def cross_entropy_classes(
    self: torch.Tensor,
    target: torch.Tensor,
    *,
    peak: torch.Tensor,
    total: torch.Tensor,
    weight: torch.Tensor | None = None,
    **options: int,
) -> torch.Tensor:
    """Returns a shard of classes' term of the loss, given the statistics of the softmax."""
    scores = log_softmax_part(self, peak=peak, total=total).movedim(min(self.dim() - 1, 1), -1)
    return nll_loss_classes(scores, target, weight, **options)[0]


def target_weight(
    target: torch.Tensor, *, ignore_index: int, weight: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns the total weight of some targets, as a statistic."""
    counted = target != ignore_index
    weights = counted if weight is None else weight.take(target.long() * counted) * counted
    return weights.sum(dtype=torch.float32).view([1] * target.dim())


def divide_by_weight(loss: torch.Tensor, *, total: torch.Tensor) -> torch.Tensor:
    return (loss / total.view(())).to(loss.dtype)


def _locate_targets(
    scores: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    ignore_index: int,
    class_offset: int,
) -> _Tensors:
    """Returns each target's weight, its nearest column in `scores`, and whether it lies there."""
    target = target.long().reshape(scores.shape[:-1])
    counted = target != ignore_index
    if weight is None:
        weights = counted.to(scores.dtype)
    else:
        weights = torch.where(counted, weight.take(target * counted), 0)
    columns = target - class_offset
    nearest = columns.clamp(0, max(scores.shape[-1] - 1, 0))
    return weights, nearest.unsqueeze(-1), counted & (columns == nearest)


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
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns fused attention's output and logsumexp. Head counts tell if queries are grouped.

    The queries are the rows from `query_offset` on, and the keys have every row. If `head_offset`
    is given, the queries are the heads from there on, the keys have every head, and query head h
    uses key head h // group_size.
    """
    _reject_dropout(dropout_p)
    if not query.numel() or not key.numel():
        wide = torch.promote_types(query.dtype, torch.float32)
        out = query.new_zeros((*query.shape[:-1], value.shape[-1]))
        return out, query.new_zeros(query.shape[:-1], dtype=wide)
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
) -> _Tensors:
    """Returns the gradient of the queries, and their terms of the keys' and values' gradients."""
    _reject_dropout(dropout_p)
    if not query.numel() or not key.numel():
        return tuple(x.new_zeros(x.shape) for x in (query, key, value))
    heads = _key_heads(query, head_offset, group_size)
    used_key, used_value = key[:, heads], value[:, heads]
    mask, blocks = _key_blocks(query, key, attn_mask, is_causal, query_offset)

    def differentiate(rows: slice, causal: bool) -> _Tensors:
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


def _reject_dropout(dropout_p: float) -> None:
    if dropout_p:
        raise ValueError("fused attention takes no dropout: its backward op could not repeat it")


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
) -> _Tensors:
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
) -> _Tensors:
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

"""Local forms of normalisations.

Each `line_` kernel gives a rank's term of a statistic, in float32 or wider, with `dims` at size 1.
Each `_part` kernel finishes a rank's part of the op, given the statistics of all ranks.
"""

import math
from collections.abc import Sequence

import torch

from .kernels import Tensors, aten, wide_dtype


def line_sum(x: torch.Tensor, *, dims: list[int]) -> torch.Tensor:
    return x.sum(dims, keepdim=True, dtype=wide_dtype(x))


def line_max(x: torch.Tensor, *, dims: list[int]) -> torch.Tensor:
    if not x.numel():
        return line_sum(x, dims=dims).fill_(-math.inf)
    return x.amax(dims, keepdim=True).to(wide_dtype(x))


def line_exp_sum(
    x: torch.Tensor, *, peak: torch.Tensor, dims: list[int], finite: int = 0
) -> torch.Tensor:
    return line_sum((x - (_finite(peak) if finite else peak)).exp_(), dims=dims)


def _finite(peak: torch.Tensor) -> torch.Tensor:
    return peak.masked_fill(peak.isinf(), 0)


def line_dot(x: torch.Tensor, *, other: torch.Tensor, dims: list[int]) -> torch.Tensor:
    return line_sum(x.to(wide_dtype(x), copy=True).mul_(other), dims=dims)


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
    return extremes.isnan().to(wide_dtype(extremes))


def spread_nans(extremes: torch.Tensor, *, nans: torch.Tensor) -> torch.Tensor:
    return extremes.masked_fill(nans.view(extremes.shape) > 0, math.nan)


def log_of_total(
    *, peak: torch.Tensor, total: torch.Tensor, shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    return total.log().add_(_finite(peak)).reshape(shape).to(dtype)


def softmax_part(
    x: torch.Tensor, *, peak: torch.Tensor, total: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    return (x - peak).exp_().div_(total).to(dtype)


def softmax_part_backward(
    grad: torch.Tensor, output: torch.Tensor, *, total: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    return (grad - total).mul_(output).to(dtype)


def log_softmax_part(
    x: torch.Tensor, *, peak: torch.Tensor, total: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    return (x - peak).sub_(total.log()).to(dtype)


def log_softmax_part_backward(
    grad: torch.Tensor, output: torch.Tensor, *, total: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    return output.to(total.dtype, copy=True).exp_().mul_(-total).add_(grad).to(dtype)


def _by_channel(vector: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return vector.to(wide_dtype(x)).reshape(1, len(vector), *[1] * (x.dim() - 2))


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
) -> torch.Tensor | Tensors:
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


def rms_norm_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    *,
    normalized_shape: Sequence[int],
    rstd: torch.Tensor,
    weight: torch.Tensor | None,
    output_mask: Sequence[bool],
) -> Tensors:
    """PyTorch has this kernel only for GPUs."""
    if x.is_cuda:
        arguments = grad, x, normalized_shape, rstd.contiguous(), weight, output_mask
        return tuple(aten._fused_rms_norm_backward(*arguments))
    normed, scaled = x * rstd, grad if weight is None else grad * weight
    along = (scaled * normed).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    grad_weight = (grad * normed).sum_to_size(normalized_shape)
    return (
        ((scaled - normed * along) * rstd).to(x.dtype),
        grad_weight.to(x.dtype if weight is None else weight.dtype),
    )


def weight_norm(*operands: torch.Tensor, dim: int = 0) -> Tensors:
    """This kernel and the next do not look at strides."""
    return tuple(aten._weight_norm_interface(*(x.contiguous() for x in operands), dim))


def weight_norm_backward(*operands: torch.Tensor, dim: int) -> Tensors:
    return tuple(aten._weight_norm_interface_backward(*(x.contiguous() for x in operands), dim))

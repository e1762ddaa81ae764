"""Calls PyTorch's fused attention kernels. Tensors are [batch, head, row, feature].

PyTorch says which kernel is best on the device. Each wants its operands in a form of its own, but
all give the same logsumexp, so a backward call need not use the forward call's kernel unless it
must repeat its dropout. A mask is additive, and a causal diagonal starts at the first key.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend

from .kernels import Tensors, aten

_ALIGNMENT = 8  # Of a GPU's rows, in elements.
_GPU_KERNELS = {
    SDPBackend.CUDNN_ATTENTION.value: "cudnn",
    SDPBackend.FLASH_ATTENTION.value: "flash",
    SDPBackend.EFFICIENT_ATTENTION.value: "efficient",
}


class Operands(NamedTuple):
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: torch.Tensor | None
    is_causal: bool
    scale: float
    dropout_p: float
    mask_grad: bool


class Kernel(NamedTuple):
    name: str
    groups_heads: bool  # It takes fewer key heads than query heads.
    random_state: Tensors = ()  # What its forward call left for the backward call's dropout.


def choose_kernel(x: Operands) -> Kernel | None:
    if not x.query.is_cpu:
        return choose_gpu_kernel(x)
    fits = x.query.shape[-1] == x.value.shape[-1] and not x.dropout_p and not x.mask_grad
    return Kernel("cpu", True) if fits else None


def choose_gpu_kernel(x: Operands) -> Kernel | None:
    """Asks about tensors of the right sizes that hold one row, and need gradients."""

    def probe(*shape: int, grad: bool = True) -> torch.Tensor:
        return x.query.new_empty(shape[-1]).expand(shape).requires_grad_(grad)

    batch, heads, rows, _ = x.query.shape
    mask = None if x.mask is None else probe(batch, heads, rows, x.key.shape[2], grad=x.mask_grad)
    for key_heads in dict.fromkeys((x.key.shape[1], heads)):
        query, key, value = [
            probe(batch, count, y.shape[2], y.shape[3] + -y.shape[3] % _ALIGNMENT)
            for y, count in ((x.query, heads), (x.key, key_heads), (x.value, key_heads))
        ]
        groups = key_heads != heads
        # The choice reads only types, so a tracer has no need to see it.
        with torch.enable_grad(), torch._C._DisableTorchDispatch():
            choice = torch._fused_sdp_choice(
                query, key, value, mask, x.dropout_p, x.is_causal, enable_gqa=groups
            )
        if name := _GPU_KERNELS.get(choice):
            return Kernel(name, groups and name != "efficient")
    return None


def attend_fused(kernel: Kernel, x: Operands) -> tuple[torch.Tensor, torch.Tensor, Kernel]:
    """Returns the output, the logsumexp, and the kernel with its random state."""
    *tensors, mask = _prepare(kernel, x)
    options = x.dropout_p, x.is_causal
    if kernel.name == "cpu":
        op = aten._scaled_dot_product_flash_attention_for_cpu
        out, logsumexp = op(*tensors, *options, attn_mask=mask, scale=x.scale)
        return out, logsumexp, kernel
    if kernel.name == "efficient":
        op = aten._scaled_dot_product_efficient_attention
        out, logsumexp, *state = op(*tensors, mask, True, *options, scale=x.scale)
    elif kernel.name == "flash":
        op = aten._scaled_dot_product_flash_attention
        out, logsumexp, _, _, _, _, *state, _ = op(*tensors, *options, scale=x.scale)
    else:
        op = aten._scaled_dot_product_cudnn_attention
        out, logsumexp, _, _, _, _, *state, _ = op(*tensors, mask, True, *options, scale=x.scale)
    logsumexp = logsumexp.flatten(2)[..., : out.shape[2]]
    return out[..., : x.value.shape[3]], logsumexp, kernel._replace(random_state=tuple(state))


def attend_fused_backward(
    kernel: Kernel, x: Operands, grad: torch.Tensor, out: torch.Tensor, logsumexp: torch.Tensor
) -> Tensors:
    """Returns the gradients of query, key and value, and with `mask_grad` of the mask."""
    *tensors, mask = _prepare(kernel, x)
    grad, out = _align(kernel, grad), _align(kernel, out)
    options = x.dropout_p, x.is_causal
    if kernel.name == "cpu":
        op = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return tuple(op(grad, *tensors, out, logsumexp, *options, attn_mask=mask, scale=x.scale))
    # Without dropout, no kernel reads its state.
    state = kernel.random_state or [out.new_empty((), dtype=torch.int64)] * 2
    lengths = None, None, x.query.shape[2], x.key.shape[2]
    arguments: tuple[Any, ...]
    if kernel.name == "efficient":
        op = aten._scaled_dot_product_efficient_attention_backward
        out = out.transpose(1, 2).contiguous().transpose(1, 2)
        logsumexp = _pad(logsumexp, 1 if torch.version.hip else 32, math.inf).contiguous()
        wanted = [True, True, True, x.mask_grad]
        arguments = mask, out, logsumexp, *state, x.dropout_p, wanted, x.is_causal
    elif kernel.name == "flash":
        op = aten._scaled_dot_product_flash_attention_backward
        arguments = out, logsumexp.contiguous(), *lengths, *options, *state
    else:
        op = aten._scaled_dot_product_cudnn_attention_backward
        arguments = out, logsumexp.contiguous().unsqueeze(-1), *state, mask, *lengths, *options
    results = op(grad, *tensors, *arguments, scale=x.scale)
    grads = [_restore(result, y) for result, y in zip(results[:3], x[:3], strict=True)]
    if x.mask_grad and x.mask is not None:
        grads.append(results[3].sum_to_size(x.mask.shape).to(x.mask.dtype))
    return tuple(grads)


def _prepare(kernel: Kernel, x: Operands) -> list[Any]:
    query, key, value, mask = x[:4]
    if not kernel.groups_heads and (size := query.shape[1] // key.shape[1]) > 1:
        key, value = (y.unsqueeze(2).expand(-1, -1, size, -1, -1).flatten(1, 2) for y in x[1:3])
    if mask is not None:
        mask = mask[(None,) * (4 - mask.dim())]
        if kernel.name == "cpu":
            mask = mask if mask.stride(-1) == 1 else mask.contiguous()
        else:
            mask = _align(kernel, mask.to(query.dtype).expand(-1, -1, -1, key.shape[2]))
            mask = mask[..., : key.shape[2]].expand(*query.shape[:3], -1)
    return [*(_align(kernel, y) for y in (query, key, value)), mask]


def _restore(grad: torch.Tensor, operand: torch.Tensor) -> torch.Tensor:
    """Undoes what `_prepare` did to the operand."""
    grad = grad[..., : operand.shape[3]]
    if grad.shape[1] == operand.shape[1]:
        return grad
    return torch.unflatten(grad, 1, (operand.shape[1], -1)).sum(2)


def _align(kernel: Kernel, x: torch.Tensor) -> torch.Tensor:
    """The kernels check few strides. Features that are zero change no score."""
    if kernel.name == "cpu":
        fits = x.stride(-2) >= x.shape[-1]
    else:
        x = _pad(x, _ALIGNMENT)
        fits = all(n % _ALIGNMENT == 0 for n in (x.storage_offset(), *x.stride()[:-1]))
    return x if fits and x.stride(-1) == 1 else x.clone(memory_format=torch.contiguous_format)


def _pad(x: torch.Tensor, multiple: int, fill: float = 0.0) -> torch.Tensor:
    missing = -x.shape[-1] % multiple
    return torch.nn.functional.pad(x, (0, missing), value=fill) if missing else x

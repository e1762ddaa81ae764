"""Keeps `scaled_dot_product_attention` one op on a tape, so that no scores are ever stored.

On a real device PyTorch chooses the kernel, since a call that gives up recording must be able to
run its tape. Operands that no fused kernel takes are reshaped until one does.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend

from .. import _torch
from .draws import find_region
from .recorder import Recorder

aten = torch.ops.aten

_CUDA_ALIGNMENT = 8  # Of the features, in elements.


class _Call(NamedTuple):
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    attn_mask: torch.Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    def run(self, function: Any) -> Any:
        return function(*self[:6], scale=self.scale, enable_gqa=self.enable_gqa)


def attend(recorder: Recorder, op: Any, *args: Any, **kwargs: Any) -> Any:
    call = _Call(*args, **kwargs)
    if not recorder.poses_as_cuda and _needs_no_reshaping(call):
        return op(*args, **kwargs)
    device = "cuda" if recorder.poses_as_cuda else call.query.device.type
    if torch.is_autocast_enabled(device):
        call = _Call(*(_autocast(x, torch.get_autocast_dtype(device)) for x in call))
    if not _is_regular(call):
        return call.run(op)
    if recorder.poses_as_cuda and call.query.dtype != torch.float64:
        out = _run_cuda_kernel(_with_four_dims(call))
    # A checkpoint may run again outside the recorder, and must then save the same tensors.
    elif _is_fused(call) or find_region() is not None:
        return call.run(op)
    elif _is_fused(reshaped := _with_alike_heads(_with_four_dims(call))):
        out = reshaped.run(op)[..., : call.value.shape[-1]]
    else:
        return call.run(op)
    return out if call.query.ndim == 4 else out.reshape(*call.query.shape[:-1], -1)


def _needs_no_reshaping(call: _Call) -> bool:
    query = call.query
    return query.is_cpu and query.ndim == 4 and query.shape[-1:] == call.value.shape[-1:]


def _autocast(x: Any, dtype: torch.dtype) -> Any:
    is_cast = isinstance(x, torch.Tensor) and x.is_floating_point() and x.dtype != torch.float64
    return x.to(dtype) if is_cast else x


def _is_fused(call: _Call) -> bool:
    """The choice reads only types, so it is not an op for the tape."""
    with _torch.without_python_dispatch():
        return bool(call.run(_torch.choose_attention_kernel) != SDPBackend.MATH.value)


def _is_regular(call: _Call) -> bool:
    """Anything else broadcasts its batch, or is an error for PyTorch to report."""
    query, key, value, mask = call[:4]
    if query.ndim < 3 or not query.ndim == key.ndim == value.ndim:
        return False
    heads, key_heads = query.shape[-3], key.shape[-3]
    return (
        0 not in (*query.shape, *key.shape, *value.shape)
        and query.dtype == key.dtype == value.dtype
        and query.is_floating_point()
        and key.shape[:-1] == value.shape[:-1]
        and (query.shape[:-3], query.shape[-1]) == (key.shape[:-3], key.shape[-1])
        and (heads == key_heads or key_heads == 1 or (call.enable_gqa and heads % key_heads == 0))
        and (mask is None or (not call.is_causal and 2 <= mask.ndim <= query.ndim))
        and (mask is None or mask.dtype in (torch.bool, torch.float32, query.dtype))
    )


def _with_four_dims(call: _Call) -> _Call:
    batch = call.query.shape[:-3]

    def reshape(x: torch.Tensor | None) -> Any:
        if x is None or x.ndim == call.query.ndim == 4:
            return x
        x = x[(None,) * (max(call.query.ndim, 4) - x.ndim)]
        return x.expand(*batch, -1, -1, -1).flatten(0, -4) if x.ndim > 4 else x

    query, key, value, mask = map(reshape, call[:4])
    return call._replace(query=query, key=key, value=value, attn_mask=mask)


def _ungroup(call: _Call) -> _Call:
    size = call.query.shape[1] // call.key.shape[1]
    if size == 1:
        return call
    key, value = (x.unsqueeze(2).expand(-1, -1, size, -1, -1).flatten(1, 2) for x in call[1:3])
    return call._replace(key=key, value=value, enable_gqa=False)


def _with_alike_heads(call: _Call) -> _Call:
    """Features that are zero change no score, and add only zeros to the output."""
    features = call.query.shape[-1]
    width = max(features, call.value.shape[-1])
    if call.query.is_cuda:
        call, width = _ungroup(call), width + -width % _CUDA_ALIGNMENT
    query, key, value = (
        functional.pad(x, (0, width - x.shape[-1])) if x.shape[-1] < width else x for x in call[:3]
    )
    scale = features**-0.5 if call.scale is None else call.scale
    return call._replace(query=query, key=key, value=value, scale=scale, enable_gqa=True)


def _run_cuda_kernel(call: _Call) -> Any:
    """The op says what to compute. The runtime chooses among the kernels that the device has."""
    query, key, value, mask, dropout_p, is_causal, scale, _ = call
    # The flash op has no mask, and aligns the causal diagonal with the last key, not the first.
    suits_flash = (
        mask is None
        and query.shape[-1] == value.shape[-1]
        and (not is_causal or query.shape[2] == key.shape[2])
    )
    if suits_flash and (query.element_size() == 2 or query.shape[1] != key.shape[1]):
        flash = aten._scaled_dot_product_flash_attention
        return flash(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), query.new_full((), -math.inf))
    bias = None if mask is None else mask.to(query.dtype)
    efficient = aten._scaled_dot_product_efficient_attention
    return efficient(*_ungroup(call)[:3], bias, True, dropout_p, is_causal, scale=scale)[0]

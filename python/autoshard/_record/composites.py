"""The composite ops that PyTorch would take apart badly for a tape, and how they go on one instead.

Such an op chooses its parts by the device, before a dispatch mode sees it. So these kernels stand
under a dispatch key above autograd, which is switched on only while a call is recorded.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _torch
from .attention import attend
from .recorder import Recorder, find_recorder

aten = torch.ops.aten

KEY = "DeferredInit"  # PyTorch keeps it for an extension, and has no kernels under it.
_KEY = _torch.parse_dispatch_key(KEY)
_KEYS = _torch.DispatchKeySet(_KEY)


def _one_hot(recorder: Recorder, op: Any, x: torch.Tensor, num_classes: int = -1) -> Any:
    """PyTorch would read the least and the greatest class. The scatter checks them too."""
    if num_classes <= 0 or x.dtype != torch.int64 or not x.numel():
        return op(x, num_classes)
    return x.new_zeros((*x.shape, num_classes)).scatter(-1, x.unsqueeze(-1), 1)


def _dropout(recorder: Recorder, op: Any, x: torch.Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a byte of the mask for each element."""
    if recorder.poses_as_cuda and train and 0 < p < 1 and x.numel():
        return aten.native_dropout(x, p, train)[0]
    return op(x, p, train)


def _run_portably(recorder: Recorder, op: Any, *args: Any, **kwargs: Any) -> Any:
    """The forms in oneDNN and cuDNN keep opaque state, and have no sharding rules."""
    before = _torch.get_mkldnn_enabled(), _torch.get_cudnn_enabled()
    _torch.set_mkldnn_enabled(False)
    _torch.set_cudnn_enabled(False)
    try:
        return op(*args, **kwargs)
    finally:
        _torch.set_mkldnn_enabled(before[0])
        _torch.set_cudnn_enabled(before[1])


_RECURRENT = aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu
_IN_LIBRARIES = aten.batch_norm.default, aten.instance_norm.default, aten.grid_sampler.default
HANDLERS: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: attend,
    aten.one_hot.default: _one_hot,
    aten.dropout.default: _dropout,
    **dict.fromkeys([*_IN_LIBRARIES, aten.ctc_loss.IntList, aten.ctc_loss.Tensor], _run_portably),
    **{form: _run_portably for op in _RECURRENT for form in (op.input, op.data)},
}


def make_kernel(op: Any, handle: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _torch.excluding_keys(_KEYS):
            recorder = find_recorder()
            return handle(recorder, op, *args, **kwargs) if recorder else op(*args, **kwargs)

    return kernel


@functools.cache
def _register() -> list[torch.library.Library]:
    """The kernels last as long as these objects."""
    others, ops = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, KEY)
    for op, handle in HANDLERS.items():
        ops.impl(op, make_kernel(op, handle), KEY)
    # Such an op as flex_attention is dispatched in Python, which does not see that fallback.
    _torch.KEYS_THAT_HIGHER_ORDER_OPS_SKIP.append(_KEY)
    for op in _torch.higher_order_ops.values():
        op.fallthrough(_KEY)
    return [others, ops]


def handling_composites() -> Any:
    _register()
    return _torch.including_key(_KEY)

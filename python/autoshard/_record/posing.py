"""Shows a model CUDA on a machine that may have none.

Autograd cannot run on CUDA tensors without a GPU, so the recorded tensors are on the CPU. Python is
told otherwise, and CUDA's autocast is asked about each op that it has a policy for.
"""

import contextlib
import functools
import gc
import types
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from .. import _torch
from .._torch import pytree
from .composites import HANDLERS, KEY, make_kernel
from .recorder import Recorder, find_recorder

aten = torch.ops.aten

_CUDA = torch.device("cuda", 0)
_ANSWERS = {"device": _CUDA, "is_cuda": True, "is_cpu": False, "get_device": 0}
# What a model that asks about its GPU is told, where there is none.
_PROPERTIES = types.SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    total_memory=80 * 10**9,
    memory_clock_rate=2_619_000,
    memory_bus_width=5120,
    is_integrated=0,
)


@contextlib.contextmanager
def posing_as_cuda() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        is_autocasting = torch.is_autocast_enabled("cuda") or _was_autocast_refused()
        library = stack.enter_context(_torch.scoped_library("aten", "IMPL"))
        for name in _torch.list_kernels("AutocastCUDA"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(aten, packet, None), overload or "default", None)
            if op is not None and op not in HANDLERS:
                library.impl(op, make_kernel(op, _autocast), KEY)
        patch = functools.partial(mock.patch.object, torch.cuda.amp.common)
        stack.enter_context(patch("amp_definitely_not_available", return_value=False))
        stack.enter_context(mock.patch.object(torch.cuda, "is_bf16_supported", return_value=True))
        if not torch.cuda.is_available():
            stack.enter_context(
                mock.patch.object(torch.cuda, "get_device_properties", return_value=_PROPERTIES)
            )
        # A checkpoint notes a tensor's device inside an op, where no pose is kept up.
        stack.enter_context(mock.patch.dict(_torch.checkpoint_checks, default=_describe))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.autocast("cuda", enabled=is_autocasting, cache_enabled=False))
        stack.enter_context(_Pose())
        yield


def _describe(x: torch.Tensor) -> dict[str, Any]:
    return {"shape": x.shape, "dtype": x.dtype}


def _was_autocast_refused() -> bool:
    """With no GPU, `torch.autocast("cuda")` turns itself off, and keeps no sign of it."""
    depth = torch.autocast_increment_nesting() - 1
    torch.autocast_decrement_nesting()
    if not depth or torch.cuda.is_available():
        return False
    blocks = gc.get_referrers(torch.autocast, *torch.autocast.__subclasses__())
    if not any(isinstance(x, torch.autocast) and x.device == "cuda" for x in blocks):
        return False
    warnings.warn(
        "tracing with the torch.autocast('cuda') block around this call taken as enabled, which "
        "PyTorch cannot tell without a GPU: to trace without autocast, leave the block out",
        stacklevel=1,
    )
    return True


class _Pose(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if name in _ANSWERS and args and _is_recorded(args[0]):
            return _ANSWERS[name]
        if func is torch.Tensor.cuda:
            return args[0]
        if name == "histc" and args and not args[0].is_floating_point():
            # Only CUDA's kernel takes integers.
            return func(args[0].double(), *args[1:], **kwargs).to(args[0].dtype)
        if func is torch.Tensor.to:
            args = tuple(map(_to_cpu, args))
        if "device" in kwargs:
            kwargs["device"] = _to_cpu(kwargs["device"])
        return func(*args, **kwargs)


def _is_recorded(x: Any) -> bool:
    recorder = find_recorder()
    slot = recorder.slots.get(id(x)) if recorder else None
    return recorder is not None and slot is not None and slot not in recorder.met


def _to_cpu(device: Any) -> Any:
    is_device = type(device) in (str, int, torch.device)
    return "cpu" if is_device and (type(device) is int or str(device)[:4] == "cuda") else device


class _Reached(Exception):
    """Carries the op that autocast calls in the end, with its arguments."""


class _Twin(torch.Tensor):
    """A CUDA tensor with no values, which stands for `source` in its own dtype."""

    source: torch.Tensor
    __torch_function__ = _torch.no_torch_function

    @staticmethod
    def make(source: torch.Tensor, dtype: torch.dtype) -> "_Twin":
        empty = torch.empty(0, dtype=dtype, device="meta")
        twin: _Twin = _torch.make_subclass(
            _Twin, empty, dispatch_device=True, device_for_backend_keys=_CUDA
        )
        twin.source = source
        return twin

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.prim.device.default:
            return _CUDA
        if func is aten.to.dtype:
            return _Twin.make(args[0].source, args[1])
        raise _Reached(func, args, kwargs or {})


def _autocast(recorder: Recorder, op: Any, *args: Any, **kwargs: Any) -> Any:
    """In inference mode, nothing lies between CUDA's autocast and the twins."""
    if not torch.is_autocast_enabled("cuda"):
        return op(*args, **kwargs)

    def make_twin(x: torch.Tensor) -> Any:
        return _Twin.make(x, x.dtype)

    try:
        with _torch.without_modes(), torch.inference_mode():
            args, kwargs = pytree.tree_map_only(torch.Tensor, make_twin, (args, kwargs))
            op(*args, **kwargs)
    except _Reached as reached:
        op, args, kwargs = reached.args
    args, kwargs = pytree.tree_map_only(_Twin, lambda x: x.source.to(x.dtype), (args, kwargs))
    return op(*args, **kwargs)

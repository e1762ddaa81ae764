"""The methods of tensors that reach their memory or their autograd state without running an op.

They are replaced while a recorder is active. Other threads, and the host's own code, get PyTorch's.
A loop of Transformers is replaced too: it would put ops on the tape for every few thousand tokens.
"""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _torch
from .._torch import pytree
from .composites import handling_composites
from .lazy import Lazy
from .recorder import Recorder, find_recorder, outside
from .tape import Unrecordable, get_data, set_data

_BASE: Any = _torch.TensorBase
_lock = threading.RLock()


def _intercept(original: Callable[..., Any], handle: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        if recorder := find_recorder():
            try:
                return handle(recorder, original, *args, **kwargs)
            except Unrecordable as reason:
                recorder.host.give_up(str(reason))
        return original(*args, **kwargs)

    return method


def _read(recorder: Recorder, original: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    (value,) = recorder.values_of([x])
    with outside():
        return getattr(value.clone(), original.__name__)(*args, **kwargs)


def _to_numpy(recorder: Recorder, original: Any, x: torch.Tensor, force: bool = False) -> Any:
    """The array is a copy, so it is read-only: a write into it could not reach the tensor."""
    if x.requires_grad and not force and torch.is_grad_enabled():
        raise RuntimeError("numpy() of a tensor that requires grad: use tensor.detach().numpy()")
    array = _read(recorder, original, x, force=force)
    array.flags.writeable = False
    return array


def _refuse(reason: str) -> Callable[..., Any]:
    def handle(*args: Any, **kwargs: Any) -> None:
        raise Unrecordable(reason)

    return handle


def _note_hook(recorder: Recorder, original: Any, x: torch.Tensor, *args: Any) -> Any:
    if any(x is real for real in recorder.met.values()) or id(x) not in recorder.slots:
        return original(x, *args)  # Its graph is a real one.
    recorder.has_hooks = True
    return original(x, *args)


def _assign(recorder: Recorder, original: Any, x: torch.Tensor, value: torch.Tensor) -> None:
    if (x.shape, x.stride(), x.dtype) != (value.shape, value.stride(), value.dtype):
        if x.shape != value.shape or x.dtype != value.dtype:
            raise Unrecordable("assigns another shape or dtype to `.data`")
        value = torch.empty_like(x).copy_(value.detach())
    before, value = recorder.slot_of(x), value.detach()
    if before in recorder.tape.inputs or before in recorder.lazies or id(x) in recorder.assigned:
        recorder.assigned[id(x)] = x, value
    recorder.tape.key += before, recorder.slot_of(value)
    recorder.bind(x, recorder.slot_of(value))


def _cond(
    recorder: Recorder, _: Any, pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()
) -> Any:
    if recorder.fake_mode is None or isinstance(pred, bool):
        return (true_fn if pred else false_fn)(*operands)
    # An archive holds both branches. The one not taken must give its operands no gradient.
    taken = torch.as_tensor(pred).reshape(()).bool()

    def run(branch: Any, chosen: torch.Tensor) -> Any:
        def guard(x: torch.Tensor) -> torch.Tensor:
            return torch.where(chosen, x, x.detach()) if x.requires_grad else x

        return branch(*pytree.tree_map_only(torch.Tensor, guard, operands))

    select = functools.partial(torch.where, taken)
    return pytree.tree_map(select, run(true_fn, taken), run(false_fn, ~taken))


def _list_replacements() -> list[tuple[Any, str, Any]]:
    memory = _refuse("takes a tensor's memory or its address")
    handlers = {
        "tolist": _read,
        "__repr__": _read,
        "numpy": _to_numpy,
        "register_hook": _note_hook,
        "retain_grad": _refuse("keeps the gradient of an activation with retain_grad()"),
        "backward": _refuse("calls backward() itself"),
        "__deepcopy__": _refuse("copies a tensor with deepcopy"),
        "as_subclass": _refuse("makes a tensor of another class"),
        **dict.fromkeys(["data_ptr", "untyped_storage", "__dlpack__", "__reduce_ex__"], memory),
    }
    rows: list[tuple[Any, str, Any]] = [
        (torch.Tensor, name, _intercept(getattr(torch.Tensor, name), handle))
        for name, handle in handlers.items()
    ]
    make_subclass = _intercept(_BASE._make_subclass, _refuse("makes a parameter as it runs"))
    return [
        *rows,
        (torch.Tensor, "_make_subclass", staticmethod(make_subclass)),
        (torch.Tensor, "grad_fn", property(_intercept(_BASE.grad_fn.__get__, _note_hook))),
        (torch.Tensor, "data", property(get_data, _intercept(set_data, _assign))),
        (Lazy, "data", property(get_data, _intercept(vars(Lazy)["data"].fset, _assign))),
        (Lazy, "tolist", _intercept(Lazy.tolist, _read)),
        (torch, "cond", _intercept(torch.cond, _cond)),
    ]


_REPLACEMENTS = _list_replacements()


def _in_one_chunk(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **{**kwargs, "chunk_bytes": sys.maxsize})


@functools.cache
def _list_unchunked(experts: Any) -> list[tuple[Any, str, Any]]:
    """Transformers sums the experts' results in chunks of tokens, to bound one device's memory.

    A tape has the tokens of all ranks, and its chunks would cut across their shards.
    """
    original = getattr(experts, "_weighted_sum", None)
    if original is None or "chunk_bytes" not in inspect.signature(original).parameters:
        return []
    return [(experts, "_weighted_sum", _intercept(original, _in_one_chunk))]


@contextlib.contextmanager
def _without_outer_hooks() -> Iterator[None]:
    """A checkpoint around the whole call must not be given tensors that have no values."""
    outer = []
    while hooks := _torch.top_saved_tensor_hooks(False):
        outer.append(hooks)
        _torch.pop_saved_tensor_hooks()
    try:
        yield
    finally:
        for hooks in reversed(outer):
            _torch.push_saved_tensor_hooks(*hooks)


@contextlib.contextmanager
def _unprofiled() -> Iterator[None]:
    """Recorded ops take no time, and a profiler that notes shapes would read their memory."""
    is_profiling = _torch.is_profiling()
    if is_profiling:
        _torch.show_ops_to_profiler(False)
    try:
        yield
    finally:
        if is_profiling:
            _torch.show_ops_to_profiler(True)


def _as_plain_python() -> Any:
    """Compiled parts of the model are recorded like the rest. Dynamo would refuse some."""
    return torch.compiler.set_stance("force_eager")


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Everything that runs in here goes on the recorder's tape."""
    cached = torch.is_autocast_cache_enabled()
    with _lock:
        rows = _REPLACEMENTS + _list_unchunked(sys.modules.get("transformers.integrations.moe"))
        before = [vars(owner).get(name) for owner, name, _ in rows]
        try:
            for owner, name, replacement in rows:
                setattr(owner, name, replacement)
            torch.set_autocast_cache_enabled(False)  # It would keep casts that have no values.
            # Autograd then differentiates a write into a view by the view's own op.
            with (
                contextlib.nullcontext() if recorder.stopped else _unprofiled(),
                _without_outer_hooks(),
                _torch.replaying_views(True),
                _as_plain_python(),
                handling_composites(),
                recorder,
            ):
                yield
        finally:
            torch.set_autocast_cache_enabled(cached)
            for (owner, name, _), original in zip(rows, before, strict=True):
                if original is None:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

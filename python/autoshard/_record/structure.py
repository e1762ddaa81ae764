"""Finds and replaces the tensors in whatever a model takes or returns, and elsewhere in Python."""

import contextlib
import copy
import dataclasses
import enum
import gc
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .tape import get_data

Visit = Callable[[str, torch.Tensor], torch.Tensor]

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device})
_OPAQUE = type, types.ModuleType, nn.Module, enum.Enum, torch.optim.Optimizer
_MOST_DEPTH = 12
_SAMPLE = torch.empty(0, device="cpu")


def replace_tensors(value: Any, visit: Visit, path: str = "") -> Any:
    """Puts `visit(path, tensor)` in each tensor's place.

    Lists, dicts and objects are changed in place, so that they keep their identity. Tuples are
    built anew. An object that is reached twice is visited once.
    """
    return _replace(value, visit, path, set(), 0)


def _replace(value: Any, visit: Visit, path: str, seen: set[int], depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        return visit(path, value)
    if type(value) in _ATOMS or isinstance(value, _OPAQUE) or id(value) in seen:
        return value
    if depth > _MOST_DEPTH or isinstance(value, types.FunctionType | types.MethodType):
        return value

    def find_changes(items: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        changes = []
        for key, item in items:
            if type(item) not in _ATOMS:
                new = _replace(item, visit, f"{path}_{key}" if path else str(key), seen, depth + 1)
                changes += [(key, new)] if new is not item else []
        return changes

    if isinstance(value, tuple):
        changed = dict(find_changes(enumerate(value)))
        items = [changed.get(index, item) for index, item in enumerate(value)]
        return getattr(type(value), "_make", type(value))(items) if changed else value
    seen.add(id(value))
    if isinstance(value, list | dict):
        pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
        # A dict may mirror its items as attributes, which are visited below.
        base = next(kind for kind in (dict, list) if isinstance(value, kind))
        for key, new in find_changes(pairs):
            base.__setitem__(value, key, new)  # type: ignore[index]
    if isinstance(getattr(value, "__dict__", None), dict):
        vars(value).update(find_changes(list(vars(value).items())))
    elif dataclasses.is_dataclass(value):
        fields = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        for key, new in find_changes(fields):
            object.__setattr__(value, key, new)
    return value


def list_tensors(value: Any, path: str = "") -> list[tuple[str, torch.Tensor]]:
    """Returns each place that holds a tensor."""
    found: list[tuple[str, torch.Tensor]] = []

    def note(path: str, tensor: torch.Tensor) -> torch.Tensor:
        found.append((path, tensor))
        return tensor

    replace_tensors(value, note, path)
    return found


def substitute(value: Any, replacements: Mapping[int, torch.Tensor]) -> Any:
    """Replaces tensors by their ids."""
    return replace_tensors(value, lambda _, x: replacements.get(id(x), x))


def copy_with(value: Any, replacements: dict[int, torch.Tensor]) -> Any:
    """Returns a deep copy in which tensors are replaced by their ids."""
    return copy.deepcopy(value, dict(replacements))


def count_python_references(tensors: list[torch.Tensor]) -> dict[int, int]:
    """Counts the references from Python, apart from the list's own, by position. Leaves out zeros.

    PyTorch holds one more while its C++ has the tensor too, as autograd does with a saved one.
    """
    tensors.append(get_data(_SAMPLE))
    counts = list(map(sys.getrefcount, tensors))
    tensors.pop()
    unreferenced = counts.pop()
    return {
        index: more
        for index, count in enumerate(counts)
        if count > unreferenced
        and (more := count - unreferenced - (tensors[index]._use_count() > 1))  # type: ignore[attr-defined]
    }


def count_references(holders: Iterable[Any]) -> dict[int, int]:
    """Counts, by id, the references to tensors from these objects and from what they hold."""
    counts: dict[int, int] = {}
    seen: set[int] = set()
    level = list(holders)
    for _ in range(_MOST_DEPTH):
        level = [x for x in level if id(x) not in seen and not seen.add(id(x))]  # type: ignore[func-returns-value]
        found = [item for holder in level for item in _list_referents(holder)]
        level = []
        for item in found:
            if isinstance(item, torch.Tensor):
                counts[id(item)] = counts.get(id(item), 0) + 1
            elif type(item) not in _ATOMS and not isinstance(item, _OPAQUE):
                level.append(item)
    return counts


def _list_referents(holder: Any) -> Iterable[Any]:
    if isinstance(holder, types.FunctionType):  # Its globals are not its own.
        return holder.__closure__ or ()
    if isinstance(holder, types.FrameType | types.TracebackType):
        return ()
    if isinstance(holder, torch.autograd.function.FunctionCtx):
        return [vars(holder)]
    return gc.get_referents(holder)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Which tensors are alive must not depend on when the collector runs. It is slow here, too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

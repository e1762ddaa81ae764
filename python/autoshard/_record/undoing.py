"""Takes back what an example call does to Python's state, so that the first real call is the first.

It covers the global generators, and what lies within a few steps of the modules' attributes.
"""

import collections
import contextlib
import copy
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch
from torch import nn

_MOST_STEPS = 5
_MOST_PARTS = 10_000  # A longer container is data, and is only put back as a whole.
_LARGEST_ARRAY_BYTES = 1 << 20
_CONTAINERS = list, dict, set, collections.deque
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "autoshard"}


@contextlib.contextmanager
def undoing_changes(modules: Iterable[nn.Module]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(set_generator_states, get_generator_states())
        level: list[Any] = [vars(module) for module in modules]
        seen: dict[int, Any] = {}
        for _ in range(_MOST_STEPS):
            fresh = {id(x): x for x in level if id(x) not in seen}
            seen.update(fresh)
            level = [part for x in fresh.values() for part in _save(x, stack)]
        yield


def _save(value: Any, stack: contextlib.ExitStack) -> Iterable[Any]:
    """Arranges for the value to be put back, and returns its parts."""
    if isinstance(value, _CONTAINERS):
        stack.callback(_refill, value, _list_items(value))
        parts = value.values() if isinstance(value, dict) else value
        return parts if len(value) <= _MOST_PARTS else ()
    if isinstance(value, tuple):
        return value
    if isinstance(value, random.Random):
        with contextlib.suppress(NotImplementedError):  # The system's has no state.
            stack.callback(value.setstate, value.getstate())
    elif isinstance(value, torch.Generator | numpy.random.RandomState):
        stack.callback(value.set_state, value.get_state())  # type: ignore[arg-type]
    elif isinstance(value, numpy.random.Generator):
        stack.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif isinstance(value, numpy.ndarray):
        if value.flags.writeable and value.nbytes <= _LARGEST_ARRAY_BYTES:
            stack.callback(numpy.copyto, value, copy.copy(value))
    elif _is_users_object(value):
        return [vars(value)]
    return ()


def _is_users_object(value: Any) -> bool:
    """A library's own objects, such as loggers and queues, may be in use by other threads."""
    kind = type(value)
    is_own = kind is types.SimpleNamespace or kind.__module__.partition(".")[0] not in _LIBRARIES
    return is_own and hasattr(value, "__dict__") and not isinstance(value, type | torch.Tensor)


def _list_items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, items: list[Any]) -> None:
    if list(map(id, _list_items(container))) == list(map(id, items)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def get_generator_states() -> tuple[Any, ...]:
    cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    return torch.get_rng_state(), cuda, numpy.random.get_state(legacy=False), random.getstate()


def set_generator_states(states: tuple[Any, ...]) -> None:
    torch.set_rng_state(states[0])
    if states[1] is not None:
        torch.cuda.set_rng_state(states[1])
    numpy.random.set_state(states[2])
    random.setstate(states[3])

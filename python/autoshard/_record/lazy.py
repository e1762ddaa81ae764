"""A tensor that fetches its values whenever an op needs them, and does not keep them.

It stands in for a parameter. Its views and casts are lazy too, so what autograd saves of a weight
holds no memory, and the backward pass fetches it again.
"""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch

from .. import _torch
from .._torch import pytree
from .structure import count_python_references
from .tape import Type, intern_type

aten = torch.ops.aten

_VIEWS = aten.t, aten.transpose, aten.permute, aten.view, aten.detach, aten.alias, aten.expand
_CUTS = aten.slice, aten.select, aten.squeeze, aten.unsqueeze


class Source(Protocol):
    def fetch(self) -> torch.Tensor: ...

    def write(self, change: Callable[[], Any]) -> Any:
        """Calls `change`, which writes into what `fetch` gives, and makes that last."""


class Lazy(torch.Tensor):
    __slots__ = "kind", "source"
    kind: Type
    source: Source

    __torch_function__ = _torch.no_torch_function

    @staticmethod
    def make(kind: Type, source: Source) -> "Lazy":
        lazy: Lazy = _torch.make_wrapper_subclass(
            Lazy, kind.shape, kind.stride, kind.offset, None, kind.dtype, torch.strided, kind.device
        )
        lazy.kind, lazy.source = kind, source
        return lazy

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if stays_lazy(func, args, kwargs):
            return derive(func, args, kwargs, None)

        def run() -> Any:
            return func(*map(fetch_values, args), **{k: fetch_values(v) for k, v in kwargs.items()})

        if not func._schema.is_mutable:
            return run()
        given = {
            **{a.name: x for a, x in zip(func._schema.arguments, args, strict=False)},
            **kwargs,
        }
        written = [a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
        targets = pytree.tree_leaves([given.get(name) for name in written])
        result = _write_all([x for x in targets if isinstance(x, Lazy)], run)
        return targets[0] if isinstance(result, torch.Tensor) and len(targets) == 1 else result

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        self.source.assign(self, value)  # type: ignore[attr-defined]

    def requires_grad_(self, requires_grad: bool = True) -> "Lazy":
        if hasattr(self.source, "set_trained"):
            self.source.set_trained(self, requires_grad)
        else:
            super().requires_grad_(requires_grad)
        return self

    # The getter is PyTorch's own, since every recorded op calls it.
    requires_grad = property(_torch.TensorBase.requires_grad.__get__, requires_grad_)  # type: ignore[arg-type]

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        return f"<a sharded parameter of shape {list(self.shape)}, or a view of one>"

    def tolist(self) -> Any:
        return self.detach().clone().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.clone().numpy(force=force)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().clone().__reduce_ex__(protocol)


def fetch_values(value: Any) -> Any:
    if type(value) is Lazy:
        return value.source.fetch()
    return list(map(fetch_values, value)) if type(value) is list else value


def _write_all(targets: list[Lazy], change: Callable[[], Any]) -> Any:
    if not targets:
        return change()
    return targets[0].source.write(lambda: _write_all(targets[1:], change))


def stays_lazy(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Tells whether the op's result is lazy if its first operand is."""
    if func is aten._to_copy.default:
        return kwargs.keys() == {"dtype"}
    return bool(func.is_view) and (func.overloadpacket in _VIEWS or func.overloadpacket in _CUTS)


_DERIVED_TYPES: dict[Any, Type] = {}
_copies: list[weakref.ref[Lazy]] = []


def derive(func: Any, args: Any, kwargs: dict[str, Any], kind: Type | None) -> Lazy:
    base, rest = args[0], args[1:]
    if kind is None:
        key = id(func), base.kind, repr(rest), kwargs.get("dtype")
        if (kind := _DERIVED_TYPES.get(key)) is None:
            with _torch.without_python_dispatch():
                flat = torch.empty(1 << 50, dtype=base.dtype, device="meta")
                x = flat.as_strided(base.shape, base.stride(), base.kind.offset)
                x = func(x, *rest, **kwargs)
            layout = tuple(x.shape), x.stride(), x.storage_offset()
            kind = _DERIVED_TYPES[key] = intern_type(*layout, x.dtype, base.device, False, False)
    source = (_View if func.is_view else Cast)(base.source, lambda x: func(x, *rest, **kwargs))
    lazy = Lazy.make(kind, source)
    if source.is_copy:
        _copies.append(weakref.ref(lazy))
    return lazy


def keep_copies(own_references: int) -> None:
    """Makes the lazy casts that Python still refers to, since their parameters may now change."""
    for reference in _copies:
        lazy = reference()
        if lazy is not None and count_python_references([lazy]).get(0, 0) > own_references + 1:
            lazy.source = Held(lazy.source.fetch())
    _copies.clear()


class Derived:
    """A source whose stand-in may be assigned to, as in `x.data = y`."""

    is_copy = False

    def assign(self, lazy: Lazy, value: torch.Tensor) -> None:
        if (value.shape, value.dtype) != (lazy.shape, lazy.dtype):
            raise NotImplementedError(
                "the model gives a parameter another shape or dtype as it runs: do that before "
                "parallelize, or compute with a copy"
            )
        lazy.source = Held(fetch_values(value.detach()))


class Held(Derived):
    def __init__(self, value: torch.Tensor) -> None:
        self.value = value
        self.casts: weakref.WeakSet[Cast] = weakref.WeakSet()

    def fetch(self) -> torch.Tensor:
        return self.value

    def write(self, change: Callable[[], Any]) -> Any:
        keep_casts(self)
        return change()


class _View(Derived):
    def __init__(self, base: Any, apply: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.base, self.apply, self.is_copy = base, apply, base.is_copy

    @property
    def casts(self) -> Any:
        return self.base.casts

    def fetch(self) -> torch.Tensor:
        return self.apply(self.base.fetch())

    def write(self, change: Callable[[], Any]) -> Any:
        return self.base.write(change)


class Cast(Derived):
    """A copy, which has to be made for good once it or its base is written into."""

    is_copy = True

    def __init__(self, base: Any, apply: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.base, self.apply = base, apply
        self.value: torch.Tensor | None = None
        self.casts: weakref.WeakSet[Cast] = weakref.WeakSet()
        base.casts.add(self)

    def fetch(self) -> torch.Tensor:
        return self.apply(self.base.fetch()) if self.value is None else self.value

    def write(self, change: Callable[[], Any]) -> Any:
        self.value = self.fetch()
        keep_casts(self)
        return change()


def keep_casts(source: Any) -> None:
    """Makes the casts of a source, before it changes."""
    for cast in source.casts:
        cast.value = cast.fetch()

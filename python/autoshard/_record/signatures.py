"""Works out what an op returns from the types of its operands, once for each kind of call."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _torch
from .._torch import FakeTensorMode
from .tape import HOLE, Signature, Type, Unrecordable, digest, fill_holes, intern_type

aten = torch.ops.aten

# The ops whose second argument, if it is a number, is an operand, with their forms for a tensor.
TAKES_NUMBER = {
    getattr(getattr(aten, name), overload): getattr(aten, name).Tensor
    for name in ("add", "add_", "sub", "sub_", "rsub", "mul", "mul_", "div", "div_")
    for overload in ("Tensor", "Scalar")
}
_NO_RULE = NotImplementedError, *_torch.NO_FAKE_RULE
_MOST_TRIED_ELEMENTS = 1 << 26
_UNDECLARED_VIEWS = aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes
# Beside views and pointwise ops: the shapes, strides and types of their results.
_ALIKE_ON_ALL_DEVICES = {
    *_UNDECLARED_VIEWS,
    *(aten.mm, aten.bmm, aten.addmm, aten.sum, aten.mean, aten.cat, aten._to_copy),
    *(aten.slice_backward, aten.select_backward),
}


def describe(
    func: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    kinds: list[Any],
    mode: FakeTensorMode | None,
) -> Signature:
    """`kinds` has the type of each operand."""
    pattern = [_punch(value) for value in args]
    if func in TAKES_NUMBER and type(args[1]) in (int, float):
        pattern[1] = HOLE
    keywords = {key: _punch(value) for key, value in kwargs.items()}
    given = {**dict(zip(argument_names(func), pattern, strict=False)), **keywords}
    device = None if mode else _find_only_device(func, given, kinds)
    try:
        with _torch.without_python_dispatch() if device else mode or _shared_mode():
            result = _run(func, pattern, keywords, kinds, "meta" if device else None)
    except Exception as error:
        if not isinstance(error, _NO_RULE) and _fails_on_zeros(func, pattern, keywords, kinds):
            raise  # The model's own fault.
        cause = str(error).strip().partition("\n")[0]
        raise Unrecordable(f"calls {func}, whose result's shape is unknown ({cause})") from error
    types = [_read_type(x, device) for x in _list_leaves(result) if isinstance(x, torch.Tensor)]
    sources, writes = _find_aliases(func, given, result)
    is_random = _draws(func, given)
    returns = _punch(result)
    is_simple = returns is HOLE and not writes and not is_random
    names = [kind.code if isinstance(kind, Type) else kind for kind in kinds]
    constants = _drop_indices(pattern), {k: _drop_indices(v) for k, v in keywords.items()}
    code = digest((str(func), constants, names))
    return Signature(
        func, tuple(pattern), keywords, returns, types, sources, writes, is_random, is_simple, code
    )


def _find_only_device(func: Any, given: dict[str, Any], kinds: list[Any]) -> torch.device | None:
    """Returns where the results are, if meta tensors tell all else. Fake ones are much slower."""
    is_plain = func.is_view or torch.Tag.pointwise in func.tags
    if func.namespace != "aten" or not (is_plain or func.overloadpacket in _ALIKE_ON_ALL_DEVICES):
        return None
    types = [kind for kind in kinds if isinstance(kind, Type)]
    devices: set[torch.device] = {kind.device for kind in types}
    if len(devices) != 1 or given.get("device") or any(x.example is not None for x in types):
        return None
    return devices.pop()


@functools.cache
def _shared_mode() -> FakeTensorMode:
    mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
    mode.cache_enabled = False  # No call is described twice.
    return mode


def _list_leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _list_leaves(item)]
    return [value]


def _drop_indices(value: Any) -> Any:
    """Each rank has its own GPU, and all must get one digest."""
    if isinstance(value, list | tuple):
        return list(map(_drop_indices, value))
    return value.type if isinstance(value, torch.device) else value


@functools.cache
def argument_names(func: Any) -> list[str]:
    return [argument.name for argument in func._schema.arguments]


def make_fake(kind: Type, device: str | None = None) -> torch.Tensor:
    """Under a FakeTensorMode the tensor is fake, and otherwise it holds zeros."""
    if kind.example is not None:
        return kind.example
    extent = (
        kind.offset
        + 1
        + sum(max(n - 1, 0) * s for n, s in zip(kind.shape, kind.stride, strict=True))
    )
    flat = torch.zeros(extent, dtype=kind.dtype, device=device or kind.device)
    fake = flat.as_strided(kind.shape, kind.stride, kind.offset)
    _torch.set_conj(fake, kind.template.is_conj())
    _torch.set_neg(fake, kind.template.is_neg())
    return fake


def _punch(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_punch, value))
    return HOLE if isinstance(value, torch.Tensor) else value


def _run(
    func: Any, args: list[Any], kwargs: dict[str, Any], kinds: list[Any], device: str | None = None
) -> Any:
    with torch.inference_mode(False), torch.no_grad():
        operands = [make_fake(x, device) if isinstance(x, Type) else x(1) for x in kinds]
        if func is aten._grouped_mm.default:
            return _multiply_groups(operands[0], operands[1], kwargs.get("out_dtype"), operands[2:])
        rest = iter(operands)
        return func(*fill_holes(args, rest), **{k: fill_holes(v, rest) for k, v in kwargs.items()})


def _fails_on_zeros(func: Any, args: list[Any], kwargs: dict[str, Any], kinds: list[Any]) -> bool:
    """PyTorch's rules for shapes refuse some operands that its kernels take."""
    types = [kind for kind in kinds if isinstance(kind, Type)]
    if any(kind.example is not None for kind in types):
        return True
    if sum(math.prod(kind.shape) for kind in types) > _MOST_TRIED_ELEMENTS:
        return False
    try:
        with torch.random.fork_rng([]):
            _run(func, args, kwargs, kinds)
    except Exception:
        return True
    return False


def _multiply_groups(a: Any, b: Any, dtype: torch.dtype | None, offsets: list[Any]) -> Any:
    """PyTorch's rule for this op refuses float32, which its CPU kernel takes."""
    groups = [len(offsets[0])] if a.ndim == b.ndim == 2 else a.shape[:1] * (a.ndim == b.ndim)
    return a.new_empty((*groups, a.shape[-2], b.shape[-1]), dtype=dtype)


def _read_type(x: torch.Tensor, device: torch.device | None) -> Type:
    if x.layout != torch.strided:
        raise Unrecordable("makes a sparse tensor")
    layout = tuple(x.shape), x.stride(), x.storage_offset()
    if all(type(n) is int for n in (*layout[0], *layout[1], layout[2])):
        return intern_type(*layout, x.dtype, device or x.device, x.is_conj(), x.is_neg())
    return Type((x.shape, *layout[1:], x.dtype, x.device, False, False), x)


def _count_holes(value: Any) -> int:
    return sum(leaf is HOLE for leaf in _list_leaves(value))


def _find_aliases(func: Any, given: dict[str, Any], result: Any) -> tuple[list[int], list[int]]:
    """Returns the operand that each result aliases, and the operands that are written into."""
    declared = {argument.name: argument.alias_info for argument in func._schema.arguments}
    writes: list[int] = []
    by_label: dict[str, int] = {}
    position = 0
    for name, value in given.items():
        count, alias = _count_holes(value), declared[name]
        if alias is not None:
            by_label.update(dict.fromkeys(alias.before_set, position))
            writes += range(position, position + count) if alias.is_write else ()
        position += count

    def list_sources() -> Iterator[int]:
        returns = func._schema.returns
        for entry, value in zip(returns, result if len(returns) > 1 else [result], strict=False):
            alias, source = entry.alias_info, -1
            if alias is not None or func.overloadpacket in _UNDECLARED_VIEWS:
                source = by_label.get(min(alias.before_set, default=""), 0) if alias else 0
            yield from [source] * _count_holes(_punch(value))

    return list(list_sources()), writes


def _draws(func: Any, given: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in func.tags or "backward" in func.__name__:
        return False
    if "dropout_p" in argument_names(func):
        return bool(given.get("dropout_p"))
    return given.get("train") is not False and given.get("training") is not False

"""Splits tapes and graphs into their sizes and the rest, which calls of any shape share."""

import array
import dataclasses
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .graph import Graph
from .signatures import argument_names
from .tape import Signature, Tape, Type, digest

Mark = tuple[int, int, int]

# Another value of one of these makes another op, and not the same op at another size.
_NO_SIZES = frozenset({"reduction", "mode", "groups", "stride", "padding", "dilation"})
_MOST_REMEMBERED = 1 << 16


class Outline(NamedTuple):
    skeleton: int  # A digest of all but the sizes.
    sizes: list[int]  # Of tensors, and the integers that ops are given.


def _map_value(value: Any, change: Callable[[int], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_map_value(item, change) for item in value])
    return change(value) if type(value) is int else value


def _map_signature(signature: Signature, change: Callable[[int], Any]) -> Signature:
    def map_argument(name: str, value: Any) -> Any:
        is_fixed = name.startswith("dim") or name in _NO_SIZES
        return value if is_fixed and not is_strided else _map_value(value, change)

    names = argument_names(signature.func)
    is_strided = "size" in names and "stride" in names
    return signature._replace(
        args=tuple(map(map_argument, names, signature.args)),
        kwargs={name: map_argument(name, value) for name, value in signature.kwargs.items()},
    )


def _describe(kind: Type) -> tuple[Any, ...]:
    x = kind.template
    return len(kind.shape), kind.dtype, kind.device.type, x.is_conj(), x.is_neg()


_OUTLINES: dict[int, Outline] = {}


def outline_signature(signature: Signature) -> Outline:
    if signature.code not in _OUTLINES:
        if len(_OUTLINES) >= _MOST_REMEMBERED:
            _OUTLINES.clear()
        sizes: list[int] = []
        blank = _map_signature(signature, lambda size: sizes.append(size))
        words = [str(x.type if isinstance(x, torch.device) else x) for x in blank.kwargs.values()]
        rest = str(blank.func), blank.args, list(blank.kwargs), words, blank.sources
        _OUTLINES[signature.code] = Outline(digest((rest, *map(_describe, blank.types))), sizes)
    return _OUTLINES[signature.code]


def outline_tape(tape: Tape, start: Mark, end: Mark, lifted: Container[int] = ()) -> Outline:
    """Of the part between two marks. Numbers that are floats, or `lifted`, are in neither half."""
    slots, codes = range(start[1], end[1]), {}
    sizes: list[int] = []
    for slot, kind in zip(slots, tape.types[start[1] : end[1]], strict=True):
        if type(kind) is Type:
            sizes += kind.shape
        elif kind is int and slot not in lifted:
            sizes.append(tape.numbers[slot])
    for kind in {tape.types[slot] for slot in tape.inputs if slot in slots}:
        codes[kind.code] = digest(_describe(kind))
        codes[~kind.code] = ~codes[kind.code]
    for signature, _, _, _ in tape.ops[start[0] : end[0]]:
        code, own = _OUTLINES.get(signature.code) or outline_signature(signature)
        codes[signature.code], codes[-signature.code] = code, -code
        sizes += own
    key = tape.key[start[2] : end[2]]
    return Outline(digest(array.array("q", map(codes.get, key, key)).tobytes()), sizes)


def _list_slots(graph: Graph) -> Iterator[int]:
    yield from (argument.slot for argument in graph.arguments)
    for signature, operands, first, _ in graph.ops:
        yield from (slot for slot in operands if slot in graph.numbers)
        yield from range(first, first + len(signature.types))


def outline_graph(graph: Graph) -> Outline:
    slots, sizes = list(_list_slots(graph)), []
    for slot in slots:
        if slot not in graph.numbers:
            sizes += graph.types[slot].shape
        elif type(graph.numbers[slot]) is int:
            sizes.append(graph.numbers[slot])
    outlines = [outline_signature(op[0]) for op in graph.ops]
    sizes += itertools.chain.from_iterable(outline.sizes for outline in outlines)
    ops = [(outline.skeleton, *op[1]) for outline, op in zip(outlines, graph.ops, strict=True)]
    return Outline(hash((*slots, *ops)), sizes)


class Size(int):
    """A size that varies, with its value in the example. Its formula is as SymPy would write it."""

    formula: str

    def __new__(cls, example: int, formula: str) -> "Size":
        size = super().__new__(cls, example)
        size.formula = formula
        return size


@dataclasses.dataclass(eq=False)
class _VaryingType:
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype


def resize_graph(graph: Graph, sizes: Sequence[int]) -> Graph:
    """Puts other sizes in the places of its outline's. The result is fit only to be written."""
    types, numbers, at = list(graph.types), dict(graph.numbers), 0
    made: dict[tuple[Any, ...], Any] = {}

    def replace(old: Any, count: int, make: Callable[[Any, Sequence[int]], Any]) -> Any:
        nonlocal at
        new, at = sizes[at : at + count], at + count
        key = id(old), *map(id, new)
        if key not in made:
            made[key] = make(old, new) if Size in map(type, new) else old
        return made[key]

    def make_type(kind: Type, shape: Sequence[int]) -> _VaryingType:
        return _VaryingType(tuple(shape), kind.stride, kind.offset, kind.dtype)

    def make_signature(signature: Signature, new: Sequence[int]) -> Signature:
        rest = iter(new)
        return _map_signature(signature, lambda _: next(rest))

    for slot in _list_slots(graph):
        if slot not in numbers:
            types[slot] = replace(graph.types[slot], len(graph.types[slot].shape), make_type)
        elif type(graph.numbers[slot]) is int:
            numbers[slot] = replace(graph.numbers[slot], 1, lambda _, new: new[0])
    ops = [
        (replace(op[0], len(outline_signature(op[0]).sizes), make_signature), *op[1:])
        for op in graph.ops
    ]
    return dataclasses.replace(graph, ops=ops, types=types, numbers=numbers)

"""Compares forward passes that differ only in ops which do nothing at their sizes.

Where a size is 1, PyTorch leaves out some broadcasts and copies, and turns others into views. The
tape then has another skeleton, though a program for any size would serve it.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from .outline import Mark, outline_signature
from .tape import Tape, Type

aten = torch.ops.aten

# If one of these keeps the number of elements, it keeps their order too.
_RESHAPES = {aten.view, aten._unsafe_view, aten.alias, aten.unsqueeze, aten.squeeze}
_RESHAPES |= {aten.expand, aten.slice, aten.clone}


class _Op(NamedTuple):
    skeleton: int  # Negative under no_grad().
    size_count: int
    operands: list[int]
    results: range
    may_reshape: bool


class Essence:
    """What a forward pass does, less its sizes."""

    def __init__(self, tape: Tape, end: Mark) -> None:
        ops, kinds = tape.ops[: end[0]], tape.types[: end[1]]
        codes = {op[0].code for op in ops}
        tracked = [code > 0 for code in tape.key[: end[2]] if abs(code) in codes]
        self.is_known = len(tracked) == len(ops)
        self._counts = [len(x.shape) if type(x) is Type else int(x is int) for x in kinds]
        self.inputs = sorted(slot for slot in tape.inputs if slot < end[1])
        self._starts: dict[int, Hashable] = {
            slot: (index, kinds[slot].dtype, kinds[slot].device, tape.inputs[slot].requires_grad)
            for index, slot in enumerate(self.inputs)
        }
        self._starts.update((s, repr(x) * (type(x) is float)) for s, x in tape.numbers.items())
        self._ops: list[_Op] = []
        tracks_any = any(tracked)
        for (signature, operands, first, _), is_tracked in zip(ops, tracked, strict=False):
            skeleton, sizes = outline_signature(signature)
            may_reshape = (
                signature.func.overloadpacket in _RESHAPES
                and (is_tracked or not tracks_any)
                and kinds[first].dtype == kinds[operands[0]].dtype
                and (
                    tape.roots[first] == tape.roots[operands[0]]
                    or tape.writes.keys().isdisjoint((first, tape.roots[operands[0]]))
                )
            )
            results = range(first, first + len(signature.types))
            skeleton = skeleton if is_tracked else -skeleton
            self._ops.append(_Op(skeleton, len(sizes), operands, results, may_reshape))

    def select(self, sizes: Sequence[int]) -> list[int]:
        """Takes sizes as an outline lists them, and keeps those of the ops that always run."""
        rest = iter(sizes)
        shapes = [tuple(itertools.islice(rest, count)) for count in self._counts]
        kept = [size for slot in self.inputs for size in shapes[slot]]
        for op in self._ops:
            given = list(itertools.islice(rest, op.size_count))
            if not op.may_reshape:
                kept += given + [n for slot in (*op.operands, *op.results) for n in shapes[slot]]
        return kept

    def reduce(self, sizes: Sequence[int], outputs: Sequence[int]) -> list[Any]:
        """Takes sizes as an outline lists them. Equal results mean equal values in those slots."""
        rest = iter(sizes)
        shapes = [tuple(itertools.islice(rest, count)) for count in self._counts]
        contents = dict(self._starts)
        steps: list[Any] = [shapes[slot] for slot in self.inputs]
        for op in self._ops:
            given = tuple(itertools.islice(rest, op.size_count))
            if op.may_reshape and math.prod(shapes[op.results[0]]) == math.prod(
                shapes[op.operands[0]]
            ):
                contents[op.results[0]] = contents[op.operands[0]]
                continue
            operands = [(contents[slot], shapes[slot]) for slot in op.operands]
            contents.update((slot, (len(steps), slot - op.results[0])) for slot in op.results)
            steps.append((op.skeleton, given, operands, [shapes[slot] for slot in op.results]))
        return steps + [(contents[slot], shapes[slot]) for slot in outputs]

"""Reads and writes placements such as "S(0),R", and says which part of a tensor a rank holds.

A shape has one entry per dimension: its size, or a tuple of its factors. `S(d)` counts the
flattened factors, and `O(k:d)` gives all of factor d to coordinate k. So every rank holds a box: a
range of each factor.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Shape = tuple[int | tuple[int, ...], ...]
Coordinates = tuple[int, ...]

_ENTRY = re.compile(
    r"R|S\((?P<dim>\d+)\)|P\((?P<reduction>sum|avg|max|min)\)"
    r"|O\((?P<owner>\d+)(:(?P<owned_dim>\d+))?\)"
)


class AxisEntry(NamedTuple):
    """What a placement says of one mesh axis."""

    kind: str = "R"  # Or "S", "P" or "O".
    dim: int = -1  # That S or O cuts. `O(k)` leaves it at the last.
    owner: int = 0
    reduction: str = ""

    def __str__(self) -> str:
        owned = f"{self.owner}:{self.dim}" if self.dim >= 0 else self.owner
        inside = {"S": self.dim, "P": self.reduction, "O": owned}.get(self.kind)
        return self.kind if inside is None else f"{self.kind}({inside})"

    def cut(self, whole: range, parts: int, part: int) -> range:
        """Returns what coordinate `part` holds of the range that this entry cuts."""
        if self.kind == "O":
            return whole if part == self.owner else whole[len(whole) :]
        return chunk_range(whole, parts, part)


def chunk_range(whole: range, parts: int, part: int) -> range:
    """Splits a range as torch.chunk does, with empty parts at the end."""
    size = -(-len(whole) // parts)
    return whole[part * size : (part + 1) * size]


@functools.cache
def parse_placement(text: str) -> tuple[AxisEntry, ...]:
    entries = []
    for word in text.replace(" ", "").split(","):
        if not (match := _ENTRY.fullmatch(word)):
            raise ValueError(f"'{word}' in '{text}' is not a placement")
        dim, owner = int(match["dim"] or match["owned_dim"] or -1), int(match["owner"] or 0)
        entries.append(AxisEntry(word[0], dim, owner, match["reduction"] or ""))
    return tuple(entries)


def format_placement(entries: Iterable[AxisEntry]) -> str:
    return ",".join(map(str, entries))


def merge_factors(shape: Shape) -> tuple[int, ...]:
    """Returns the size of each dimension."""
    return tuple(math.prod(size) if isinstance(size, tuple) else size for size in shape)


class Box:
    """The range of each factor that one rank holds."""

    def __init__(self, shape: Shape, ranges: Sequence[range]) -> None:
        self.ranges = ranges
        self.sizes = tuple(map(len, ranges))
        self.count = math.prod(self.sizes)
        sizes = iter(self.sizes)
        self.local_shape = tuple(
            math.prod(itertools.islice(sizes, len(size) if isinstance(size, tuple) else 1))
            for size in shape
        )


@functools.lru_cache(1 << 14)
def find_box(sizes: tuple[int, ...], at: Coordinates, shape: Shape, placement: str) -> Box:
    """Returns what the rank at `at` holds, on a mesh of `sizes`. Axes nest in mesh order."""
    ranges = [range(n) for size in shape for n in (size if isinstance(size, tuple) else (size,))]
    for entry, parts, part in zip(parse_placement(placement), sizes, at, strict=True):
        if entry.kind in "SO":
            ranges[entry.dim] = entry.cut(ranges[entry.dim], parts, part)
    return Box(shape, ranges)

"""Fills a large tensor in tiles that each have a seed, so a rank draws only around its shard."""

import itertools
from typing import Any, NamedTuple

import torch

from .._torch import pytree

aten = torch.ops.aten

TILE_ELEMENTS = 1 << 16
_TILE_COLUMNS = 256
_OVERWRITING = aten.normal_, aten.uniform_, aten.fill_, aten.zero_


class Step(NamedTuple):
    """An op that writes each element of its first operand by itself, with its other arguments."""

    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    seed: int


def overwrites(func: Any) -> bool:
    return func.overloadpacket in _OVERWRITING


def is_elementwise(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    others = pytree.tree_leaves((args[1:], kwargs))
    is_in_place = func.overloadpacket.__name__.endswith("_")
    return (overwrites(func) or (is_in_place and torch.Tag.pointwise in func.tags)) and not any(
        isinstance(x, torch.Tensor | torch.Generator) for x in others
    )


def make_step(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
    return Step(func, args[1:], kwargs, int(torch.randint(1 << 32, (), device="cpu")))


def fill(
    part: torch.Tensor, index: tuple[slice, ...], shape: torch.Size, steps: list[Step]
) -> None:
    """Gives `part` what the steps leave at `index` of a tensor of this shape."""
    sizes = _size_tiles(shape)
    spans = [range(s.start - s.start % n, s.stop, n) for s, n in zip(index, sizes, strict=True)]
    tile, generator = torch.empty(sizes, dtype=part.dtype, device="cpu"), torch.Generator()
    for corner in itertools.product(*spans) if part.numel() else ():
        number = 0
        for start, size, whole in zip(corner, sizes, shape, strict=True):
            number = number * -(-whole // size) + start // size
        for func, args, kwargs, seed in steps:
            is_random = torch.Tag.nondeterministic_seeded in func.tags
            own = {"generator": generator.manual_seed(seed + number)} if is_random else {}
            func(tile, *args, **{**kwargs, **own})
        source, target = [], []
        for start, size, held in zip(corner, sizes, index, strict=True):
            first, end = max(start, held.start), min(start + size, held.stop)
            source.append(slice(first - start, end - start))
            target.append(slice(first - held.start, end - held.start))
        part[tuple(target)] = tile[tuple(source)]


def _size_tiles(shape: torch.Size) -> list[int]:
    """A matrix has square tiles, so that neither rows nor columns are costly to split."""
    sizes, room = [], TILE_ELEMENTS
    for dim in reversed(range(len(shape))):
        sizes.append(min(shape[dim], room, _TILE_COLUMNS if dim else room))
        room //= sizes[-1]
    return sizes[::-1]

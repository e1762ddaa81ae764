"""Says where the members of a launch lie in its flat buffers, and copies them in and out.

The compiler has decided which buffers there are. Only the positions in them are worked out here,
since they depend on the rank.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import torch

from .placement import Box, Coordinates, Shape, find_box, parse_placement

# A dtype, the whole shape, and the placements before and after.
Member = tuple[torch.dtype, Shape, str, str]


def as_flat(x: torch.Tensor) -> torch.Tensor:
    # Unlike view(-1), as_strided also gives stride 1 to a tensor of one element or none.
    return x.resolve_conj().resolve_neg().contiguous().as_strided((x.numel(),), (1,))


def check_shard(x: torch.Tensor, box: Box) -> None:
    if x.shape != box.local_shape:
        raise ValueError(f"expected a shard of shape {box.local_shape}, got {tuple(x.shape)}")


def carve(flat: torch.Tensor, boxes: Sequence[Box]) -> list[torch.Tensor]:
    """Returns views of a buffer that holds the boxes end to end."""
    parts = flat.split_with_sizes([box.count for box in boxes]) if len(boxes) > 1 else [flat]
    return [part.view(box.local_shape) for part, box in zip(parts, boxes, strict=True)]


class _Pieces:
    """The parts of `box` that lie in each peer's box, and their layout in a flat buffer."""

    def __init__(self, box: Box, peers: Sequence[Box]) -> None:
        self.box = box
        self.indices = [tuple(map(self._overlap, box.ranges, peer.ranges)) for peer in peers]
        self.counts = [math.prod(s.stop - s.start for s in index) for index in self.indices]
        if sum(self.counts) != box.count:
            raise ValueError("this change of placement needs data from outside the named axes")
        self.even = len(set(self.counts)) == 1
        self.in_order = self._is_in_order()

    @staticmethod
    def _overlap(mine: range, theirs: range) -> slice:
        start = max(mine.start, theirs.start)
        stop = max(start, min(mine.stop, theirs.stop))
        return slice(start - mine.start, stop - mine.start)

    def _is_in_order(self) -> bool:
        """Tells whether the flat buffer is the box itself, in row-major order."""
        position = 0
        for index, count in zip(self.indices, self.counts, strict=True):
            first = last = 0
            for part, size in zip(index, self.box.sizes, strict=True):
                first, last = first * size + part.start, last * size + part.stop - 1
            if count and (first, last) != (position, position + count - 1):
                return False
            position += count
        return True

    def pair(
        self, x: torch.Tensor, slots: Sequence[torch.Tensor]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Returns each part of `x` with its slot of a flat buffer, in the same shape."""
        factored = x.view(self.box.sizes)
        parts = [factored[index] for index in self.indices]
        return [(part, slot.view(part.shape)) for part, slot in zip(parts, slots, strict=True)]


class Parts:
    """A flat buffer with a stretch for each peer, which holds that peer's piece of every member."""

    def __init__(self, members: Sequence[_Pieces]) -> None:
        self._members = members
        by_peer = list(zip(*(member.counts for member in members), strict=True))
        self.counts = [sum(counts) for counts in by_peer]
        self.count = sum(self.counts)
        self.in_order = len(members) == 1 and members[0].in_order  # The buffer is the member.
        self._slot_counts = list(itertools.chain(*by_peer))
        self._is_table = all(member.even and member.in_order for member in members)

    def check_in_order(self) -> None:
        if not self.in_order:
            raise ValueError("the peers' parts do not lie end to end, so they need a copy")

    def pair(
        self, xs: Sequence[torch.Tensor], flat: torch.Tensor
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Returns each part of the members with its slot of the buffer, in the same shape."""
        count = len(self._members)
        if self._is_table and all(x.is_contiguous() for x in xs):
            # A row for each peer and columns for each member: one copy a member, on any mesh.
            table = flat.view(len(self.counts), self.counts[0])
            columns = table.split_with_sizes(self._slot_counts[:count], 1)
            return [(x.view(c.shape), c) for x, c in zip(xs, columns, strict=True)]
        slots = flat.split_with_sizes(self._slot_counts)
        return [p for i, x in enumerate(xs) for p in self._members[i].pair(x, slots[i::count])]


class Buffers:
    """The members of a launch, as the rank at `at` holds them.

    Members that differ in dtype travel as bytes: each then has one more dimension, of the bytes of
    an element.
    """

    def __init__(
        self,
        sizes: tuple[int, ...],
        at: Coordinates,
        axes: Sequence[int],
        members: Sequence[Member],
    ) -> None:
        self._sizes = sizes
        self._dtypes, self._shapes, self._before, self._after = zip(*members, strict=True)
        self._given = self._find_boxes(at, self._before)
        self._in_bytes = len(set(self._dtypes)) > 1
        if self._in_bytes:
            self._shapes = tuple((*shape, dtype.itemsize) for dtype, shape, _, _ in members)
        self.operands = self._find_boxes(at, self._before)
        self.results = self._find_boxes(at, self._after)
        self.operand_count = sum(box.count for box in self.operands)
        self.result_count = sum(box.count for box in self.results)
        choices = [range(n) if axis in axes else (at[axis],) for axis, n in enumerate(sizes)]
        self._peers = list(itertools.product(*choices))  # In rank order.
        self.position = self._peers.index(at)
        self.peer_count = len(self._peers)
        self._reductions = {
            parse_placement(text)[axis].reduction for text in self._before for axis in axes
        }

    @functools.cached_property
    def outgoing(self) -> Parts:
        return self._find_parts(self.operands, self._after)

    @functools.cached_property
    def incoming(self) -> Parts:
        return self._find_parts(self.results, self._before)

    @functools.cached_property
    def reduction(self) -> str:
        if len(self._reductions) > 1 or "" in self._reductions or self._in_bytes:
            raise ValueError(f"cannot reduce {' and '.join(self._before)} in one collective")
        return next(iter(self._reductions))

    def take(self, xs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Checks the members, and returns them in the buffers' dtype."""
        for x, box, dtype in zip(xs, self._given, self._dtypes, strict=True):
            check_shard(x, box)
            if x.dtype != dtype:
                raise ValueError(f"expected a shard of {dtype}, got {x.dtype}")
        if not self._in_bytes:
            return xs
        return [as_flat(x).view(torch.uint8).view(*x.shape, x.itemsize) for x in xs]

    def give(self, xs: list[torch.Tensor]) -> list[torch.Tensor]:
        """Returns the results in their own dtypes."""
        if not self._in_bytes:
            return xs
        rows = zip(xs, self._dtypes, strict=True)
        return [as_flat(x).view(dtype).view(x.shape[:-1]) for x, dtype in rows]

    def _find_boxes(self, at: Coordinates, placements: Sequence[str]) -> list[Box]:
        rows = zip(self._shapes, placements, strict=True)
        return [find_box(self._sizes, at, shape, placement) for shape, placement in rows]

    def _find_parts(self, mine: Sequence[Box], theirs: Sequence[str]) -> Parts:
        by_member = zip(*(self._find_boxes(peer, theirs) for peer in self._peers), strict=True)
        return Parts([_Pieces(box, peers) for box, peers in zip(mine, by_member, strict=True)])

"""A mesh of ranks, and the collectives that change how a tensor is placed on it.

A shape has one entry per dimension: its size, or a tuple of its factors. `S(d)` counts the
flattened factors, and `O(k:d)` gives all of factor d to coordinate k. So every rank holds a box of
factors, and a collective copies the intersections of boxes. Beside its operand and its result it
holds at most one send and one receive buffer; passes/analysis/launch.c counts them, and must
change with this file.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .transport import GlooTransport, Transport

Shape = tuple[int | tuple[int, ...], ...]
Coordinates = tuple[int, ...]
# A local tensor, the whole shape, and the placements before and after.
Member = tuple[torch.Tensor, Shape, str, str]
GroupCache = dict[tuple[tuple[int, ...], ...], Any]


def merge_factors(shape: Shape) -> tuple[int, ...]:
    """Returns the size of each dimension."""
    return tuple(math.prod(size) if isinstance(size, tuple) else size for size in shape)


class _Box:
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

    def check(self, x: torch.Tensor) -> None:
        if x.shape != self.local_shape:
            raise ValueError(f"expected a shard of shape {self.local_shape}, got {tuple(x.shape)}")


class _Pieces:
    """The parts of `box` that lie in each peer's box, and their layout in a flat buffer."""

    def __init__(self, box: _Box, peers: Sequence[_Box]) -> None:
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


class _Bucket:
    """A flat buffer with a stretch for each peer, which holds that peer's piece of every member."""

    def __init__(self, members: Sequence[_Pieces]) -> None:
        self.members = members
        by_peer = list(zip(*(member.counts for member in members), strict=True))
        self.counts = [sum(counts) for counts in by_peer]
        self.count = sum(self.counts)
        self.in_place = len(members) == 1 and members[0].in_order
        self._slot_counts = list(itertools.chain(*by_peer))
        self._is_table = all(member.even and member.in_order for member in members)

    def pack(self, xs: Sequence[torch.Tensor]) -> torch.Tensor:
        if self.in_place:
            return _flatten(xs[0])
        flat = xs[0].new_empty(self.count)
        for part, slot in self._pair(xs, flat):
            slot.copy_(part)
        return flat

    def unpack(self, flat: torch.Tensor) -> list[torch.Tensor]:
        if self.in_place:
            return [flat.view(self.members[0].box.local_shape)]
        xs = [flat.new_empty(member.box.local_shape) for member in self.members]
        for part, slot in self._pair(xs, flat):
            part.copy_(slot)
        return xs

    def _pair(
        self, xs: Sequence[torch.Tensor], flat: torch.Tensor
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        step = len(self.members)
        if self._is_table and all(x.is_contiguous() for x in xs):
            # A row for each peer and columns for each member: one copy a member, on any mesh.
            table = flat.view(len(self.counts), self.counts[0])
            columns = table.split_with_sizes(self._slot_counts[:step], 1)
            return [(x.view(c.shape), c) for x, c in zip(xs, columns, strict=True)]
        slots = flat.split_with_sizes(self._slot_counts)
        return [p for i, x in enumerate(xs) for p in self.members[i].pair(x, slots[i::step])]


class Pending(NamedTuple):
    """A collective in flight. Call `wait` once for the members' results, and then drop this."""

    wait: Callable[[], list[torch.Tensor]]


def _then(wait: Callable[[], None], results: Callable[[], list[torch.Tensor]]) -> Pending:
    def finish() -> list[torch.Tensor]:
        wait()
        return results()

    return Pending(finish)


def _flatten(x: torch.Tensor) -> torch.Tensor:
    # Unlike view(-1), as_strided also gives stride 1 to a tensor of one element or none.
    return x.resolve_conj().resolve_neg().contiguous().as_strided((x.numel(),), (1,))


def _carve(flat: torch.Tensor, boxes: Sequence[_Box]) -> list[torch.Tensor]:
    """Returns views of a buffer that holds the boxes end to end."""
    parts = flat.split_with_sizes([box.count for box in boxes]) if len(boxes) > 1 else [flat]
    return [part.view(box.local_shape) for part, box in zip(parts, boxes, strict=True)]


def _fill(flat: torch.Tensor, xs: Sequence[torch.Tensor], boxes: Sequence[_Box]) -> torch.Tensor:
    for slot, x in zip(_carve(flat, boxes), xs, strict=True):
        slot.copy_(x)
    return flat


def _spell_in_bytes(member: Member) -> Member:
    """Adds a last dimension, of each element's bytes."""
    x, shape, source, target = member
    spelt = _flatten(x).view(torch.uint8).view(*x.shape, x.itemsize)
    return spelt, (*shape, x.itemsize), source, target


def _join_bytes(spelt: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return _flatten(spelt).view(dtype).view(spelt.shape[:-1])


def _as_reducible(x: torch.Tensor) -> torch.Tensor:
    """Neither gloo nor NCCL reduces int16."""
    return x.int() if x.dtype == torch.int16 else x


@functools.cache
def _find_box(sizes: tuple[int, ...], at: Coordinates, shape: Shape, placement: str) -> _Box:
    ranges = [range(n) for size in shape for n in (size if isinstance(size, tuple) else (size,))]
    for entry, parts, part in zip(placement.split(","), sizes, at, strict=True):
        if entry.startswith("S("):
            factor = int(entry[2:-1])
            chunk = -(-len(ranges[factor]) // parts)
            ranges[factor] = ranges[factor][part * chunk : (part + 1) * chunk]
        elif entry.startswith("O("):
            owner, factor = map(int, entry[2:-1].split(":"))
            if part != owner:
                ranges[factor] = ranges[factor][len(ranges[factor]) :]
        elif entry not in ("R", "P(sum)", "P(avg)", "P(max)", "P(min)"):
            raise ValueError(f"'{entry}' in '{placement}' is not a placement")
    return _Box(shape, ranges)


@functools.cache
def _find_peers(
    sizes: tuple[int, ...], at: Coordinates, axes: tuple[int, ...]
) -> tuple[Coordinates, ...]:
    """Returns the coordinates that differ from `at` only on `axes`, in rank order."""
    choices = [range(size) if axis in axes else (at[axis],) for axis, size in enumerate(sizes)]
    return tuple(itertools.product(*choices))


class Mesh:
    """This rank's view of a mesh laid over the default process group, outermost axis first.

    Each collective takes the local tensor, the axes to work on ("dp" or "dp,tp"), the whole shape,
    and the placements before and after. It returns a new contiguous tensor. Meshes that are given
    the same `groups` dict share their process groups.

    The `_start` form of a collective takes the axes and then any number of members, which travel
    in one flat buffer. Only those of an all-gather may differ in dtype. The results of a reduction
    are views of one tensor.
    """

    def __init__(self, axes: Mapping[str, int], groups: GroupCache | None = None) -> None:
        self._names = tuple(axes)
        self._sizes = tuple(axes.values())
        if math.prod(self._sizes) != dist.get_world_size():
            raise ValueError(
                f"the mesh has {math.prod(self._sizes)} ranks, "
                f"but the process group has {dist.get_world_size()}"
            )
        rank = dist.get_rank()
        self._strides = [math.prod(self._sizes[axis + 1 :]) for axis in range(len(axes))]
        self._at = tuple(rank // s % n for s, n in zip(self._strides, self._sizes, strict=True))
        self._groups = {} if groups is None else groups
        self._group = functools.cache(self._find_group)
        self._transports: dict[Any, Transport] = {}
        self._transport = functools.cache(self._find_transport)
        self._bucket = functools.cache(self._find_bucket)
        self._reduction = functools.cache(self._find_reduction)
        if "nccl" in dist.get_backend():
            self.device = torch.device("cuda", torch.cuda.current_device())
        else:
            self.device = torch.device("cpu")

    def local_size(self, size: int, placement: str) -> int:
        """Returns the length of this rank's part of a 1-D tensor."""
        return self._box((size,), placement).count

    def local_offset(self, size: int, placement: str) -> int:
        """Returns where this rank's part of a 1-D tensor starts."""
        return self._box((size,), placement).ranges[0].start

    def all_gather(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from S to R."""
        return self.all_gather_start(axes, (x, shape, source, target)).wait()[0]

    def all_reduce(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from P to R."""
        return self.all_reduce_start(axes, (x, shape, source, target)).wait()[0]

    def reduce_scatter(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from P to S."""
        return self.reduce_scatter_start(axes, (x, shape, source, target)).wait()[0]

    def all_to_all(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from S to another S."""
        return self.all_to_all_start(axes, (x, shape, source, target)).wait()[0]

    def all_gather_start(self, axes: str, *members: Member) -> Pending:
        dtypes = [member[0].dtype for member in members]
        if len(set(dtypes)) > 1:
            pending = self.all_gather_start(axes, *map(_spell_in_bytes, members))
            return Pending(lambda: list(map(_join_bytes, pending.wait(), dtypes)))
        xs, shapes, sources, targets, boxes = self._check(members)
        transport = self._transport(axes, xs[0].is_cpu)
        bucket = self._bucket(axes, shapes, targets, sources)
        received = xs[0].new_empty(bucket.count)
        if len(xs) == 1:
            sent = _flatten(xs[0])
        else:
            sent = _fill(received.split_with_sizes(bucket.counts)[transport.rank], xs, boxes)
        wait = transport.all_gather(received, sent, bucket.counts)
        return _then(wait, lambda: bucket.unpack(received))

    def all_reduce_start(self, axes: str, *members: Member) -> Pending:
        xs, _, sources, _, boxes = self._check(members)
        reduction, finish = self._reduction(axes, sources, xs[0].dtype)
        xs = [_as_reducible(x) for x in xs]
        total = xs[0].new_empty(sum(box.count for box in boxes))
        transport = self._transport(axes, total.is_cpu)
        if len(xs) == 1 and transport.size == 2:
            sent = _flatten(xs[0])
        else:
            sent = _fill(torch.empty_like(total) if transport.swaps else total, xs, boxes)
        wait = transport.all_reduce(total, sent, reduction)
        return _then(wait, lambda: _carve(finish(total), boxes))

    def reduce_scatter_start(self, axes: str, *members: Member) -> Pending:
        xs, shapes, sources, targets, _ = self._check(members)
        reduction, finish = self._reduction(axes, sources, xs[0].dtype)
        transport = self._transport(axes, xs[0].is_cpu)
        bucket = self._bucket(axes, shapes, sources, targets)
        boxes = list(map(self._box, shapes, targets))
        sent = bucket.pack([_as_reducible(x) for x in xs])
        total = sent.new_empty(bucket.counts[transport.rank])
        wait = transport.reduce_scatter(total, sent, bucket.counts, reduction)
        return _then(wait, lambda: _carve(finish(total), boxes))

    def all_to_all_start(self, axes: str, *members: Member) -> Pending:
        xs, shapes, sources, targets, _ = self._check(members)
        outgoing = self._bucket(axes, shapes, sources, targets)
        incoming = self._bucket(axes, shapes, targets, sources)
        received = xs[0].new_empty(incoming.count)
        wait = self._transport(axes, received.is_cpu).all_to_all(
            received, outgoing.pack(xs), incoming.counts, outgoing.counts
        )
        return _then(wait, lambda: incoming.unpack(received))

    def slice(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from R to S, with no communication."""
        before, after = self._box(shape, source), self._box(shape, target)
        before.check(x)
        part = x.view(before.sizes)
        for factor, (held, kept) in enumerate(zip(before.ranges, after.ranges, strict=True)):
            part = part.narrow(factor, kept.start - held.start if kept else 0, len(kept))
            if kept and kept.start < held.start:
                raise ValueError(f"a shard of {target} does not lie within one of {source}")
        return part.clone(memory_format=torch.contiguous_format).view(after.local_shape)

    def partial(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from R to P, with no communication. Coordinate 0 holds all of a sum."""
        self._box(shape, source).check(x)
        entries = target.split(",")
        if any(entries[axis] == "P(sum)" and self._at[axis] for axis in self._indices(axes)):
            return x.new_zeros(x.shape)
        return x.clone(memory_format=torch.contiguous_format)

    def shard(self, whole: torch.Tensor, shape: Shape, placement: str) -> torch.Tensor:
        """Copies this rank's part of a tensor that every rank has, onto this rank's device."""
        sharded, replicated = self._replicate(placement, "P"), self._replicate(placement, "PSO")
        local = self.slice(whole, self._axes(placement, "SO"), shape, replicated, sharded)
        if sharded != placement:
            local = self.partial(local, self._axes(placement, "P"), shape, sharded, placement)
        return local.to(self.device)

    def unshard(self, local: torch.Tensor, shape: Shape, placement: str) -> torch.Tensor:
        """Returns the whole tensor on every rank."""
        entries = placement.split(",")
        for axis in reversed(range(len(entries))):
            if entries[axis].startswith("P"):
                source, entries[axis] = ",".join(entries), "R"
                local = self.all_reduce(local, self._names[axis], shape, source, ",".join(entries))
        if axes := self._axes(placement, "SO"):
            replicated = self._replicate(placement, "PSO")
            local = self.all_gather(local, axes, shape, ",".join(entries), replicated)
        return local

    @staticmethod
    def _replicate(placement: str, kinds: str) -> str:
        return ",".join("R" if entry[0] in kinds else entry for entry in placement.split(","))

    def _axes(self, placement: str, kinds: str) -> str:
        entries = zip(self._names, placement.split(","), strict=True)
        return ",".join(name for name, entry in entries if entry[0] in kinds)

    def _indices(self, axes: str) -> tuple[int, ...]:
        return tuple(map(self._names.index, axes.split(",")))

    def _box(self, shape: Shape, placement: str) -> _Box:
        return _find_box(self._sizes, self._at, shape, placement)

    def _check(self, members: Sequence[Member]) -> tuple[Any, ...]:
        """Returns the members' tensors, shapes, sources and targets, and the tensors' boxes."""
        xs, shapes, sources, targets = zip(*members, strict=True)
        boxes = list(map(self._box, shapes, sources))
        for x, box in zip(xs, boxes, strict=True):
            box.check(x)
            if x.dtype != xs[0].dtype:
                raise ValueError(f"one collective cannot carry both {xs[0].dtype} and {x.dtype}")
        return xs, shapes, sources, targets, boxes

    def _find_bucket(
        self, axes: str, shapes: Sequence[Shape], mine: Sequence[str], theirs: Sequence[str]
    ) -> _Bucket:
        peers = _find_peers(self._sizes, self._at, self._indices(axes))
        members = [
            _Pieces(
                self._box(shape, here), [_find_box(self._sizes, p, shape, there) for p in peers]
            )
            for shape, here, there in zip(shapes, mine, theirs, strict=True)
        ]
        return _Bucket(members)

    def _find_transport(self, axes: str, on_cpu: bool) -> Transport:
        """Axes with the same group share a transport, and so its count of launches."""
        group = self._group(axes)
        kind = GlooTransport if on_cpu and "gloo" in dist.get_backend_config(group) else Transport
        return self._transports.setdefault((group, kind), kind(group))

    def _find_group(self, axes: str) -> Any:
        """All ranks run one program, so they come here in the same order, as PyTorch requires."""
        indices = self._indices(axes)
        grid = torch.arange(math.prod(self._sizes), device="cpu").view(self._sizes)
        grid = grid.movedim(sorted(indices), list(range(-len(indices), 0)))
        members = grid.reshape(-1, math.prod(self._sizes[axis] for axis in indices)).tolist()
        if len(members) == 1:
            return dist.group.WORLD
        key = tuple(map(tuple, members))
        if key not in self._groups:
            self._groups[key], _ = dist.new_subgroups_by_enumeration(members)
        return self._groups[key]

    def _find_reduction(
        self, axes: str, sources: Sequence[str], dtype: torch.dtype
    ) -> tuple[str, Callable[[torch.Tensor], torch.Tensor]]:
        """Returns the transport's reduction, and a function that makes its result the value."""
        entries, indices = sources[0].split(","), self._indices(axes)
        reduced = {tuple(source.split(",")[axis] for axis in indices) for source in sources}
        kinds = {entries[axis].replace("avg", "sum") for axis in indices}
        if len(reduced) != 1 or len(kinds) != 1 or not kinds <= {"P(sum)", "P(max)", "P(min)"}:
            raise ValueError(f"cannot reduce {' and '.join(sources)} over {axes} in one collective")
        divisor = math.prod(self._sizes[axis] for axis in indices if entries[axis] == "P(avg)")

        def finish(total: torch.Tensor) -> torch.Tensor:
            if divisor > 1 and dtype != torch.bool:
                inexact = dtype.is_floating_point or dtype.is_complex
                total.div_(divisor, rounding_mode=None if inexact else "trunc")
            return total.to(dtype)

        return kinds.pop()[2:-1], finish

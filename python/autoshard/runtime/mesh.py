"""A mesh of ranks, and the collectives that change how a tensor is placed on it.

A shape has one entry per dimension: its size, or a tuple of its factors. `S(d)` counts the
flattened factors, so every rank holds a box of them, and a collective copies the intersections of
boxes. Beside its operand and its result it holds at most one send and one receive buffer.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

Shape = tuple[int | tuple[int, ...], ...]
Coordinates = tuple[int, ...]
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

    def _pair(self, x: torch.Tensor, flat: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        factored = x.view(self.box.sizes)
        parts = [factored[index] for index in self.indices]
        return [(p, f.view(p.shape)) for p, f in zip(parts, flat.split(self.counts), strict=True)]

    def pack(self, x: torch.Tensor) -> torch.Tensor:
        if self.in_order:
            return _flatten(x)
        flat = x.new_empty(self.box.count)
        for part, packed in self._pair(x, flat):
            packed.copy_(part)
        return flat

    def unpack(self, flat: torch.Tensor) -> torch.Tensor:
        if self.in_order:
            return flat.view(self.box.local_shape)
        x = flat.new_empty(self.box.local_shape)
        for part, packed in self._pair(x, flat):
            part.copy_(packed)
        return x


def _flatten(x: torch.Tensor) -> torch.Tensor:
    # Unlike view(-1), as_strided also gives stride 1 to a tensor of one element or none.
    return x.resolve_conj().resolve_neg().contiguous().as_strided((x.numel(),), (1,))


def _as_bytes(flat: torch.Tensor) -> torch.Tensor:
    """Backends know only some dtypes, and moving data needs none."""
    return flat.view(torch.uint8)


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
        self._pieces = functools.cache(self._find_pieces)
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
        self._box(shape, source).check(x)
        group, pieces = self._group(axes), self._pieces(axes, shape, target, source)
        received = x.new_empty(pieces.box.count)
        if pieces.box.count and pieces.even:
            dist.all_gather_single(_as_bytes(received), _as_bytes(_flatten(x)), group)
        elif pieces.box.count:
            self._gather_uneven(_flatten(x), received.split(pieces.counts), group)
        return pieces.unpack(received)

    def all_reduce(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from P to R."""
        self._box(shape, source).check(x)
        group, (op, finish) = self._group(axes), self._reduction(axes, source, x.dtype)
        result = _as_reducible(x).clone(memory_format=torch.contiguous_format)
        if result.numel():
            dist.all_reduce(_flatten(result), op, group)
        return finish(result)

    def reduce_scatter(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from P to S."""
        self._box(shape, source).check(x)
        group, (op, finish) = self._group(axes), self._reduction(axes, source, x.dtype)
        pieces, box = self._pieces(axes, shape, source, target), self._box(shape, target)
        sent = pieces.pack(_as_reducible(x))
        result = sent.new_empty(box.count)
        if pieces.box.count and pieces.even:
            dist.reduce_scatter_single(result, sent, op, group)
        elif pieces.box.count:
            dist.reduce_scatter(result, list(sent.split(pieces.counts)), op, group)
        return finish(result.view(box.local_shape))

    def all_to_all(
        self, x: torch.Tensor, axes: str, shape: Shape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from S to another S."""
        self._box(shape, source).check(x)
        outgoing = self._pieces(axes, shape, source, target)
        incoming = self._pieces(axes, shape, target, source)
        received = x.new_empty(incoming.box.count)
        dist.all_to_all_single(
            _as_bytes(received),
            _as_bytes(outgoing.pack(x)),
            [count * x.element_size() for count in incoming.counts],
            [count * x.element_size() for count in outgoing.counts],
            self._group(axes),
        )
        return incoming.unpack(received)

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
        sharded, replicated = self._replicate(placement, "P"), self._replicate(placement, "PS")
        local = self.slice(whole, self._axes(placement, "S"), shape, replicated, sharded)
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
        if axes := self._axes(placement, "S"):
            replicated = self._replicate(placement, "PS")
            local = self.all_gather(local, axes, shape, ",".join(entries), replicated)
        return local

    @staticmethod
    def _replicate(placement: str, kinds: str) -> str:
        return ",".join("R" if entry[0] in kinds else entry for entry in placement.split(","))

    def _axes(self, placement: str, kind: str) -> str:
        entries = zip(self._names, placement.split(","), strict=True)
        return ",".join(name for name, entry in entries if entry[0] == kind)

    def _indices(self, axes: str) -> tuple[int, ...]:
        return tuple(map(self._names.index, axes.split(",")))

    def _box(self, shape: Shape, placement: str) -> _Box:
        return _find_box(self._sizes, self._at, shape, placement)

    def _find_pieces(self, axes: str, shape: Shape, mine: str, theirs: str) -> _Pieces:
        peers = _find_peers(self._sizes, self._at, self._indices(axes))
        boxes = [_find_box(self._sizes, peer, shape, theirs) for peer in peers]
        return _Pieces(self._box(shape, mine), boxes)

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

    def _reduction(
        self, axes: str, source: str, dtype: torch.dtype
    ) -> tuple[Any, Callable[[torch.Tensor], torch.Tensor]]:
        """Returns the backend's op, and a function that makes its result the reduced value."""
        entries, indices = source.split(","), self._indices(axes)
        kinds = {entries[axis].replace("avg", "sum") for axis in indices}
        # Adding bools as bytes would leave values other than 0 and 1.
        add = dist.ReduceOp.MAX if dtype == torch.bool else dist.ReduceOp.SUM
        ops = {"P(sum)": add, "P(max)": dist.ReduceOp.MAX, "P(min)": dist.ReduceOp.MIN}
        if len(kinds) != 1 or not kinds <= ops.keys():
            raise ValueError(f"cannot reduce {source} over {axes} in one collective")
        divisor = math.prod(self._sizes[axis] for axis in indices if entries[axis] == "P(avg)")

        def finish(total: torch.Tensor) -> torch.Tensor:
            if divisor > 1 and dtype != torch.bool:
                inexact = dtype.is_floating_point or dtype.is_complex
                total.div_(divisor, rounding_mode=None if inexact else "trunc")
            return total.to(dtype)

        return ops[kinds.pop()], finish

    @staticmethod
    def _gather_uneven(sent: torch.Tensor, slots: Sequence[torch.Tensor], group: Any) -> None:
        """A backend's own all-gather takes only equal shards."""
        transfers = []
        for peer, slot in zip(dist.get_process_group_ranks(group), slots, strict=True):
            if peer == dist.get_rank():
                slot.copy_(sent)
                continue
            if sent.numel():
                transfers.append(dist.P2POp(dist.isend, _as_bytes(sent), peer, group))
            if slot.numel():
                transfers.append(dist.P2POp(dist.irecv, _as_bytes(slot), peer, group))
        for transfer in dist.batch_isend_irecv(transfers):
            transfer.wait()

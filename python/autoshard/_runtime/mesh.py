"""A mesh of ranks, with a method for each op of a lowered program."""

import copy
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .buffers import Buffers, as_flat, carve, check_shard
from .placement import AxisEntry, Box, find_box, format_placement, parse_placement
from .sizes import Size, VaryingShape, evaluate_shape, evaluate_size
from .transport import Transport, Wait, find_backend, open_transport

# The axes of a launch, as "dp" or "dp,tp", and then a Member for each tensor that it carries.
Members = tuple[Any, ...]
GroupCache = dict[tuple[tuple[int, ...], ...], Any]


class Parcel(NamedTuple):
    """Rows for the ranks of a group, in their order, and how many go to each and come from each."""

    rows: torch.Tensor
    outgoing: Sequence[int]
    incoming: Sequence[int]


class Pending:
    """A launch in flight."""

    def __init__(self, wait: Wait, received: torch.Tensor, divisor: int = 1) -> None:
        self._held, self._divisor = [(wait, received)], divisor

    def wait(self) -> torch.Tensor:
        """Returns the buffer that the launch fills, and lets go of its tensors. Call it once."""
        wait, received = self._held.pop()
        wait()
        if self._divisor > 1 and received.dtype != torch.bool:
            inexact = received.is_floating_point() or received.is_complex()
            received.div_(self._divisor, rounding_mode=None if inexact else "trunc")
        return received


def _fill(flat: torch.Tensor, xs: Sequence[torch.Tensor], boxes: Sequence[Box]) -> torch.Tensor:
    for slot, x in zip(carve(flat, boxes), xs, strict=True):
        slot.copy_(x)
    return flat


def _replicate(placement: str, kinds: str) -> str:
    entries = parse_placement(placement)
    return format_placement(AxisEntry() if entry.kind in kinds else entry for entry in entries)


class Mesh:
    """This rank's view of a mesh, outermost axis first.

    It lies over `ranks` of the default process group, in rising order, or else over all of them.
    Meshes that are given the same `groups` dict share their process groups. Without a `device`,
    the mesh is on the current GPU if the default group has NCCL, and else on the CPU.
    """

    sizes: Mapping[str, int] = {}  # Of this run, by name, where a program's sizes vary.

    def __init__(
        self,
        axes: Mapping[str, int],
        groups: GroupCache | None = None,
        ranks: Sequence[int] | None = None,
        device: torch.device | None = None,
    ) -> None:
        self._names = tuple(axes)
        self._sizes = tuple(axes.values())
        self._ranks = range(dist.get_world_size()) if ranks is None else ranks
        if math.prod(self._sizes) != len(self._ranks):
            raise ValueError(
                f"the mesh has {math.prod(self._sizes)} ranks, "
                f"but the process group has {len(self._ranks)}"
            )
        rank = self._ranks.index(dist.get_rank())
        strides = [math.prod(self._sizes[axis + 1 :]) for axis in range(len(axes))]
        self._at = tuple(rank // s % n for s, n in zip(strides, self._sizes, strict=True))
        self._groups = {} if groups is None else groups
        self._group = functools.cache(self._find_group)
        # Each program has a copy of this function. Those of one process should share one.
        self.open_transport = open_transport
        self._transport = functools.cache(self._find_transport)
        self._buffers = functools.cache(self._find_buffers)
        if device is None and find_backend(None, "cuda") == "nccl":
            device = torch.device("cuda", torch.cuda.current_device())
        self.device = device or torch.device("cpu")

    def at_sizes(self, sizes: Mapping[str, int]) -> "Mesh":
        """Returns the same mesh, for a run of a program at these sizes."""
        mesh = copy.copy(self)
        mesh.sizes = dict(sizes)
        mesh._buffers = functools.cache(mesh._find_buffers)
        return mesh

    def __eq__(self, other: object) -> bool:
        """Code that was compiled for one mesh serves any that is equal to it."""
        return isinstance(other, Mesh) and self._identify() == other._identify()

    def __hash__(self) -> int:
        return hash(self._identify())

    def size(self, size: Size) -> int:
        return evaluate_size(size, self.sizes)

    def local_size(self, size: Size, placement: str) -> int:
        """Returns the length of this rank's part of a 1-D tensor."""
        return self._box((size,), placement).count

    def local_offset(self, size: Size, placement: str) -> int:
        """Returns where this rank's part of a 1-D tensor starts."""
        return self._box((size,), placement).ranges[0].start

    def empty(self, dtype: torch.dtype, shape: VaryingShape, placement: str) -> torch.Tensor:
        """Returns a new tensor with the shape of this rank's part."""
        return torch.empty(self._box(shape, placement).local_shape, dtype=dtype, device=self.device)

    def open(self, axes: str) -> Transport:
        """All ranks must make the first call for these axes."""
        return self._transport(axes, self.device.type)

    # Each of these gives the flat buffer that a launch sends.

    def flatten(self, members: Members, x: torch.Tensor) -> torch.Tensor:
        return as_flat(self._buffers(members).take([x])[0])

    def flatten_parts(self, members: Members, x: torch.Tensor) -> torch.Tensor:
        """The peers' parts lie end to end in `x` already."""
        self._buffers(members).outgoing.check_in_order()
        return self.flatten(members, x)

    def pack(self, members: Members, *tensors: torch.Tensor) -> torch.Tensor:
        """Copies the members end to end."""
        buffers = self._buffers(members)
        xs = buffers.take(tensors)
        return _fill(xs[0].new_empty(buffers.operand_count), xs, buffers.operands)

    def pack_own_part(self, members: Members, *tensors: torch.Tensor) -> torch.Tensor:
        """Copies the members into this rank's stretch of the buffer that is to gather them."""
        buffers = self._buffers(members)
        xs = buffers.take(tensors)
        flat = xs[0].new_empty(buffers.incoming.count)
        _fill(
            flat.split_with_sizes(buffers.incoming.counts)[buffers.position], xs, buffers.operands
        )
        return flat

    def pack_parts(self, members: Members, *tensors: torch.Tensor) -> torch.Tensor:
        """Copies each peer's parts of the members into a stretch for that peer."""
        buffers = self._buffers(members)
        xs = buffers.take(tensors)
        flat = xs[0].new_empty(buffers.outgoing.count)
        for part, slot in buffers.outgoing.pair(xs, flat):
            slot.copy_(part)
        return flat

    # Each of these starts a launch. With `in_place`, `sent` also receives the result.

    def all_gather(self, members: Members, sent: torch.Tensor, in_place: bool = False) -> Pending:
        buffers = self._buffers(members)
        counts = buffers.incoming.counts
        received = sent if in_place else sent.new_empty(buffers.incoming.count)
        own = sent.split_with_sizes(counts)[buffers.position] if in_place else sent
        transport = self._transport(members[0], sent.device.type)
        return Pending(transport.all_gather(received, own, counts), received)

    def all_reduce(self, members: Members, sent: torch.Tensor, in_place: bool = False) -> Pending:
        reduction, divisor = self._reduction(members)
        received = sent if in_place else sent.new_empty(len(sent))
        transport = self._transport(members[0], sent.device.type)
        return Pending(transport.all_reduce(received, sent, reduction), received, divisor)

    def reduce_scatter(self, members: Members, sent: torch.Tensor) -> Pending:
        buffers = self._buffers(members)
        reduction, divisor = self._reduction(members)
        received = sent.new_empty(buffers.result_count)
        transport = self._transport(members[0], sent.device.type)
        wait = transport.reduce_scatter(received, sent, buffers.outgoing.counts, reduction)
        return Pending(wait, received, divisor)

    def all_to_all(self, members: Members, sent: torch.Tensor) -> Pending:
        buffers = self._buffers(members)
        received = sent.new_empty(buffers.incoming.count)
        transport = self._transport(members[0], sent.device.type)
        counts = buffers.incoming.counts, buffers.outgoing.counts
        return Pending(transport.all_to_all(received, sent, *counts), received)

    def exchange(self, axes: str, parcel: Parcel) -> Pending:
        """An all-to-all whose counts come with its rows. Its result is the rows that arrive."""
        rows, outgoing, incoming = parcel
        received, width = rows.new_empty((sum(incoming), *rows.shape[1:])), rows.shape[1:].numel()
        counts = ([count * width for count in each] for each in (incoming, outgoing))
        transport = self._transport(axes, rows.device.type)
        return Pending(transport.all_to_all(as_flat(received), as_flat(rows), *counts), received)

    # Each of these gives the members' results, from the flat buffer that a launch received.

    def unflatten(self, members: Members, flat: torch.Tensor) -> list[torch.Tensor]:
        """Returns views of members that lie end to end."""
        return carve(flat, self._buffers(members).results)

    def unflatten_parts(self, members: Members, flat: torch.Tensor) -> list[torch.Tensor]:
        """The peers' parts, end to end, are the one member."""
        self._buffers(members).incoming.check_in_order()
        return self.unflatten(members, flat)

    def unpack_parts(self, members: Members, flat: torch.Tensor) -> list[torch.Tensor]:
        """Copies the members together from each peer's stretch."""
        buffers = self._buffers(members)
        xs = [flat.new_empty(box.local_shape) for box in buffers.results]
        for part, slot in buffers.incoming.pair(xs, flat):
            part.copy_(slot)
        return buffers.give(xs)

    def slice(
        self, x: torch.Tensor, axes: str, shape: VaryingShape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from R to S, with no communication."""
        before, after = self._box(shape, source), self._box(shape, target)
        check_shard(x, before)
        part = x.view(before.sizes)
        for factor, (held, kept) in enumerate(zip(before.ranges, after.ranges, strict=True)):
            part = part.narrow(factor, kept.start - held.start if kept else 0, len(kept))
            if kept and kept.start < held.start:
                raise ValueError(f"a shard of {target} does not lie within one of {source}")
        return part.clone(memory_format=torch.contiguous_format).view(after.local_shape)

    def partial(
        self, x: torch.Tensor, axes: str, shape: VaryingShape, source: str, target: str
    ) -> torch.Tensor:
        """Goes from R to P, with no communication. Coordinate 0 holds all of a sum."""
        check_shard(x, self._box(shape, source))
        entries = parse_placement(target)
        if any(entries[a].reduction == "sum" and self._at[a] for a in self._indices(axes)):
            return x.new_zeros(x.shape)
        return x.clone(memory_format=torch.contiguous_format)

    def shard(self, whole: torch.Tensor, shape: VaryingShape, placement: str) -> torch.Tensor:
        """Copies this rank's part of a tensor that every rank has, onto this rank's device."""
        sharded, replicated = _replicate(placement, "P"), _replicate(placement, "PSO")
        local = self.slice(whole, self._axes(placement, "SO"), shape, replicated, sharded)
        if axes := self._axes(placement, "P"):
            local = self.partial(local, axes, shape, sharded, placement)
        return local.to(self.device)

    def unshard(self, local: torch.Tensor, shape: VaryingShape, placement: str) -> torch.Tensor:
        """Returns the whole tensor on every rank."""
        if axes := self._axes(placement, "P"):
            entries = parse_placement(placement)
            last = entries[self._indices(axes)[-1]]  # Inner axes are reduced first.
            alike = ",".join(n for n, e in zip(self._names, entries, strict=True) if e == last)
            after = format_placement(AxisEntry() if entry == last else entry for entry in entries)
            members = alike, (local.dtype, shape, placement, after)
            total = self.all_reduce(members, self.flatten(members, local)).wait()
            return self.unshard(self.unflatten(members, total)[0], shape, after)
        if axes := self._axes(placement, "SO"):
            members = axes, (local.dtype, shape, placement, _replicate(placement, "SO"))
            parts = self.all_gather(members, self.flatten(members, local)).wait()
            if self._buffers(members).incoming.in_order:
                return self.unflatten(members, parts)[0]
            return self.unpack_parts(members, parts)[0]
        return local

    def _identify(self) -> Hashable:
        return self._names, self._sizes, self._at, self.device, frozenset(self.sizes.items())

    def _axes(self, placement: str, kinds: str) -> str:
        entries = zip(self._names, parse_placement(placement), strict=True)
        return ",".join(name for name, entry in entries if entry.kind in kinds)

    def _indices(self, axes: str) -> tuple[int, ...]:
        return tuple(map(self._names.index, axes.split(",")))

    def _box(self, shape: VaryingShape, placement: str) -> Box:
        return find_box(self._sizes, self._at, evaluate_shape(shape, self.sizes), placement)

    def _reduction(self, members: Members) -> tuple[str, int]:
        """Returns the transport's reduction, and what to divide its result by."""
        buffers = self._buffers(members)
        return ("sum", buffers.peer_count) if buffers.reduction == "avg" else (buffers.reduction, 1)

    def _find_buffers(self, members: Members) -> Buffers:
        rows = [
            (dtype, evaluate_shape(shape, self.sizes), source, target)
            for dtype, shape, source, target in members[1:]
        ]
        return Buffers(self._sizes, self._at, self._indices(members[0]), rows)

    def _find_transport(self, axes: str, device_type: str) -> Transport:
        return self.open_transport(self._group(axes), device_type)

    def _find_group(self, axes: str) -> Any:
        """All ranks run one program, so they come here in the same order, as PyTorch requires."""
        indices = self._indices(axes)
        grid = torch.tensor(self._ranks, device="cpu").view(self._sizes)
        grid = grid.movedim(sorted(indices), list(range(-len(indices), 0)))
        members = grid.reshape(-1, math.prod(self._sizes[axis] for axis in indices)).tolist()
        key = tuple(map(tuple, members))
        if key not in self._groups:
            self._groups[key] = self._make_group(members)
        return self._groups[key]

    def _make_group(self, members: list[list[int]]) -> Any:
        """It has the backend and the time-out of the groups that the mesh was given."""
        model: Any = next(iter(self._groups.values()), dist.group.WORLD)
        config = dist.get_backend_config(model)
        if len(members[0]) == dist.get_world_size() and config == dist.get_backend_config():
            return dist.group.WORLD
        timeout = getattr(model._get_backend(self.device).options, "_timeout", None)
        backend = None if config == dist.get_backend_config() else config
        if len(self._ranks) == dist.get_world_size():
            return dist.new_subgroups_by_enumeration(members, timeout, backend)[0]
        # The ranks outside the mesh do not come here.
        mine = next(ranks for ranks in members if dist.get_rank() in ranks)
        return dist.new_group(mine, timeout, backend, use_local_synchronization=True)

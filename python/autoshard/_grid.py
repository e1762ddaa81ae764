"""A DeviceMesh in the compiler's terms, and the ways in which its ranks keep in step."""

import enum
import pickle
import struct
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement

from . import _shards
from ._channel import Channel, find_host_groups
from ._runtime.mesh import GroupCache, Mesh
from ._runtime.placement import AxisEntry, format_placement, parse_placement
from ._runtime.transport import open_transport

T = TypeVar("T")

_MESSAGE_LENGTH = 8
_MESSAGE = struct.Struct(f"{_MESSAGE_LENGTH}q")


class Event(enum.IntEnum):
    """Where a rank is. Every message has one length, so ranks that are out of step can say so."""

    START = 0
    READ = enum.auto()
    END = enum.auto()
    BACKWARD = enum.auto()
    GAVE_UP = enum.auto()
    FAILED = enum.auto()
    GATHER = enum.auto()
    REDUCE = enum.auto()
    WRITE = enum.auto()
    FORWARD_DONE = enum.auto()
    BACKWARD_DONE = enum.auto()

    def describe(self) -> str:
        if self in (Event.BACKWARD, Event.REDUCE, Event.BACKWARD_DONE):
            return "in backward()"
        verbs = {Event.START: "starting a call of the model", Event.WRITE: "writing a parameter"}
        return verbs.get(self, "inside a call of the model")


class OutOfStep(ValueError):
    """The ranks disagree, and every one of them raises this."""


E = TypeVar("E", bound=BaseException)


class Grid:
    def __init__(self, device_mesh: DeviceMesh) -> None:
        if device_mesh.get_coordinate() is None:
            raise ValueError(f"rank {dist.get_rank()} is not in the mesh")
        self.ranks: list[int] = device_mesh.mesh.flatten().tolist()
        if self.ranks != sorted(self.ranks):
            raise NotImplementedError(
                "the mesh must hold its ranks in rising order, as init_device_mesh makes it"
            )
        names = device_mesh.mesh_dim_names or [f"axis{i}" for i in range(device_mesh.ndim)]
        self.device_mesh = device_mesh
        self.axes = dict(zip(names, device_mesh.shape, strict=True))
        self.sizes = tuple(device_mesh.shape)
        self.at = tuple(device_mesh.get_coordinate() or ())
        self.is_first = not any(self.at)
        self.groups: GroupCache = {}
        for axis, size in enumerate(self.sizes):
            lines = device_mesh.mesh.movedim(axis, -1).reshape(-1, size).tolist()
            self.groups[tuple(map(tuple, lines))] = device_mesh.get_group(axis)
        self.device = torch.device(device_mesh.device_type)
        if self.device.type == "cuda":
            self.device = torch.device("cuda", torch.cuda.current_device())
        elif self.device.type != "cpu":
            raise NotImplementedError(f"the mesh is on '{self.device}', not 'cpu' or 'cuda'")
        self.mesh = self.make_mesh(Mesh)
        self.replicated = self.place_on((), AxisEntry())
        self._channels = list(map(Channel, find_host_groups(device_mesh)))
        groups = device_mesh.get_all_groups()
        self.transports = [open_transport(group, self.device.type) for group in groups]
        self._rows: dict[str, Grid] = {}

    def __deepcopy__(self, memo: Any) -> "Grid":
        return self

    def make_mesh(self, kind: type[Mesh]) -> Mesh:
        """Each program has its own copy of the runtime's Mesh."""
        mesh = kind(self.axes, self.groups, self.ranks, self.device)
        mesh.open_transport = open_transport
        return mesh

    def without(self, axis: str) -> "Grid":
        """Returns the grid of the ranks that share this one's place on the axis."""
        if axis not in self._rows:
            others = tuple(name for name in self.axes if name != axis)
            if others:
                self._rows[axis] = Grid(self.device_mesh[others])
            else:
                alone: Any = dist.new_group([dist.get_rank()], use_local_synchronization=True)
                self._rows[axis] = Grid(
                    DeviceMesh.from_group(alone, self.device.type, mesh_dim_names=(axis,))
                )
        return self._rows[axis]

    def place_on(self, axes: Collection[str], entry: AxisEntry) -> str:
        """Returns the placement that is `entry` on these axes, and replicated on the others."""
        return format_placement(entry if axis in axes else AxisEntry() for axis in self.axes)

    def exchange(self, event: Event, *numbers: int) -> list[tuple[int, ...]]:
        """Returns every rank's event and numbers, in mesh order. Raises if another has failed."""
        table = _MESSAGE.pack(event, *numbers, *[0] * (_MESSAGE_LENGTH - 1 - len(numbers)))
        try:
            for channel in reversed(self._channels):
                table = channel.gather(table)
        except (RuntimeError, OSError) as broken:
            raise mark_final(
                _shards.PeerError(
                    "another rank has died, or did not come to this call of the model: every rank "
                    "must make each call and each backward()"
                )
            ) from broken
        rows = list(_MESSAGE.iter_unpack(table))
        if any(row[0] == Event.FAILED for row in rows):
            error = sys.exception() if event == Event.FAILED else None
            cause = error and f"rank {dist.get_rank()} failed: {type(error).__name__}: {error}"
            first = next(filter(None, _shards.gather_objects(cause, self.device_mesh)))
            if error is None:
                raise self.share(_shards.PeerError(first))
        return rows

    def share(self, error: E) -> E:
        """Marks an error that every rank of this grid raises."""
        vars(error)["known_to_ranks"] = self.ranks
        return error

    def disagreement(self, message: str) -> OutOfStep:
        return self.share(OutOfStep(message))

    def report(self, error: BaseException) -> None:
        """Makes the other ranks raise too, unless they know. Call it while handling the error."""
        known = vars(error).get("known_to_ranks", ())
        if known is not None and not set(self.ranks) <= set(known):
            self.exchange(Event.FAILED)
            self.share(error)

    def find_odd_rank(self, rows: Sequence[tuple[int, ...]], column: int) -> int | None:
        """Returns a rank whose number differs from the first rank's."""
        odd = (
            rank
            for rank, row in zip(self.ranks, rows, strict=True)
            if row[column] != rows[0][column]
        )
        return next(odd, None)

    def check_events(self, rows: Sequence[tuple[int, ...]]) -> None:
        if (rank := self.find_odd_rank(rows, 0)) is not None:
            first, other = Event(rows[0][0]), Event(rows[self.ranks.index(rank)][0])
            raise self.disagreement(
                f"rank {self.ranks[0]} is {first.describe()}, while rank {rank} is "
                f"{other.describe()}: every rank must make the same calls, along the same path "
                "unless outputs='local', and each backward()"
            )

    def from_first_rank(self, function: Callable[[], T]) -> T:
        """Calls `function` on one rank. Every rank returns its result, or raises its exception."""
        message: list[Any] = [None, None]
        failure = None
        if self.is_first:
            try:
                message[0] = function()
            except Exception as error:
                failure, message[1] = error, _make_portable(error)
        for axis, group in enumerate(find_host_groups(self.device_mesh)):
            if self.sizes[axis] > 1 and not any(self.at[axis + 1 :]):
                dist.broadcast_object_list(message, group=group, group_src=0)
        if message[1] is not None:
            raise failure or message[1]
        return cast(T, message[0])

    def placement_of(self, tensor: torch.Tensor, name: str) -> str:
        if not isinstance(tensor, DTensor):
            return self.replicated
        mesh, placements = _shards.find_whole_mesh(tensor)
        if mesh != self.device_mesh:
            raise ValueError(f"'{name}' is a DTensor on another mesh than the model's")
        return format_placement(_convert(entry, tensor.ndim, name) for entry in placements)

    def wrap(self, local: torch.Tensor, shape: Sequence[int], placement: str) -> DTensor:
        if any(axis.kind == "O" for axis in parse_placement(placement)):
            entries = _shards.parse_stored("a result", placement, self.device_mesh, len(shape))
            return _shards.Layout(self.device_mesh, entries, torch.Size(shape)).wrap(local)
        stride = torch.empty(shape, device="meta").stride()
        placements = to_placements(placement)
        return DTensor.from_local(
            local, self.device_mesh, placements, shape=torch.Size(shape), stride=stride
        )


_GRIDS: dict[tuple[Any, ...], Grid] = {}


def find_grid(device_mesh: DeviceMesh) -> Grid:
    """Models on one mesh share a grid, since one backward pass may go through several."""
    if not isinstance(device_mesh, DeviceMesh):
        raise TypeError(f"mesh must be a DeviceMesh, not {type(device_mesh).__name__}")
    key = device_mesh, dist.group.WORLD
    if key not in _GRIDS:
        _GRIDS[key] = Grid(device_mesh)
    return _GRIDS[key]


def mark_final(error: E) -> E:
    """Marks an error that cannot be reported, as the other ranks may be inside a collective."""
    vars(error)["known_to_ranks"] = None
    return error


def to_placements(placement: str) -> tuple[Placement, ...]:
    """Returns DTensor's form of a placement that has no owner."""
    return cast(tuple[Placement, ...], tuple(map(_shards.to_entry, parse_placement(placement))))


def make_partial(placement: str) -> str:
    """Returns the placement with a partial sum on each axis where it is replicated."""
    partial = AxisEntry("P", reduction="sum")
    return format_placement(partial if x.kind == "R" else x for x in parse_placement(placement))


def _convert(entry: _shards.Entry, rank: int, name: str) -> AxisEntry:
    axis = _shards.from_entry(entry)
    if axis is None:
        raise NotImplementedError(f"'{name}' is placed as {entry!r}: redistribute it first")
    return axis._replace(dim=axis.dim % rank) if axis.kind == "S" else axis


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    total = 0
    for tensor in tensors:
        if tensor.numel() and not tensor.is_meta and tensor.layout == torch.strided:
            dense = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
            flat = dense.as_strided((dense.numel(),), (1,))
            total = zlib.crc32(flat.view(torch.uint8).numpy().data, total)
    return total


def _make_portable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error

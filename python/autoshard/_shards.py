"""Moves between whole tensors and the shards of DTensors, and keeps ranks in step on errors.

Collectives run along one mesh axis at a time, so a mesh need not span the default process group.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ._channel import find_host_groups
from ._runtime.placement import AxisEntry, parse_placement

T = TypeVar("T")

_PART_OF = "_autoshard_part_of"  # On the mesh of a tensor's owners: the whole mesh, and the owners.


@dataclass(frozen=True)
class Owner:
    """The placement O(k). It cuts the last dimension so that coordinate k gets all of it."""

    coordinate: int
    dim = -1


Entry = Placement | Owner


def to_entry(axis: AxisEntry) -> Entry:
    """Turns the compiler's spelling of one axis into DTensor's."""
    if axis.kind == "S":
        return Shard(axis.dim)
    if axis.kind == "P":
        return Partial(axis.reduction)
    return Owner(axis.owner) if axis.kind == "O" else Replicate()


def from_entry(entry: Entry) -> AxisEntry | None:
    """Returns None for a placement that the compiler does not have."""
    if type(entry) is Owner:
        return AxisEntry("O", owner=entry.coordinate)
    if type(entry) is Shard:
        return AxisEntry("S", entry.dim)
    if type(entry) is Partial:
        return AxisEntry("P", reduction=entry.reduce_op)
    return AxisEntry() if type(entry) is Replicate else None


def parse_stored(name: str, text: str, mesh: DeviceMesh, rank: int) -> tuple[Entry, ...]:
    """Reads a placement such as "S(0),R" for a parameter of `rank` dimensions."""
    prefix = f"cannot place '{name}' as {text}"
    wrong_kind = ValueError(f"{prefix}: a parameter is stored as R, S(d) or O(k)")
    try:
        axes = parse_placement(text)
    except ValueError:
        raise wrong_kind from None
    if len(axes) != mesh.ndim:
        raise ValueError(f"{prefix}: the mesh is {mesh.ndim}-D")
    for axis, size in zip(axes, mesh.shape, strict=True):
        if axis.kind == "P":
            raise wrong_kind
        if axis.kind != "R" and (axis.dim if axis.kind == "S" else 0) >= rank:
            raise ValueError(f"{prefix}: it is a {rank}-D tensor")
        if axis.owner >= size:
            raise ValueError(f"{prefix}: the axis has {size} ranks")
    return tuple(map(to_entry, axes))


def _cut(placement: Shard | Owner, whole: slice, parts: int, part: int) -> slice:
    axis = from_entry(placement)
    assert axis is not None
    held = axis.cut(range(whole.start, whole.stop), parts, part)
    return slice(held.start, held.stop)


@dataclass(frozen=True)
class Layout:
    """How a tensor of some shape lies on a mesh."""

    mesh: DeviceMesh
    placements: tuple[Entry, ...]
    shape: torch.Size

    @classmethod
    def of(cls, x: DTensor) -> "Layout":
        if any(type(placement) not in (Replicate, Shard) for placement in x.placements):
            raise ValueError(f"expected a DTensor placed by R and S(d), got {x.placements}")
        mesh, placements = find_whole_mesh(x)
        if mesh.get_coordinate() is None:
            raise ValueError("this rank is outside the mesh of a DTensor")
        return cls(mesh, placements, x.shape)

    @classmethod
    def replicated(cls, mesh: DeviceMesh, shape: torch.Size) -> "Layout":
        return cls(mesh, (Replicate(),) * mesh.ndim, shape)

    def index(self, axes: int | None = None) -> tuple[slice, ...]:
        """Returns this rank's part of the whole, once the first `axes` mesh axes have split it."""
        index = [slice(0, size) for size in self.shape]
        for axis, placement in enumerate(self.placements[:axes]):
            if isinstance(placement, Shard | Owner):
                parts, part = self.mesh.size(axis), self.mesh.get_local_rank(axis)
                index[placement.dim] = _cut(placement, index[placement.dim], parts, part)
        return tuple(index)

    def empty(self, dtype: torch.dtype) -> torch.Tensor:
        sizes = [part.stop - part.start for part in self.index()]
        return torch.empty(sizes, dtype=dtype, device=self.mesh.device_type)

    def take(self, whole: torch.Tensor) -> torch.Tensor:
        """Returns a copy of this rank's shard, on the mesh's device."""
        return self.empty(whole.dtype).copy_(whole.detach()[self.index()])

    def holding_mesh(self) -> DeviceMesh:
        """Returns the mesh cut down to the owners. Every rank must make the first such call."""
        owners = tuple(p if isinstance(p, Owner) else None for p in self.placements)
        if not any(owners):
            return self.mesh
        known: dict[Any, DeviceMesh] = vars(self.mesh).setdefault("_autoshard_parts", {})
        if owners not in known:
            index = [slice(p.coordinate, p.coordinate + 1) if p else slice(None) for p in owners]
            known[owners] = DeviceMesh(
                self.mesh.device_type,
                self.mesh.mesh[tuple(index)],
                mesh_dim_names=self.mesh.mesh_dim_names,
            )
            vars(known[owners])[_PART_OF] = self.mesh, owners
        return known[owners]

    def wrap(self, local: torch.Tensor) -> DTensor:
        stride = torch.empty(self.shape, device="meta").stride()
        placements = [Replicate() if isinstance(p, Owner) else p for p in self.placements]
        return DTensor.from_local(
            local, self.holding_mesh(), placements, run_check=False, shape=self.shape, stride=stride
        )

    def gather(self, local: torch.Tensor, whole: torch.Tensor) -> None:
        """Fills `whole` from every rank's shard. Each part is sent at its own size."""
        if local.numel():
            whole[self.index()] = local
        for axis, placement in reversed(list(enumerate(self.placements))):
            if not isinstance(placement, Shard | Owner):
                continue
            index, parts = list(self.index(axis)), self.mesh.size(axis)
            span = index[placement.dim]
            for part in range(parts):
                index[placement.dim] = _cut(placement, span, parts, part)
                broadcast_along(whole[tuple(index)], self.mesh, axis, part)


def has_owner(x: DTensor) -> bool:
    return _PART_OF in vars(x.device_mesh)


def holds_part(x: torch.Tensor) -> bool:
    """Is false on the ranks that do not own `x`, where its local tensor is an empty vector."""
    return not isinstance(x, DTensor) or x.device_mesh.get_coordinate() is not None


def find_whole_mesh(x: DTensor) -> tuple[DeviceMesh, tuple[Entry, ...]]:
    """Returns the mesh and the placements of `x`, with the ranks that do not own it."""
    mesh, owners = vars(x.device_mesh).get(_PART_OF, (x.device_mesh, [None] * len(x.placements)))
    return mesh, tuple(owner or p for owner, p in zip(owners, x.placements, strict=True))


def gather_whole(x: DTensor) -> torch.Tensor:
    x = reduce_partial(x)
    whole = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    Layout.of(x).gather(x.to_local().detach(), whole)
    return whole


def reduce_partial(x: DTensor) -> DTensor:
    """Replicates `x` on the axes where it is partial."""
    placements = tuple(Replicate() if p.is_partial() else p for p in x.placements)
    return x if placements == tuple(x.placements) else x.redistribute(placements=placements)


def broadcast_along(x: torch.Tensor, mesh: DeviceMesh, axis: int, source: int = 0) -> None:
    if x.numel() == 0 or mesh.size(axis) == 1:
        return
    packed = x.to(mesh.device_type).contiguous()
    # Backends know only some dtypes, and moving data needs none.
    data = packed.as_strided((x.numel(),), (1,)).view(torch.uint8)
    dist.broadcast(data, group=mesh.get_group(axis), group_src=source)
    if packed is not x:
        x.copy_(packed)


def broadcast_from_first(x: torch.Tensor, mesh: DeviceMesh) -> None:
    """Overwrites `x` with its value on the mesh's first rank."""
    for axis in range(mesh.ndim):
        broadcast_along(x, mesh, axis)


def gather_objects(value: T, mesh: DeviceMesh) -> list[T]:
    """Returns every rank's value, in mesh order."""
    values = [value]
    for axis in reversed(range(mesh.ndim)):
        lists: list[Any] = [None] * mesh.size(axis)
        dist.all_gather_object(lists, values, find_host_groups(mesh)[axis])
        values = [item for items in lists for item in items]
    return values


class PeerError(RuntimeError):
    """Another rank failed."""


def check_peers(mesh: DeviceMesh) -> None:
    """Raises if another rank has failed. Inside `failing_together`, call it before a collective."""
    for message in gather_objects("", mesh):
        if message:
            raise PeerError(message)


@contextmanager
def failing_together(mesh: DeviceMesh) -> Iterator[None]:
    """Turns an exception on any rank into one on every rank, so that none is left waiting."""
    try:
        yield
    except PeerError:
        raise
    except Exception as error:
        gather_objects(f"rank {dist.get_rank()} failed: {type(error).__name__}: {error}", mesh)
        raise
    check_peers(mesh)


def list_names(names: Sequence[str]) -> str:
    """Quotes the first few names for an error message."""
    shown = ", ".join(f"'{name}'" for name in names[:5])
    return shown if len(names) <= 5 else f"{shown} and {len(names) - 5} more"

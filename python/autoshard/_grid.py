"""A DeviceMesh in the compiler's terms, and the ways in which its ranks keep in step."""

import pickle
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement

from . import _shards
from ._runtime.mesh import GroupCache, Mesh
from ._runtime.placement import AxisEntry, format_placement, parse_placement

T = TypeVar("T")


class Grid:
    def __init__(self, device_mesh: DeviceMesh) -> None:
        if not isinstance(device_mesh, DeviceMesh):
            raise TypeError(f"mesh must be a DeviceMesh, not {type(device_mesh).__name__}")
        if device_mesh.mesh.flatten().tolist() != list(range(dist.get_world_size())):
            raise NotImplementedError(
                "the mesh must hold every rank in order, as init_device_mesh makes it"
            )
        names = device_mesh.mesh_dim_names or [f"axis{i}" for i in range(device_mesh.ndim)]
        self.device_mesh = device_mesh
        self.axes = dict(zip(names, device_mesh.shape, strict=True))
        self.groups: GroupCache = {}
        self.mesh = Mesh(self.axes, self.groups)
        self.device = self.mesh.device
        self.replicated = self.place_on((), AxisEntry())
        if self.device.type != device_mesh.device_type:
            raise NotImplementedError(
                f"a '{device_mesh.device_type}' mesh on the backend '{dist.get_backend()}' is not "
                "supported: use gloo for 'cpu' and NCCL for 'cuda'"
            )

    def place_on(self, axes: Collection[str], entry: AxisEntry) -> str:
        """Returns the placement that is `entry` on these axes, and replicated on the others."""
        return format_placement(entry if axis in axes else AxisEntry() for axis in self.axes)

    def gather(self, numbers: Sequence[int]) -> torch.Tensor:
        """Returns every rank's numbers, shaped as the mesh with one more dimension."""
        mine = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        shape = (dist.get_world_size() * len(numbers),)
        every = self.mesh.unshard(mine, shape, self.place_on(self.axes, AxisEntry("S", 0)))
        return every.cpu().view(*self.axes.values(), -1)

    def placement_of(self, tensor: DTensor, name: str) -> str:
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
        if tensor.numel() and not tensor.is_meta:
            dense = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
            flat = dense.as_strided((dense.numel(),), (1,))
            total = zlib.crc32(flat.view(torch.uint8).numpy().data, total)
    return total


def from_first_rank(function: Callable[[], T]) -> T:
    """Calls `function` on rank 0. Every rank returns its result, or raises its exception."""
    message: list[Any] = [None, None]
    if dist.get_rank() == 0:
        try:
            message[0] = function()
        except Exception as error:
            dist.broadcast_object_list([None, _make_portable(error)], src=0)
            raise
    dist.broadcast_object_list(message, src=0)
    if message[1] is not None:
        raise message[1]
    return cast(T, message[0])


def _make_portable(error: Exception) -> Exception:
    return error if is_portable(error) else RuntimeError(f"{type(error).__name__}: {error}")


def is_portable(value: Any) -> bool:
    """Tells whether the value can be sent to another rank."""
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True

"""Carries short messages between the hosts of a mesh's ranks, so that no device waits for them."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from . import _torch
from ._runtime.mailboxes import connect_neighbours, receive_bytes
from ._runtime.transport import find_backend

_TAG = (1 << 29) - 1  # Just below the transports' tags.


def find_host_groups(mesh: DeviceMesh) -> list[Any]:
    """Returns a group for each axis that takes CPU tensors. Every rank must make the first call."""
    return list(map(_find_host_group, mesh.get_all_groups()))


@functools.cache
def _find_host_group(group: Any) -> Any:
    if "cpu:" in dist.get_backend_config(group):
        return group
    ranks = dist.get_process_group_ranks(group)
    return dist.new_group(ranks, backend="gloo", use_local_synchronization=True)


class Channel:
    """Joins the ranks of one group. Those on one machine use sockets, at a tenth of gloo's cost."""

    def __init__(self, group: Any) -> None:
        self._group, self._rank, self._size = group, group.rank(), group.size()
        self._sockets = connect_neighbours(group) if find_backend(group, "cpu") == "gloo" else {}

    def gather(self, message: bytes) -> bytes:
        """Returns every rank's message, end to end. They must have one length."""
        if not self._sockets:
            return gather_bytes(self._group, message, _TAG)
        for peer in self._sockets.values():
            peer.sendall(message)
        return b"".join(
            message if rank == self._rank else receive_bytes(self._sockets[rank], len(message))
            for rank in range(self._size)
        )


def gather_bytes(group: Any, message: bytes, tag: int) -> bytes:
    """Unlike a collective, this keeps no order with the group's other work."""
    rank, size = group.rank(), group.size()
    if size == 1:
        return message
    table = bytearray(message * size)
    with _torch.without_python_dispatch():
        slots = torch.frombuffer(table, dtype=torch.uint8).chunk(size)
        peers = [peer for peer in range(size) if peer != rank]
        works = [group.recv([slots[peer]], peer, tag) for peer in peers]
        for work in [*(group.send([slots[rank]], peer, tag) for peer in peers), *works]:
            work.wait()
    return bytes(table)

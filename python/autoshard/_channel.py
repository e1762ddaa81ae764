"""Carries short messages between the hosts of a mesh's ranks, so that no device waits for them."""

import contextlib
import functools
import socket
import tempfile
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from . import _torch

_MOST_SOCKETS = 16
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
        self._sockets: dict[int, socket.socket] = {}  # By peer.
        if 1 < self._size <= _MOST_SOCKETS and "cpu:gloo" in dist.get_backend_config(group):
            self._connect()

    def gather(self, message: bytes) -> bytes:
        """Returns every rank's message, end to end. They must have one length."""
        if not self._sockets:
            return gather_bytes(self._group, message, _TAG)
        for peer in self._sockets.values():
            peer.sendall(message)
        return b"".join(
            message if rank == self._rank else _receive(self._sockets[rank], len(message))
            for rank in range(self._size)
        )

    def _connect(self) -> None:
        """Each rank calls those before it. A path that one cannot open is on another machine."""
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            with contextlib.suppress(OSError):  # The path may be too long for a socket.
                listener.bind(f"{folder}/socket")
                listener.listen(self._size)
            paths, sockets = self._gather_objects(f"{folder}/socket"), {}
            with contextlib.ExitStack() as stack:
                for rank in range(self._rank):
                    sockets[rank] = stack.enter_context(socket.socket(socket.AF_UNIX))
                fine = all(peer.connect_ex(paths[rank]) == 0 for rank, peer in sockets.items())
                if not all(self._gather_objects(fine)):
                    return
                stack.pop_all()
            for peer in sockets.values():
                peer.sendall(bytes([self._rank]))
            for _ in range(self._rank + 1, self._size):
                peer, _ = listener.accept()
                sockets[_receive(peer, 1)[0]] = peer
        for peer in sockets.values():
            peer.settimeout(_torch.get_gloo_timeout(self._group).total_seconds())
        self._sockets = sockets

    def _gather_objects(self, value: Any) -> list[Any]:
        values: list[Any] = [None] * self._size
        dist.all_gather_object(values, value, self._group)
        return values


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


def _receive(peer: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (part := peer.recv(length - len(data))):
            raise ConnectionError("the peer has closed its socket")
        data += part
    return data

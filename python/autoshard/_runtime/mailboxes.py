"""Passes tensors among the ranks of one machine through shared memory.

Each pair of ranks has a socket and a nameless file in memory. A rank copies a chunk into the file
and says so on the socket, which also tells it when the peer has died. Each rank fills two boxes in
turn: once the peer has announced a chunk, it has finished reading the one before.
"""

import contextlib
import ctypes
import mmap
import socket
import struct
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

_MOST_NEIGHBOURS = 16
_ROUND_BYTES = 1 << 20  # To all peers together. A chunk is still in the cache when it is read.
_NOTICE = struct.Struct("3q")  # The launch, the pair's turn, and the bytes of the whole piece.


def connect_neighbours(group: Any) -> dict[int, socket.socket]:
    """Returns a socket to each peer of a gloo group, or none unless all are on one machine.

    Each rank calls those before it. A path that one cannot open is on another machine.
    """
    own, size = group.rank(), group.size()
    if not 1 < size <= _MOST_NEIGHBOURS or sys.platform != "linux":
        return {}

    def gather(value: Any) -> list[Any]:
        values: list[Any] = [None] * size
        dist.all_gather_object(values, value, group)
        return values

    timeout = group._get_backend(torch.device("cpu")).options._timeout.total_seconds()
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        with contextlib.suppress(OSError):  # The path may be too long for a socket.
            listener.bind(f"{folder}/socket")
            listener.listen(size)
        paths = gather(f"{folder}/socket")
        with contextlib.ExitStack() as stack:
            peers = {i: stack.enter_context(socket.socket(socket.AF_UNIX)) for i in range(own)}
            if not all(gather(all(peer.connect_ex(paths[i]) == 0 for i, peer in peers.items()))):
                return {}
            stack.pop_all()
        for peer in peers.values():
            peer.settimeout(timeout)
            peer.sendall(bytes([own]))
        for _ in range(own + 1, size):
            peer, _ = listener.accept()
            peer.settimeout(timeout)
            peers[receive_bytes(peer, 1)[0]] = peer
    return peers


def receive_bytes(peer: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (part := peer.recv(length - len(data))):
            raise ConnectionError("the peer has closed its socket")
        data += part
    return data


class _Pair:
    """This rank's end of what it shares with one peer."""

    def __init__(self, peer: socket.socket, is_first: bool, box_bytes: int) -> None:
        self._peer, self._turn = peer, 0
        weakref.finalize(self, peer.close)
        if is_first:  # Some builds of Python lack os.memfd_create.
            descriptor = ctypes.CDLL(None).memfd_create(b"autoshard", 1)  # Closed on exec.
            socket.send_fds(peer, [b"\0"], [descriptor])
        else:
            _, [descriptor], _, _ = socket.recv_fds(peer, 1, 1)
        with open(descriptor, "r+b") as file, torch.inference_mode(False):
            file.truncate(4 * box_bytes)
            memory = torch.frombuffer(mmap.mmap(descriptor, 4 * box_bytes), dtype=torch.uint8)
            boxes = memory.split_with_sizes([box_bytes] * 4)
        self._own, self._theirs = (boxes[:2], boxes[2:]) if is_first else (boxes[2:], boxes[:2])

    def post(self, chunk: torch.Tensor, launch: int, piece_bytes: int) -> None:
        self._turn += 1
        self._own[self._turn % 2].view(chunk.dtype)[: chunk.numel()].copy_(chunk)
        self._peer.sendall(_NOTICE.pack(launch, self._turn, piece_bytes))

    def collect(self, launch: int, piece_bytes: int) -> torch.Tensor:
        """Returns the box with the peer's chunk, which lasts until this rank posts again."""
        if receive_bytes(self._peer, _NOTICE.size) != _NOTICE.pack(launch, self._turn, piece_bytes):
            raise ConnectionError("the peer is in another collective")
        return self._theirs[self._turn % 2]


class Mailboxes:
    def __init__(self, rank: int, peers: dict[int, socket.socket]) -> None:
        self._rank, self._launch = rank, 0
        self._box_bytes = _ROUND_BYTES // len(peers) // mmap.PAGESIZE * mmap.PAGESIZE
        self._pairs = {i: _Pair(peer, rank < i, self._box_bytes) for i, peer in peers.items()}

    def swap(
        self, pieces: Sequence[torch.Tensor], counts: Sequence[int]
    ) -> Iterator[tuple[slice, list[torch.Tensor]]]:
        """Sends each rank its piece, and takes one of so many elements from each.

        Yields a range of positions, and what every rank's piece has there, until all have come.
        """
        self._launch += 1
        dtype = pieces[0].dtype
        step = self._box_bytes // dtype.itemsize
        ends = [max(piece.numel(), count) for piece, count in zip(pieces, counts, strict=True)]
        for start in range(0, max(ends), step):
            window = slice(start, start + step)
            chunks = [piece[window] for piece in pieces]
            busy = [(i, pair) for i, pair in self._pairs.items() if start < ends[i]]
            try:
                for i, pair in busy:
                    pair.post(chunks[i], self._launch, pieces[i].nbytes)
                for i, pair in busy:
                    box = pair.collect(self._launch, counts[i] * dtype.itemsize)
                    chunks[i] = box.view(dtype)[: max(counts[i] - start, 0)]
            except OSError as error:
                message = f"a collective lost rank {i} of its group: {error}"
                raise dist.DistNetworkError(message) from error
            yield window, chunks

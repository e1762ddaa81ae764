"""Moves flat tensors among the ranks of one group.

Each call starts a collective, and returns a function that waits for it to end. Until then its
tensors must be left alone. `counts` gives the length of each rank's stretch of a buffer, in rank
order; they may differ, and may be 0. A reduction is "sum", "max" or "min".
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .mailboxes import Mailboxes, connect_neighbours

Wait = Callable[[], None]

_REDUCE_OPS = {"sum": dist.ReduceOp.SUM, "max": dist.ReduceOp.MAX, "min": dist.ReduceOp.MIN}
_COMBINERS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.add,
    "max": torch.maximum,
    "min": torch.minimum,
}
# Tags that a user's own sends are unlikely to have.
_TAGS = range(1 << 29, 1 << 30)
_SEND_TAGS = range(1 << 28, 1 << 29)
# PyTorch 2.11 has only the older names, and later releases warn of those.
_ALL_GATHER = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_REDUCE_SCATTER = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def find_backend(group: Any, device_type: str) -> str | None:
    """A group may have a backend for each type of device, as in "cpu:gloo,cuda:nccl"."""
    pairs = (pair.rpartition(":") for pair in dist.get_backend_config(group).split(","))
    return next((name for kind, _, name in pairs if kind in (device_type, "")), None)


@functools.cache
def open_transport(group: Any, device_type: str) -> "Transport":
    """Every rank of the group must make the first call."""
    if find_backend(group, device_type) != "gloo":
        return Transport(group)
    if device_type != "cpu":
        return StagedTransport(group)
    if peers := connect_neighbours(group):
        return SharedMemoryTransport(group, Mailboxes(group.rank(), peers))
    return GlooTransport(group)


def _as_bytes(flat: torch.Tensor) -> torch.Tensor:
    """Backends know only some dtypes, and moving data needs none."""
    return flat.view(torch.uint8)


def _split_in_chunks(flat: torch.Tensor) -> Sequence[torch.Tensor]:
    """A chunk is small beside its tensor, since the compiler counts no memory for one."""
    chunk_bytes = min(max(flat.nbytes // 8, 16 << 10), 1 << 20)
    return torch.split(flat, chunk_bytes // flat.itemsize)


def _wait_for(*works: Any) -> Wait:
    def wait() -> None:
        for work in works:
            work.wait()

    return wait


def _widened(
    result: torch.Tensor, sent: torch.Tensor, reduce: Callable[[torch.Tensor, torch.Tensor], Wait]
) -> Wait:
    """Neither gloo nor NCCL reduces int16."""
    wide = torch.empty_like(result, dtype=torch.int32)
    wait = reduce(wide, sent.int())

    def narrow() -> None:
        wait()
        result.copy_(wide)

    return narrow


class Transport:
    """The backend's own collectives."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.rank: int = group.rank()
        self.size: int = group.size()

    def all_gather(self, received: torch.Tensor, sent: torch.Tensor, counts: list[int]) -> Wait:
        """`sent` may be this rank's own stretch of `received`."""
        if not received.numel():
            return _wait_for()
        if len(set(counts)) == 1:
            return _wait_for(_ALL_GATHER(_as_bytes(received), _as_bytes(sent), self.group, True))
        # NCCL makes one launch of a broadcast from each rank, in which a byte crosses a link once.
        slots = [_as_bytes(slot) for slot in received.split_with_sizes(counts)]
        return _wait_for(dist.all_gather(slots, _as_bytes(sent), self.group, True))

    def all_reduce(self, result: torch.Tensor, sent: torch.Tensor, reduction: str) -> Wait:
        """`sent` may be `result`."""
        if not result.numel():
            return _wait_for()
        if sent.dtype == torch.int16:
            return _widened(result, sent, lambda a, b: self.all_reduce(a, b, reduction))
        result.copy_(sent)
        return _wait_for(dist.all_reduce(result, self._op(reduction, sent), self.group, True))

    def reduce_scatter(
        self, result: torch.Tensor, sent: torch.Tensor, counts: list[int], reduction: str
    ) -> Wait:
        if not sent.numel():
            return _wait_for()
        if sent.dtype == torch.int16:
            return _widened(result, sent, lambda a, b: self.reduce_scatter(a, b, counts, reduction))
        op = self._op(reduction, sent)
        if len(set(counts)) == 1:
            return _wait_for(_REDUCE_SCATTER(result, sent, op, self.group, True))
        pieces = list(sent.split_with_sizes(counts))
        return _wait_for(dist.reduce_scatter(result, pieces, op, self.group, True))

    def all_to_all(
        self, received: torch.Tensor, sent: torch.Tensor, incoming: list[int], outgoing: list[int]
    ) -> Wait:
        size = sent.element_size()
        sizes = [count * size for count in incoming], [count * size for count in outgoing]
        return _wait_for(
            dist.all_to_all_single(_as_bytes(received), _as_bytes(sent), *sizes, self.group, True)
        )

    def send(self, sent: torch.Tensor, peer: int, number: int) -> Wait:
        """Two ranks post their sends and receives in one order, and count them in `number`."""
        tag = _SEND_TAGS[number % len(_SEND_TAGS)]
        if not sent.numel():
            return _wait_for()
        return _wait_for(self.group.send([_as_bytes(sent)], peer, tag))

    def receive(self, received: torch.Tensor, peer: int, number: int) -> Wait:
        tag = _SEND_TAGS[number % len(_SEND_TAGS)]
        if not received.numel():
            return _wait_for()
        return _wait_for(self.group.recv([_as_bytes(received)], peer, tag))

    @staticmethod
    def _op(reduction: str, x: torch.Tensor) -> Any:
        # Adding bools as bytes would leave values other than 0 and 1.
        return _REDUCE_OPS["max" if reduction == "sum" and x.dtype == torch.bool else reduction]


class SharedMemoryTransport(Transport):
    """For CPU ranks of one machine. They do the copying, so a collective ends as it is started."""

    def __init__(self, group: Any, mailboxes: Mailboxes) -> None:
        super().__init__(group)
        self._mailboxes = mailboxes

    def all_gather(self, received: torch.Tensor, sent: torch.Tensor, counts: list[int]) -> Wait:
        return self._exchange(received, counts, [sent] * self.size)

    def all_reduce(self, result: torch.Tensor, sent: torch.Tensor, reduction: str) -> Wait:
        if self.size == 2:
            return self._reduce(result, [sent, sent], reduction)
        slots = result.tensor_split(self.size)
        self._reduce(slots[self.rank], sent.tensor_split(self.size), reduction)
        return self._exchange(result, [x.numel() for x in slots], [slots[self.rank]] * self.size)

    def reduce_scatter(
        self, result: torch.Tensor, sent: torch.Tensor, counts: list[int], reduction: str
    ) -> Wait:
        return self._reduce(result, sent.split_with_sizes(counts), reduction)

    def all_to_all(
        self, received: torch.Tensor, sent: torch.Tensor, incoming: list[int], outgoing: list[int]
    ) -> Wait:
        return self._exchange(received, incoming, sent.split_with_sizes(outgoing))

    @torch.no_grad()
    def _exchange(
        self, received: torch.Tensor, counts: list[int], pieces: Sequence[torch.Tensor]
    ) -> Wait:
        slots = received.split_with_sizes(counts)
        for window, chunks in self._mailboxes.swap(pieces, counts):
            for slot, chunk in zip(slots, chunks, strict=True):
                if chunk.numel():
                    slot[window].copy_(chunk)
        return _wait_for()

    @torch.no_grad()
    def _reduce(self, result: torch.Tensor, pieces: Sequence[torch.Tensor], reduction: str) -> Wait:
        """This rank's own term, which may be the result, is one of the first two.

        Of two ranks, both take the terms in one order, and so get the same bits.
        """
        combine, first = _COMBINERS[reduction], max(self.rank - 1, 0)
        for window, chunks in self._mailboxes.swap(pieces, [result.numel()] * self.size):
            total, *terms = chunks[first:] + chunks[:first]
            for term in terms:
                total = combine(total, term, out=result[window])
        return _wait_for()


class GlooTransport(Transport):
    """Sends and receives straight between the tensors, since gloo's collectives copy them first.

    Every rank starts the same collectives in the same order, so a count of them makes a tag.
    """

    def __init__(self, group: Any) -> None:
        super().__init__(group)
        self._launches = itertools.count()
        self._peers = [(self.rank + step) % self.size for step in range(1, self.size)]

    def all_gather(self, received: torch.Tensor, sent: torch.Tensor, counts: list[int]) -> Wait:
        return self._exchange(received.split_with_sizes(counts), [sent] * self.size)

    def all_reduce(self, result: torch.Tensor, sent: torch.Tensor, reduction: str) -> Wait:
        """Two ranks swap their operands, and each reduces both, if the result lies apart."""
        if self.size != 2 or result is sent:
            return super().all_reduce(result, sent, reduction)
        return self._reduce(result, [sent, sent], reduction)

    def reduce_scatter(
        self, result: torch.Tensor, sent: torch.Tensor, counts: list[int], reduction: str
    ) -> Wait:
        return self._reduce(result, sent.split_with_sizes(counts), reduction)

    def all_to_all(
        self, received: torch.Tensor, sent: torch.Tensor, incoming: list[int], outgoing: list[int]
    ) -> Wait:
        return self._exchange(received.split_with_sizes(incoming), sent.split_with_sizes(outgoing))

    def _next_tag(self) -> int:
        return _TAGS[next(self._launches) % len(_TAGS)]

    def _exchange(self, slots: Sequence[torch.Tensor], pieces: Sequence[torch.Tensor]) -> Wait:
        tag, group = self._next_tag(), self.group
        works = [group.recv([slots[p]], p, tag) for p in self._peers if slots[p].numel()]
        works += [group.send([pieces[p]], p, tag) for p in self._peers if pieces[p].numel()]
        slots[self.rank].copy_(pieces[self.rank])
        return _wait_for(*works)

    def _reduce(self, result: torch.Tensor, pieces: Sequence[torch.Tensor], reduction: str) -> Wait:
        """The next rank's piece arrives in the result, and the others' pass through one chunk."""
        tag, group, own = self._next_tag(), self.group, pieces[self.rank]
        if not self._peers:
            result.copy_(own)
            return _wait_for()
        combine = _COMBINERS[reduction]
        first = group.recv([result], self._peers[0], tag) if own.numel() else None
        sends = [
            group.send([part], peer, tag)
            for peer in self._peers
            if pieces[peer].numel()
            for part in (
                [pieces[peer]] if peer == self._peers[-1] else _split_in_chunks(pieces[peer])
            )
        ]

        def wait() -> None:
            if first is not None:
                first.wait()
                # Of two ranks, both take the operands in one order, and so get the same bits.
                combine(*((own, result) if self.rank == 0 else (result, own)), out=result)
            if first is not None and self.size > 2:
                chunks = _split_in_chunks(result)
                scratch = torch.empty_like(chunks[0])
                for peer, total in itertools.product(self._peers[1:], chunks):
                    term = scratch[: total.numel()]
                    group.recv([term], peer, tag).wait()
                    combine(total, term, out=total)
            for send in sends:
                send.wait()

        return wait


class StagedTransport(GlooTransport):
    """Gloo sends only from the host's memory, so an accelerator's tensors are copied there."""

    def all_gather(self, received: torch.Tensor, sent: torch.Tensor, counts: list[int]) -> Wait:
        return self._stage(super().all_gather, received, sent, counts)

    def all_reduce(self, result: torch.Tensor, sent: torch.Tensor, reduction: str) -> Wait:
        return self._stage(super().all_reduce, result, sent, reduction)

    def reduce_scatter(
        self, result: torch.Tensor, sent: torch.Tensor, counts: list[int], reduction: str
    ) -> Wait:
        return self._stage(super().reduce_scatter, result, sent, counts, reduction)

    def all_to_all(
        self, received: torch.Tensor, sent: torch.Tensor, incoming: list[int], outgoing: list[int]
    ) -> Wait:
        return self._stage(super().all_to_all, received, sent, incoming, outgoing)

    def send(self, sent: torch.Tensor, peer: int, number: int) -> Wait:
        return super().send(sent.to("cpu", copy=True), peer, number)

    def receive(self, received: torch.Tensor, peer: int, number: int) -> Wait:
        start = super().receive
        return self._stage(lambda x, _: start(x, peer, number), received, received[:0])

    @staticmethod
    def _stage(
        start: Callable[..., Wait], result: torch.Tensor, sent: torch.Tensor, *options: Any
    ) -> Wait:
        on_host = torch.empty_like(result, device="cpu")
        wait = start(on_host, sent.to("cpu", copy=True), *options)

        def copy_back() -> None:
            wait()
            result.copy_(on_host)

        return copy_back

"""Runs this rank's stages of a pipeline, and passes tensors between them and the others.

Every rank walks the one timetable of all ranks' turns. It runs its own, and at another's it posts
the receives for what that turn sends here. So any two ranks post their sends and receives in one
order, which NCCL needs, and none can wait for another that waits for it.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .buffers import as_flat
from .mesh import Mesh
from .transport import Wait

# Its two ends, and the tensor's dtype, shape and placement.
Send = tuple[Any, ...]
Stage = Callable[[int], Iterator[None]]


class Stages(dict[int, Stage]):
    """The generators of one loop, by stage."""

    def of(self, stage: int) -> Callable[[Stage], None]:
        return lambda generator: self.__setitem__(stage, generator)


class Pipeline:
    """One call's use of the pipeline's axis. `groups` are the axes of the stages' collectives."""

    def __init__(self, mesh: Mesh, axis: str, groups: Sequence[str]) -> None:
        self._mesh, self._transport = mesh, mesh.open(axis)
        for axes in groups:  # All ranks must make a group, though only one stage may use it.
            mesh.open(axes)
        self.rank: int = self._transport.rank
        self._draws = itertools.count()
        self._tags: dict[tuple[int, int], Iterator[int]] = collections.defaultdict(itertools.count)
        self._sends: Sequence[Send] = ()
        self._trip = 0
        # By send and trip.
        self._coming: dict[tuple[int, int], tuple[Wait | None, torch.Tensor]] = {}
        self._leaving: dict[tuple[int, int], Wait] = {}

    def next_draw(self) -> tuple[int, int]:
        """Returns a key that no other random op of the call has, on any stage."""
        return -2 - self.rank, next(self._draws)

    def pass_on(self, send: Send, x: Any) -> Any:
        """All ranks call it. It returns the tensor on those that it goes to, and else None."""
        source, target = send[:2]
        peers = range(self._transport.size) if target is None else [target]
        if self.rank == source:
            for wait in [self._post_send(x, peer) for peer in peers if peer != source]:
                wait()
        elif self.rank in peers:
            wait, x = self._post_receive(send, source)
            wait()
        return x if self.rank in peers else None

    def run(self, stages: Stages, timetable: str, sends: Sequence[Send]) -> None:
        """Runs a loop over microbatches."""
        self._sends = sends
        # By another rank's action: what it sends to this one, and what it takes from it.
        gives, takes = collections.defaultdict(list), collections.defaultdict(list)
        for number, (source, target, *_) in enumerate(sends):
            if self._rank_of(source) != self.rank == self._rank_of(target):
                gives[source].append(number)
            if self._rank_of(source) == self.rank != self._rank_of(target):
                takes[target].append(number)
        running: dict[tuple[str, int], Iterator[None]] = {}
        for action, trip, is_last in _read_timetable(timetable):
            self._trip = trip
            if self._rank_of(action) != self.rank:
                for number in gives[action]:
                    self._coming[number, trip] = self._post_receive(
                        sends[number], self._rank_of(action)
                    )
                for number in takes[action]:
                    self._leaving.pop((number, trip))()
                continue
            key = action[1:], trip
            if key not in running:
                running[key] = stages[int(action[1:])](trip)
            next(running[key])
            if is_last:
                del running[key]

    def send(self, number: int, x: torch.Tensor) -> None:
        peer = self._rank_of(self._sends[number][1])
        if peer == self.rank:
            self._coming[number, self._trip] = None, x
        else:
            self._leaving[number, self._trip] = self._post_send(x, peer)

    def receive(self, number: int) -> torch.Tensor:
        wait, x = self._coming.pop((number, self._trip))
        if wait:
            wait()
        return x

    def fill(
        self, results: Sequence[tuple[Any, ...]], of_gradients: bool | None, *values: Any
    ) -> tuple[Any, ...]:
        """Gives each result that another stage holds as this rank's empty part of it."""
        rows = [row for row in results if of_gradients in (None, row[1] == "gradient")]
        return tuple(
            self._mesh.empty(*row[-3:]) if x is None else x
            for row, x in zip(rows, values, strict=True)
        )

    def _rank_of(self, action: str) -> int:
        return int(action[1:]) % self._transport.size

    def _post_send(self, x: torch.Tensor, peer: int) -> Wait:
        return self._transport.send(as_flat(x), peer, next(self._tags[self.rank, peer]))

    def _post_receive(self, send: Send, peer: int) -> tuple[Wait, torch.Tensor]:
        x = self._mesh.empty(*send[2:])
        return self._transport.receive(x.view(-1), peer, next(self._tags[peer, self.rank])), x


@functools.cache
def _read_timetable(timetable: str) -> list[tuple[str, int, bool]]:
    """Returns each turn's action and trip, and whether it is its stage's last on that trip."""
    turns = timetable.split()
    lasts = {action[1:]: action for action in sorted(set(turns), key=lambda x: "FBW".index(x[0]))}
    trips: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    return [(action, next(trips[action]), action == lasts[action[1:]]) for action in turns]

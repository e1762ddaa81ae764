"""Lends every rank the first rank's global generators, of PyTorch, NumPy and Python, for a call."""

import contextlib
import pickle
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from .._grid import Grid
from .._record.undoing import get_generator_states, set_generator_states


class Generators:
    """A rank keeps what it was lent, so nothing is sent unless the first draws between calls."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._own: tuple[Any, ...] = ()
        self._lent: tuple[Any, ...] = ()

    def describe(self) -> tuple[int, int]:
        """Returns digests of this rank's states, and of the first rank's as it last had them."""
        self._own = get_generator_states()
        own = _digest(self._own)
        return own, _digest(self._lent) if self._lent else own

    @contextlib.contextmanager
    def sharing(self, digests: list[tuple[int, ...]]) -> Iterator[None]:
        """`digests` has what `describe` has just returned on each rank."""
        own_digests, lent_digests = map(set, zip(*digests, strict=True))
        if len(own_digests) == 1:
            yield
            return
        states = self._lent if len(lent_digests) == 1 else self._send()
        if self._grid.is_first:
            yield
            return
        own = self._own
        set_generator_states(states or own)
        try:
            yield
        finally:
            self._lent = get_generator_states()
            set_generator_states(own)

    def _send(self) -> tuple[Any, ...]:
        """An array is pickled many times faster than a tensor."""
        arrays = [x.numpy() if isinstance(x, torch.Tensor) else x for x in self._own]
        cpu, cuda, *others = self._grid.from_first_rank(lambda: arrays)
        return torch.from_numpy(cpu), None if cuda is None else torch.from_numpy(cuda), *others


def _digest(states: tuple[Any, ...]) -> int:
    cpu, cuda, numpy, python = states
    total = zlib.crc32(cpu.numpy(), 0 if cuda is None else zlib.crc32(cuda.numpy()))
    return zlib.crc32(pickle.dumps((numpy, hash(python[1]), python[2])), total)

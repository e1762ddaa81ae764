"""The random ops of a tape, which run later than the Python around them.

Each takes one number from the CPU's generator as it is recorded. If a checkpoint or `fork_rng` puts
the generator back, the same number comes again, and the op's first result is used again.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from .. import _torch
from .tape import Signature, Unrecordable, digest


def is_in_function() -> bool:
    """Autograd turns off forward derivatives while it runs the `forward` of a custom Function."""
    return not _torch.is_forward_grad_enabled() and not torch.is_inference_mode_enabled()


def find_region() -> int | None:
    """Identifies the code that a checkpoint may run again, with the generator put back."""
    if hooks := _torch.top_saved_tensor_hooks(False):
        return id(hooks[1])
    return _torch.next_node_number() if is_in_function() else None


def _is_nested() -> bool:
    if not (hooks := _torch.top_saved_tensor_hooks(False)):
        return False
    _torch.pop_saved_tensor_hooks()
    outer = _torch.top_saved_tensor_hooks(False)
    _torch.push_saved_tensor_hooks(*hooks)
    return bool(outer) or is_in_function()


class Draw(NamedTuple):
    seed: int
    state: torch.Tensor  # Of the generator, before the seed was taken.
    region: int | None


class Draws:
    def __init__(self) -> None:
        self.by_slot: dict[int, Draw] = {}  # By the op's first result.
        self.is_closed = False  # A backward pass may only repeat draws.
        self.drew_at_once = False
        self._firsts: dict[tuple[int, int], int] = {}
        self._state: torch.Tensor | None = None  # After the last draw.
        self._in_sequence = True  # Nothing else has drawn since the first op.
        self._can_replay = True

    def find_repeat(self, signature: Signature, first: int) -> int | None:
        """Returns the first slot of an earlier op that drew the same, or notes this op."""
        before, region = torch.get_rng_state(), find_region()
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        known = self._firsts.get((seed, signature.code))
        if known is None and (self.is_closed or self._was_set(before)):
            torch.set_rng_state(before)
            raise Unrecordable("draws in its backward pass, or sets the generator between draws")
        if known is None:
            self._firsts[seed, signature.code] = first
            self.by_slot[first] = Draw(seed, before, region)
        if known is not None or region is not None:
            self._in_sequence = False
            # The next region starts from an unrelated state, whatever this one draws in a replay.
            torch.default_generator.manual_seed(seed)
        if region is not None and (_is_nested() or signature.types[0].device.type != "cpu"):
            self._can_replay = False
        self._state = torch.get_rng_state()
        return known

    @contextlib.contextmanager
    def drawing_at_once(self) -> Iterator[None]:
        """For a random op that runs as it is recorded."""
        was_set = self._was_set(torch.get_rng_state())
        yield
        self.drew_at_once = True
        if self._state is not None:
            self._in_sequence = False
            self._state = self._state if was_set else torch.get_rng_state()

    def seed(self) -> int:
        """For the program that runs the ops."""
        return digest([draw.seed for draw in self.by_slot.values()])

    @contextlib.contextmanager
    def replaying(self) -> Iterator[Callable[[int], None]]:
        """Yields a function to call before each op runs eagerly, with its first slot.

        A checkpoint then draws the same numbers when it runs its region again.
        """
        if not self._can_replay:
            raise NotImplementedError(
                "a call that draws random numbers inside a checkpoint cannot switch to running "
                "eagerly half way: use the tag 'recompute' in place of the checkpoint"
            )
        state, previous = torch.get_rng_state(), None

        def prepare(slot: int) -> None:
            nonlocal previous
            draw, last = self.by_slot[slot], previous
            previous = draw
            if draw.region is None and not self._in_sequence:
                torch.default_generator.manual_seed(draw.seed + 1)
            elif last is None or last.region != draw.region:
                torch.set_rng_state(draw.state)

        yield prepare
        if self._was_set(state):
            torch.set_rng_state(state)

    def _was_set(self, state: torch.Tensor) -> bool:
        return self._state is not None and not torch.equal(state, self._state)

"""Runs a tape's ops on real values: a few to answer a read, or all to go on eagerly."""

import collections
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .. import _torch
from .lazy import Lazy
from .recorder import Recorder
from .tape import Op, Tape, Type, lacks_values, set_data


def run_ops(
    tape: Tape,
    ops: Sequence[Op],
    values: dict[int, Any],
    wanted: Collection[int],
    visit: Callable[[int, torch.Tensor], None] = lambda slot, value: None,
    prepare_draw: Callable[[int], None] = lambda slot: None,
) -> None:
    """Adds the wanted slots to `values`, and drops the others after their last use.

    An op whose result is there already does not run.
    """
    last_use = {slot: index for index, op in enumerate(ops) for slot in op[1]}
    for index, (signature, operands, first, _) in enumerate(ops):
        if first not in values or not signature.types:
            if signature.is_random:
                prepare_draw(first)
            results = signature.run(values[s] if s in values else tape.numbers[s] for s in operands)
            for slot, (value, source) in enumerate(
                zip(results, signature.sources, strict=True), first
            ):
                values[slot] = value if source >= 0 else conform(value, tape.types[slot])
                visit(slot, values[slot])
        for slot in (*operands, *range(first, first + len(signature.types))):
            if last_use.get(slot, index) == index and slot not in wanted:
                values.pop(slot, None)


def conform(value: torch.Tensor, kind: Type) -> torch.Tensor:
    """Gives a value the strides that were recorded, on which later views rely."""
    if value is None or value.shape != kind.shape or type(value) is Lazy:
        return value  # A kernel's workspace may be absent, or of another size.
    if value.stride() == kind.stride and value.device == kind.device:
        return value
    if 0 in kind.stride:
        return value.to(kind.device)
    copy = torch.empty_strided(kind.shape, kind.stride, dtype=kind.dtype, device=kind.device)
    return copy.copy_(value)


def fill_recorded(recorder: Recorder, inputs: dict[int, torch.Tensor]) -> None:
    """Runs the tape, and gives each recorded tensor that is still alive its values, in place.

    Autograd's graph over those tensors is then a real one. `inputs` has the whole of each input.
    """
    tape, draws = recorder.tape, recorder.draws
    waiting = collections.defaultdict(list)
    for tensor in recorder.held:
        if type(tensor) is not Lazy and lacks_values(tensor):
            waiting[recorder.slots[id(tensor)]].append(weakref.ref(tensor))
    tensor = None  # type: ignore[assignment]
    values: dict[int, Any] = {**inputs, **recorder.lazies}
    recorder.stopped, recorder.slots, recorder.held, recorder.lazies = True, {}, [], {}

    def fill(slot: int, value: torch.Tensor) -> None:
        for reference in waiting.pop(slot, ()):
            if (target := reference()) is not None and value is not None:
                set_data(target, value.clone() if type(value) is Lazy else value)

    for slot, value in values.items():
        fill(slot, value)
    with draws.replaying() as prepare:
        run_ops(tape, tape.ops, values, (), fill, prepare)
    for target, value in recorder.assigned.values():
        target.data = value
    recorder.assigned = {}
    if _torch.is_profiling():  # The ops that follow are real.
        _torch.show_ops_to_profiler(True)

"""Records the example call, whose plan places the parameters. It leaves the model as it was."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._compile.planning import Request
from .._record.graph import Graph, Result
from .._record.recorder import find_line
from .._record.replay import conform, run_ops
from .._record.signatures import describe
from .._record.tape import Origin, Unrecordable
from .._record.undoing import undoing_changes
from .._shards import gather_whole
from .lookup import end_forward, guess_tangents, join_family
from .recorded import RecordedCall
from .requests import identify_call, list_arguments


class _Stop(BaseException):
    """Passes through any `except Exception` of the model."""


class ExampleCall(RecordedCall):
    """Each rank answers the model's reads by itself, and guesses where it has no values."""

    guess = 0  # What every unknown value is taken to be.
    guessed = False
    reason = ""  # Why the call cannot be recorded.

    def record_all(
        self, function: Any, named: Mapping[str, Any], positional: int, keywords: Sequence[str]
    ) -> None:
        self.recorder.notes_sources, self.line = True, find_line()
        with undoing_changes(self.inventory.modules.values()), contextlib.suppress(_Stop):
            try:
                box = [self.record(function, named, positional, keywords)]
                end_forward(self, box)
                self.key = identify_call(self)
                join_family(self, self.family)
                self.record_backward_tentatively(guess_tangents(self))
            except Unrecordable as reason:
                self.reason = str(reason)

    def add_buffers(self) -> dict[str, int]:
        return self.inventory.stand_in_for_state(self.recorder, self.grid.device, False)

    def give_up(self, reason: str) -> None:
        if self.is_tentative:
            raise Unrecordable(reason)
        self.check_collective(reason)
        self.reason, self.line = reason, find_line()
        raise _Stop

    def evaluate(self, slots: Sequence[int]) -> list[torch.Tensor]:
        tape = self.tape
        ops, starts = tape.find_needs(slots)
        if not starts <= tape.inputs.keys():
            raise Unrecordable("reads the value of a gradient")
        self.reads.append((ops, list(slots), []))
        if not any(
            tape.inputs[slot].is_meta or _torch.is_fake(tape.inputs[slot]) for slot in starts
        ):
            values = {slot: self._make_whole(slot) for slot in sorted(starts)}
            with torch.random.fork_rng([]):
                run_ops(tape, ops, values, slots)
            return [values[slot] for slot in slots]
        self.guessed = True
        kinds = [tape.types[slot] for slot in slots]
        return [torch.full(x.shape, self.guess, dtype=x.dtype, device=x.device) for x in kinds]

    def _make_whole(self, slot: int) -> torch.Tensor:
        """This rank's part of the batch stands for the others' too."""
        real, kind = self.tape.inputs[slot].detach(), self.tape.types[slot]
        if isinstance(real, DTensor):
            real = gather_whole(real)
        for dim, (size, whole) in enumerate(zip(real.shape, kind.shape, strict=True)):
            if size != whole:
                rows = torch.arange(whole, device=real.device) % max(size, 1)
                real = real.index_select(dim, rows) if size else real.new_zeros(kind.shape)
        return conform(real.clone() if slot in self.tape.writes else real, kind)

    def request_for_parameters(self) -> Request:
        """Stands for a call that cannot be recorded: each parameter gives its own gradient."""
        types, ops, results = list(self.tape.types), [], []
        arguments = [a for a in list_arguments(self, {}) if a.role == "parameter"]
        for argument in {a.slot: a for a in reversed(arguments)}.values():
            kind = types[argument.slot]
            copy = describe(torch.ops.aten.clone.default, [kind.template], {}, [kind], None)
            origin = Origin((argument.name.rpartition(".")[0],))
            ops.append((copy, [argument.slot], len(types), origin))
            is_trained = self.tape.inputs[argument.slot].requires_grad
            results.append(
                Result("gradient", len(types), argument)
                if is_trained
                else Result("output", len(types))
            )
            types.append(kind)
        return Request(
            Graph(arguments, ops[::-1], results[::-1], types, {}, self.inventory.list_classes()),
            self.grid.axes,
            {},
        )

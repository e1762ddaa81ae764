"""One call of the model: it is recorded, forward and backward, or else it goes on eagerly."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor

from .._grid import Event
from .._record.intercepts import recording
from .._record.naming import passing
from .._record.outline import Outline, outline_tape
from .._record.recorder import Recorder, outside
from .._record.replay import conform, fill_recorded
from .._record.rewrites import OWN_COLLECTIVE
from .._record.structure import collector_paused
from .._record.tape import Op, Unrecordable, contiguous_type, digest
from .._shards import gather_whole
from .arguments import Arguments, Enter, Input, gather_input, take_part
from .eager import finish_eagerly
from .outputs import Output, find_kept
from .program import storage_of
from .programs import Family, spell_numbers
from .reads import evaluate
from .state import State
from .weights import Weights

if TYPE_CHECKING:
    from .runner import Runner

_ADVICE = (
    "in one call: give the model the same arguments, attributes and generators on each, or use "
    "outputs='local' with these ranks along batch_axis"
)


class RecordedCall:
    """The recorder's host."""

    def __init__(
        self, runner: "Runner", state: State, arguments: Arguments, deferred: frozenset[int]
    ) -> None:
        """`deferred` has the slots of the parameters whose gradients stay partial sums."""
        self.runner, self.state, self.arguments, self.deferred = runner, state, arguments, deferred
        self.inventory, self.grid = state.inventory, runner.replicas
        self.recorder = Recorder(self)
        self.tape = self.recorder.tape
        self.weights = Weights(state.transfers, state.blocks)
        self.inputs: dict[int, Input] = {}  # By slot.
        self.outputs: list[Output] = []
        self.tensors: list[torch.Tensor] = []  # The outputs, as they are in the recorded graph.
        self.family = Family()
        self.forward_end = self.tape.mark()
        self.tangents: dict[int, int] = {}  # The slots, by the index of their outputs.
        self.gradients: dict[int, int] = {}  # The slots, by those of their arguments.
        self.reads: list[tuple[list[Op], list[int], list[torch.Tensor]]] = []
        self.costly_reads = 0
        self.known_values: dict[int, torch.Tensor] = {}  # More inputs, for running eagerly.
        self.assignments: dict[int, int] = {}  # To `.data`: the new slots by the first.
        self.reads_in_backward = False
        self.has_run = False
        self._targets: dict[int, torch.Tensor] = {}
        self._stand_ins: dict[int, torch.Tensor] = {}
        self.buffer_slots: dict[str, int] = {}
        self.entered: dict[int, int] = {}  # Where `recorder.held` has each input's stand-in.
        self.is_tentative = False
        self.others_gave_up = False
        self.wholes: dict[int, torch.Tensor] = {}

    @property
    def runs_python_backward(self) -> bool:
        recorder = self.recorder
        return recorder.has_functions or recorder.has_hooks or bool(recorder.unpack_hooks)

    @functools.cached_property
    def outline(self) -> Outline:
        """Of the forward pass, once that has ended."""
        return outline_tape(self.tape, (0, 0, 0), self.forward_end)

    def record(
        self,
        function: Callable[..., Any],
        named: Mapping[str, Any],
        positional: int,
        keywords: Sequence[str],
        eager_reason: str = "",
    ) -> Any:
        """Runs the model's Python."""
        stand_ins = self._add_arguments()
        originals = {id(stand_ins[x.path, id(x.tensor)]): x.tensor for x in self.inputs.values()}
        with passing(named, positional, keywords, stand_ins, originals) as (args, kwargs):
            stand_ins.clear()
            if eager_reason:
                self.give_up(eager_reason)
            with self.running_python():
                return function(*args, **kwargs)

    @contextlib.contextmanager
    def running_python(self) -> Iterator[None]:
        with (
            self.runner.active(self.recorder),
            self.state.standing_in(self.weights),
            recording(self.recorder),
        ):
            yield

    def _add_arguments(self) -> dict[tuple[str, int], torch.Tensor]:
        recorder, device = self.recorder, self.grid.device
        for parameter in self.state.parameters:
            weight = self.weights.stand_ins[id(parameter)]
            slot = recorder.add_input(parameter, weight.kind)
            recorder.lazies[slot] = weight
            recorder.bind(weight, slot)
        self.buffer_slots = self.add_buffers()
        stand_ins = {}
        for x in self.arguments.inputs:
            kind = contiguous_type(
                x.shape,
                x.tensor.dtype,
                device if x.shape else _find_scalar_device(x.tensor, device),
            )
            slot, stand_in = recorder.add_input(x.tensor, kind), kind.make()
            if x.tensor.requires_grad:
                with torch.set_grad_enabled(not torch.is_inference_mode_enabled()):
                    stand_in = Enter.apply([stand_in], x, self.grid, x.tensor)
            self.inputs[slot], self.entered[slot] = x, len(recorder.held)
            stand_ins[x.path, id(x.tensor)] = recorder.bind(stand_in, slot)
        return stand_ins

    def add_buffers(self) -> dict[str, int]:
        return {name: self.recorder.slot_of(x) for name, x in self.inventory.buffers.items()}

    def evaluate(self, slots: Sequence[int]) -> list[torch.Tensor]:
        return evaluate(self, slots)

    def give_up(self, reason: str) -> None:
        if self.is_tentative:
            raise Unrecordable(reason)
        with outside():
            if not self.others_gave_up:
                self.grid.exchange(Event.GAVE_UP)
            self.check_collective(reason)
            if self.has_run:
                self.family.eager_reason = reason if self.runs_python_backward else ""
                self._check_late_replay(reason)
            self.runner.announce(reason)
            tape = self.tape
            slots = {**tape.inputs, **self.known_values}.keys() - self.state.places.keys()
            wholes = {slot: self.find_whole(slot) for slot in sorted(slots)}
            if self.has_run:  # The writes have been made.
                wholes = {
                    slot: x.clone() if slot in tape.writes else x for slot, x in wholes.items()
                }
            self._targets = self.list_targets()
            self._stand_ins = {slot: self.recorder.held[at] for slot, at in self.entered.items()}
            fill_recorded(self.recorder, wholes)
            self.wholes = {}

    def check_eager(self, func: Any) -> None:
        if "c10d" in getattr(func, "namespace", ""):
            self.check_collective(OWN_COLLECTIVE)

    def check_collective(self, reason: str) -> None:
        if reason == OWN_COLLECTIVE and any(x.batch_dim is not None for x in self.inputs.values()):
            raise NotImplementedError(
                "the model runs a collective of its own, but it sees the whole batch already: "
                "remove the collective, or give parallelize outputs='local'"
            )

    def _check_late_replay(self, reason: str) -> None:
        draws = (
            self.recorder.draws.by_slot.keys() - self.tape.inputs.keys() - self.known_values.keys()
        )
        if draws or not self.tape.writes.keys().isdisjoint(self.state.places) or self.assignments:
            raise NotImplementedError(
                f"the model {reason}, for which its forward pass must run again, but that would "
                "draw other random numbers or write its parameters twice: do this inside forward, "
                "or give parallelize outputs='local'"
            )

    def find_whole(self, slot: int) -> torch.Tensor:
        """Of a tensor that is whole already, the result shares the memory."""
        if slot not in self.wholes:
            real = self.known_values[slot] if slot in self.known_values else self.tape.inputs[slot]
            if slot in self.inputs:
                real = (
                    gather_input(self.inputs[slot]._replace(tensor=real), self.grid)
                    if self.inputs[slot].shape or isinstance(real, DTensor)
                    else real
                )
            elif isinstance(real, DTensor):
                real = gather_whole(real)
            self.wholes[slot] = conform(real.data, self.tape.types[slot])
        return self.wholes[slot]

    def check_aliases(self) -> None:
        tape = self.tape
        written = [tape.inputs[slot] for slot in tape.writes if slot in tape.inputs]
        if written:
            users = collections.Counter(map(storage_of, tape.inputs.values()))
            if any(users[storage_of(x)] > 1 for x in written):
                raise Unrecordable("writes into a tensor that shares its memory with another")

    def agree(self, event: Event, tape_digest: int, met: Sequence[torch.Tensor] = ()) -> None:
        """Ranks that are replicas must have recorded the same, or must all run eagerly."""
        grid = self.grid
        written = {id(self.tape.inputs.get(slot)) for slot in self.tape.writes}
        described = self.runner.met.describe(met, written) if met else ()
        rows = grid.exchange(event, tape_digest, *described)
        for rank, row in zip(grid.ranks, rows, strict=True):
            if row[0] == Event.GAVE_UP:
                self.others_gave_up = True
                raise Unrecordable(f"cannot be recorded on rank {rank}")
        grid.check_events(rows)
        if (odd := grid.find_odd_rank(rows, 1)) is not None:
            raise grid.disagreement(
                f"ranks {grid.ranks[0]} and {odd} ran different ops or used different numbers "
                + _ADVICE
            )
        if met:
            complaint = f"met different values in a buffer or another tensor {_ADVICE}"
            with outside():
                self.runner.met.confirm([row[2:4] for row in rows], complaint)

    def agree_on_tape(self) -> None:
        if len(self.grid.ranks) == 1:
            return
        others = self.tape.inputs.keys() - self.state.places.keys() - self.inputs.keys()
        plain = [
            x for slot in sorted(others) if not isinstance(x := self.tape.inputs[slot], DTensor)
        ]
        self.agree(Event.END, digest((self.tape.digest(), spell_numbers(self.tape))), plain)

    def list_targets(self) -> dict[int, torch.Tensor]:
        """Returns what the recorded graph has for each input that needs a gradient, by slot."""
        recorder = self.recorder
        if recorder.stopped:
            return self._targets
        found: dict[int, torch.Tensor] = {slot: recorder.lazies[slot] for slot in self.state.places}
        found.update((slot, recorder.held[at]) for slot, at in self.entered.items())
        found.update((slot, x) for slot, x in recorder.met.items() if slot < self.forward_end[1])
        unreached = self.family.unreached or ()
        return {s: x for s, x in found.items() if x.requires_grad and s not in unreached}

    def record_backward(
        self, outputs: Sequence[int], real: Mapping[int, torch.Tensor] | None = None
    ) -> dict[int, torch.Tensor]:
        """Returns the gradients by slot. With `real` tangents, it may switch to running eagerly."""
        recorder, targets = self.recorder, self.list_targets()
        self.forget_backward()
        if not outputs or not targets:
            return {}
        start, reads = len(recorder.held), len(self.reads) + self.costly_reads
        self.tangents = {i: recorder.add_tangent(self.outputs[i].slot) for i in outputs}
        self.known_values.update((self.tangents[i], x) for i, x in (real or {}).items())
        tangents = list(map(recorder.make, self.tangents.values()))
        with collector_paused():
            with self.running_python():
                found = recorder.differentiate(
                    [self.tensors[i] for i in outputs],
                    list(targets.values()),
                    tangents,
                )
            gradients = {slot: x for slot, x in zip(targets, found, strict=True) if x is not None}
            del found, tangents
            if not recorder.stopped:
                self.gradients = {slot: recorder.slot_of(x) for slot, x in gradients.items()}
                self.tape.key += self.gradients.values()
                self.reads_in_backward = reads != len(self.reads) + self.costly_reads
                known = collections.Counter(map(id, gradients.values()))
                if self.runs_python_backward:
                    recorder.release(start)  # With them goes the graph that a checkpoint rebuilt.
                    if find_kept(recorder, start, known):
                        self.give_up("keeps a gradient or another tensor for later")
        return gradients

    def forget_backward(self) -> None:
        if self.tangents:
            self.known_values = {
                s: x for s, x in self.known_values.items() if s < self.forward_end[1]
            }
            self.wholes = {}
            self.recorder.rewind(self.forward_end)
        self.tangents, self.gradients, self.reads_in_backward = {}, {}, False

    def record_backward_tentatively(self, outputs: Sequence[int]) -> None:
        self.is_tentative = True
        try:
            self.record_backward(outputs)
        except Exception as error:
            if "known_to_ranks" in vars(error):
                raise
            cause = str(error).strip().partition("\n")[0].partition(". ")[0]
            reason = cause if isinstance(error, Unrecordable) else f"raises '{cause}'"
            raise Unrecordable(f"{reason}, in its backward pass") from error
        finally:
            self.is_tentative = False

    def finish_eagerly(self, returned: Any) -> Any:
        with outside():
            for slot, stand_in in self._stand_ins.items():
                x = self.inputs[slot]
                if stand_in._version and storage_of(stand_in) != storage_of(x.tensor):
                    x.tensor.copy_(take_part(stand_in.detach(), x, self.grid))
        placements = None if self.runner.is_local else self.runner.placements
        return finish_eagerly(
            self.state, self.weights, returned, placements, self.runs_python_backward
        )


def _find_scalar_device(x: torch.Tensor, device: torch.device) -> torch.device:
    return x.device if x.is_cpu else device

"""One call of the model: it is recorded, and then its program runs, or else it goes on eagerly."""

import collections
import contextlib
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor

from .._compile.planning import Compiled, Request, compile_graph
from .._grid import Event, make_partial
from .._record.graph import Argument, Graph, Result, build_graph
from .._record.intercepts import recording
from .._record.naming import make_identifier, passing
from .._record.recorder import Recorder, outside
from .._record.replay import conform, fill_recorded, run_ops
from .._record.rewrites import OWN_COLLECTIVE
from .._record.tape import Op, Type, Unrecordable, contiguous_type, digest
from .._shards import gather_whole
from .arguments import Arguments, Enter, Input, gather_input, take_part
from .eager import finish_eagerly
from .outputs import Output, find_kept, find_outputs, find_unreached
from .program import Program, RandomStream, storage_of
from .programs import Family, spell_numbers
from .state import State
from .weights import Weights

if TYPE_CHECKING:
    from .runner import Runner

# Each read of a value that depends on parameters runs the call again up to there.
_MOST_COSTLY_READS = 16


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
        self._entered: dict[int, int] = {}  # Where `recorder.held` has each input's stand-in.
        self.is_tentative = False
        self._others_gave_up = False
        self._wholes: dict[int, torch.Tensor] = {}

    @property
    def runs_python_backward(self) -> bool:
        recorder = self.recorder
        return recorder.has_functions or recorder.has_hooks or bool(recorder.unpack_hooks)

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
            self.inputs[slot], self._entered[slot] = x, len(recorder.held)
            stand_ins[x.path, id(x.tensor)] = recorder.bind(stand_in, slot)
        return stand_ins

    def add_buffers(self) -> dict[str, int]:
        return {name: self.recorder.slot_of(x) for name, x in self.inventory.buffers.items()}

    # What the recorder asks for.

    def evaluate(self, slots: Sequence[int]) -> list[torch.Tensor]:
        tape, draws = self.tape, self.recorder.draws.by_slot
        ops, starts = tape.find_needs(slots)
        if not starts <= tape.inputs.keys():
            raise Unrecordable("reads the value of a gradient")
        self._check_aliases()
        drawn = [op for op in ops if op[0].is_random]
        if any(draws[op[2]].region is not None or len(op[0].types) > 2 for op in drawn):
            raise Unrecordable("reads a value that depends on a checkpoint's or attention's draws")
        is_costly = bool(drawn) or not starts.isdisjoint(self.state.places)
        if is_costly or any(self._is_spread(slot) for slot in starts):
            self.agree(Event.READ, digest((tape.digest(), slots, spell_numbers(tape))))
        if is_costly:
            return self._evaluate_by_program(slots, ops, drawn)
        values = {
            s: self.find_whole(s).clone() if s in tape.writes else self.find_whole(s)
            for s in starts
        }
        run_ops(tape, ops, values, slots)
        results = [values[slot] for slot in slots]
        self.reads.append(
            (ops, list(slots), [x.clone() for x in results] if self.runner.records_once else [])
        )
        return results

    def _evaluate_by_program(
        self, slots: Sequence[int], ops: list[Op], drawn: list[Op]
    ) -> list[torch.Tensor]:
        """What it draws becomes an input of the tape, so that the whole call uses the same."""
        self.costly_reads += 1
        if self.costly_reads > _MOST_COSTLY_READS and self.runner.may_fall_back:
            raise Unrecordable(f"reads over {_MOST_COSTLY_READS} values that depend on parameters")
        tape, programs = self.tape, self.runner.programs
        draws = [slot for op in drawn for slot in range(op[2], op[2] + len(op[0].types))]
        family = programs.find_family((self.identify(), *slots))
        lifted = family.lift_numbers(tape)

        def make_request() -> Request:
            results = [*(Result("output", s) for s in slots), *(Result("draw", s) for s in draws)]
            arguments = self.list_arguments(lifted)
            graph = build_graph(
                self.recorder, ops, arguments, results, self.inventory.list_classes(), False
            )
            return self._make_request(graph, dict.fromkeys(range(len(slots)), self.grid.replicated))

        program = programs.find(family, tape, lifted, lambda: self.compile(make_request))
        random = RandomStream(self.recorder.draws.seed() + self.costly_reads, self.grid.device)
        results = program.forward(self.runner.bind(self.state, self.list_values(program)), random)[
            0
        ]
        tape.inputs.update(zip(draws, results[len(slots) :], strict=True))
        return results[: len(slots)]

    def give_up(self, reason: str) -> None:
        if self.is_tentative:
            raise Unrecordable(reason)
        with outside():
            if not self._others_gave_up:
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
            self._stand_ins = {slot: self.recorder.held[at] for slot, at in self._entered.items()}
            fill_recorded(self.recorder, wholes)
            self._wholes = {}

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
        if slot not in self._wholes:
            real = self.known_values[slot] if slot in self.known_values else self.tape.inputs[slot]
            if slot in self.inputs:
                real = (
                    gather_input(self.inputs[slot]._replace(tensor=real), self.grid)
                    if self.inputs[slot].shape or isinstance(real, DTensor)
                    else real
                )
            elif isinstance(real, DTensor):
                real = gather_whole(real)
            self._wholes[slot] = conform(real.data, self.tape.types[slot])
        return self._wholes[slot]

    def _is_spread(self, slot: int) -> bool:
        is_part = slot in self.inputs and self.inputs[slot].batch_dim is not None
        return slot not in self._wholes and (is_part or isinstance(self.tape.inputs[slot], DTensor))

    def _check_aliases(self) -> None:
        tape = self.tape
        written = [tape.inputs[slot] for slot in tape.writes if slot in tape.inputs]
        if written:
            users = collections.Counter(map(storage_of, tape.inputs.values()))
            if any(users[storage_of(x)] > 1 for x in written):
                raise Unrecordable("writes into a tensor that shares its memory with another")

    def agree(self, event: Event, tape_digest: int, values_checksum: int = 0) -> None:
        """Ranks that are replicas must have recorded the same, or must all run eagerly."""
        grid = self.grid
        rows = grid.exchange(event, tape_digest, values_checksum)
        for rank, row in zip(grid.ranks, rows, strict=True):
            if row[0] == Event.GAVE_UP:
                self._others_gave_up = True
                raise Unrecordable(f"cannot be recorded on rank {rank}")
        grid.check_events(rows)
        for column, what in (
            (1, "ran different ops or used different numbers"),
            (2, "met different values in a buffer or another tensor"),
        ):
            if (odd := grid.find_odd_rank(rows, column)) is not None:
                raise grid.disagreement(
                    f"ranks {grid.ranks[0]} and {odd} {what} in one call: give the model the same "
                    "arguments, attributes and generators on each, or use outputs='local' with "
                    "these ranks along batch_axis"
                )

    def agree_on_tape(self) -> None:
        others = self.tape.inputs.keys() - self.state.places.keys() - self.inputs.keys()
        plain = [
            x for slot in sorted(others) if not isinstance(x := self.tape.inputs[slot], DTensor)
        ]
        sums = self.runner.checksums.find(plain) if len(self.grid.ranks) > 1 else 0
        self.agree(Event.END, digest((self.tape.digest(), spell_numbers(self.tape))), sums)

    # From the tape to a program.

    def end_forward(self, box: list[Any]) -> None:
        """Finds the outputs, and makes them part of the tape's key."""
        recorder = self.recorder
        self.outputs, self.tensors = find_outputs(recorder, box)
        firsts = [(self._find_first_slot(x), x) for x, _ in recorder.assigned.values()]
        self.assignments = {slot: recorder.slots[id(x)] for slot, x in firsts if slot is not None}
        self.tape.key.append(digest((self.outputs, self.assignments)))
        self.forward_end = self.tape.mark()
        self._check_aliases()
        if any(x.requires_grad and x.is_leaf for x in self.tensors):
            raise Unrecordable("keeps a tensor of its own that is to be given a gradient")
        if self.runner.is_local and not self.state.places.keys().isdisjoint(
            [*self.tape.writes, *self.assignments]
        ):
            raise Unrecordable("writes into its parameters")

    def join_family(self, family: Family) -> None:
        self.family, tape = family, self.tape
        if family.unreached is None:
            computed = {s: x for s, x in self.list_targets().items() if not tape.inputs[s].is_leaf}
            family.unreached = find_unreached(self.tensors, computed)
        met = (
            [x for slot, x in self.list_targets().items() if slot in self.recorder.met]
            if any(x.requires_grad for x in self.recorder.met.values())
            else []
        )
        # One of them may come from another, and recording the backward pass must stop at both.
        if any(x.retains_grad or (len(met) > 1 and not x.is_leaf) for x in met):
            raise Unrecordable("uses tensors that are in the autograd graph of an earlier call")

    def _find_first_slot(self, x: torch.Tensor) -> int | None:
        for slot, at in self._entered.items():
            if self.recorder.held[at] is x:
                return slot
        found = [
            s
            for s, real in self.tape.inputs.items()
            if real is x or self.recorder.lazies.get(s) is x
        ]
        return found[0] if found else None

    def plan(self, box: list[Any]) -> Program | None:
        """`box` has what the model returned. Returns None if the call has gone on eagerly."""
        if self.recorder.stopped:
            return None
        try:
            self.end_forward(box)
            return self._find_program()
        except Unrecordable as error:
            reason = str(error)
        self.forget_backward()
        self.give_up(reason)
        return None

    def _find_program(self) -> Program:
        family = self.runner.programs.find_family(self.identify())
        self.join_family(family)
        if family.eager_reason:
            raise Unrecordable(family.eager_reason)
        numbers = spell_numbers(self.tape)
        if family.latest and family.latest[0] == numbers:
            self.agree_on_tape()
            return family.latest[1]
        try:
            # A hook must run once, and with its real gradient.
            if not self.recorder.has_hooks:
                self.record_backward_tentatively(family.tangents or self.guess_tangents())
            self.agree_on_tape()
            return self.find_program_for_tape()
        except Unrecordable as reason:
            family.eager_reason = str(reason)
            raise

    def find_program_for_tape(self, is_typical: bool = True) -> Program:
        family, tape = self.family, self.tape
        lifted = family.lift_numbers(tape)
        program = self.runner.programs.find(
            family, tape, lifted, lambda: self.compile(lambda: self.make_request(lifted))
        )
        if is_typical:
            self.note_program(program, lifted)
        return program

    def note_program(self, program: Program, lifted: Mapping[int, Type]) -> None:
        end = self.forward_end[1]
        is_complete = bool(self.tangents) or not any(x.requires_grad for x in self.outputs)
        if (
            is_complete
            and not lifted
            and max(program.slots, default=0) < end
            and not self.reads_in_backward
        ):
            self.family.latest = (
                repr([x for slot, x in self.tape.numbers.items() if slot < end]),
                program,
            )
        for output, placement in zip(self.outputs, program.output_placements, strict=False):
            if output.path is not None and not self.runner.is_local:
                self.runner.placements.settle(output.path, output.ndim, placement)

    def identify(self) -> tuple[Any, ...]:
        state = self.state
        others = [x for slot, x in self.tape.inputs.items() if slot not in state.places]
        met = [self.grid.placement_of(x, "a tensor") for x in others if isinstance(x, DTensor)]
        return (
            self.tape.digest(),
            state.layout,
            self.arguments.digest,
            self.deferred,
            *met,
            state.placements,
        )

    def guess_tangents(self) -> list[int]:
        """Prefers losses to other outputs, and those to tensors in an object such as a cache."""
        rows = [(i, x) for i, x in enumerate(self.outputs) if x.requires_grad]
        returned = [(i, x) for i, x in rows if x.path is not None]
        scalars = {i for i, x in rows if x.ndim == 0}
        losses = [i for i, _ in returned if i in scalars]
        # With random ops, the forward pass cannot run again for a gradient that was missed.
        if losses and (losses[0] == returned[0][0] or not self.recorder.draws.by_slot):
            return sorted(scalars)
        likely = [i for i, x in returned if x.is_direct] or [i for i, _ in returned or rows]
        return sorted({*scalars, *likely})

    def list_targets(self) -> dict[int, torch.Tensor]:
        """Returns what the recorded graph has for each input that needs a gradient, by slot."""
        recorder = self.recorder
        if recorder.stopped:
            return self._targets
        found: dict[int, torch.Tensor] = {slot: recorder.lazies[slot] for slot in self.state.places}
        found.update((slot, recorder.held[at]) for slot, at in self._entered.items())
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
            self._wholes = {}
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

    def list_extras(self) -> list[Result]:
        """The results after the outputs: memory that several of them share, and kept draws."""
        bases = {x.base for x in self.outputs if x.base is not None} - self.tape.inputs.keys()
        extras = [Result("output", slot) for slot in sorted(bases)]
        if self.recorder.has_functions or self.recorder.has_hooks:
            drawn = [
                op for op in self.tape.ops if op[0].is_random and op[2] not in self.tape.inputs
            ]
            if all(len(op[0].types) <= 2 for op in drawn):
                extras += [
                    Result("draw", op[2] + i) for op in drawn for i in range(len(op[0].types))
                ]
        return extras

    def make_request(self, lifted: Mapping[int, Type]) -> Request:
        runner, arguments = self.runner, self.list_arguments(lifted)
        named = {argument.slot: argument for argument in reversed(arguments)}
        tangents = {
            i: Argument(f"tangent{i}", "tangent", slot) for i, slot in self.tangents.items()
        }
        extras = self.list_extras()
        results = [
            Result("output", x.slot, tangents.get(i)) for i, x in enumerate(self.outputs)
        ] + extras
        pins = {
            i: self.grid.replicated
            for i, r in enumerate(extras, len(self.outputs))
            if r.role == "output"
        }
        for index, x in enumerate(self.outputs):
            if x.is_plain or x.path is None or runner.is_local:
                pins[index] = self.grid.replicated
            elif placement := runner.placements.find(x.path, x.ndim):
                pins[index] = placement
        for slot, gradient in self.gradients.items():
            if slot in self.deferred:
                pins[len(results)] = make_partial(runner.placement_of(self.state, slot))
            results.append(Result("gradient", gradient, named[slot]))
        results += [Result("update", new, named[slot]) for slot, new in self.assignments.items()]
        graph = build_graph(
            self.recorder,
            self.tape.ops,
            [*arguments, *tangents.values()],
            results,
            self.inventory.list_classes(),
        )
        return self._make_request(graph, pins)

    def list_arguments(self, lifted: Mapping[int, Type]) -> list[Argument]:
        tape, slots = self.tape, {id(x): slot for slot, x in enumerate(self.state.parameters)}
        state = [
            Argument(name, "parameter", slots[id(x)])
            for name, x in self.inventory.parameters.items()
        ]
        state += [
            Argument(name, self._find_role(slot, "buffer"), slot)
            for name, slot in self.buffer_slots.items()
        ]
        inputs = [Argument(x.name, "input", slot) for slot, x in self.inputs.items()]
        taken, named = {a.name for a in state + inputs}, {a.slot for a in state + inputs}
        for slot in [*(s for s in tape.inputs if s not in named), *lifted]:
            name = make_identifier(f"lifted_tensor_{slot}", taken)
            state.append(Argument(name, self._find_role(slot, "constant"), slot))
        # The archive knows tied names only among parameters and buffers.
        once = {a.slot: a for a in reversed(state) if a.role == "input"}
        return [a for a in state if a.role != "input"] + inputs + list(once.values())

    def _find_role(self, slot: int, usual: str) -> str:
        return (
            "input" if slot in self.tape.inputs and self.tape.inputs[slot].requires_grad else usual
        )

    def _make_request(self, graph: Graph, output_pins: Mapping[int, str]) -> Request:
        pins = {f"out{index}": placement for index, placement in output_pins.items()}
        for name, role, slot in graph.arguments:
            if role == "parameter":
                pins[name] = self.runner.placement_of(self.state, slot)
            elif slot in self.inputs:
                pins.update({name: placement} if (placement := self.inputs[slot].placement) else {})
            elif role != "tangent":
                real = self.tape.inputs.get(slot)
                pins[name] = (
                    self.grid.replicated if real is None else self.grid.placement_of(real, name)
                )
        return Request(graph, self.grid.axes, pins)

    def compile(self, make_request: Callable[[], Request]) -> Program:
        try:
            with outside(), collector_paused():
                compiled = self.grid.from_first_rank(
                    lambda: compile_graph(make_request(), self.runner.later_settings)
                )
        except Unrecordable:
            self._others_gave_up = True
            raise
        return self.load(compiled)

    def load(self, compiled: Compiled) -> Program:
        parts = [slot for slot, x in self.inputs.items() if x.batch_dim is not None]
        with collector_paused():
            return Program(compiled, self.grid, parts, self.runner.is_local)

    def list_values(self, program: Program) -> dict[int, torch.Tensor]:
        """Returns the program's arguments by slot."""
        tape = self.tape
        values = {slot: tape.inputs[slot] for slot in program.slots if slot in tape.inputs}
        values.update((slot, values[slot].detach()) for slot in self.family.unreached or ())
        if len(values) < len(program.slots):
            for slot, kind in Family(varying=set(program.slots)).lift_numbers(tape).items():
                values[slot] = torch.tensor(
                    tape.numbers[slot], dtype=kind.dtype, device=kind.device
                )
        return values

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


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Which tensors are alive must not depend on when the collector runs. It is slow here, too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

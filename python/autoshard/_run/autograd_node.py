"""Joins a program's forward and backward functions in one node of PyTorch's autograd graph.

The backward function was compiled from a guess. If the real backward pass turns out otherwise, it
is recorded then, and another program or the recorded graph itself takes over.
"""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._grid import Event
from .._record.lazy import keep_copies
from .._record.recorder import outside
from .._record.structure import replace_tensors
from .._record.tape import Type, Unrecordable
from . import accumulation
from .arguments import take_part
from .lookup import find_program_for_tape
from .outputs import Output, deliver, share_memory
from .program import Program, RandomStream, storage_of
from .recorded import RecordedCall
from .replicas import host_checksum
from .requests import list_extras, list_values
from .state import State
from .weights import reduce_gradients

if TYPE_CHECKING:
    from .runner import Runner

Gradients = dict[int, torch.Tensor]  # By slot, or by the index of an output.

_OTHER_GRADIENTS = (
    "have different gradients for the model's outputs: a plain output is that of the whole batch, "
    "so every rank must do the same with it"
)


class Execution:
    """One run of a program. It has no `call` if the model's Python was skipped."""

    def __init__(
        self,
        runner: "Runner",
        state: State,
        program: Program,
        values: dict[int, torch.Tensor],
        outputs: Sequence[Output],
        types: Sequence[Type],
        deferred: frozenset[int],
        seed: int | None,
        call: RecordedCall | None = None,
    ) -> None:
        self.runner, self.state, self.program, self.values = runner, state, program, values
        self.outputs, self.types, self.deferred, self.call = outputs, types, deferred, call
        self.slots, self.syncing = list(program.slots), runner.syncing
        self.random = None if seed is None else RandomStream(seed, runner.grid.device)
        self.saved: list[Any] = []
        self.draws: dict[int, torch.Tensor] = {}  # By slot, if the program returns them.
        self.seen: list[weakref.ref[torch.Tensor]] = []  # The outputs that the user has.

    def run(self) -> list[torch.Tensor]:
        return list(_Node.apply(self, *(self.values[slot] for slot in self.slots)))

    def place(self, results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Returns the results as the model returns them."""
        if self.runner.is_local:
            return list(results)
        rows = zip(self.outputs, results, strict=True)
        return [
            x if row.path is None else self.runner.placements.apply(row.path, x) for row, x in rows
        ]

    def forward(self) -> list[torch.Tensor]:
        program, real, count = self.program, self.values, len(self.outputs)
        self.values = {**real, **{slot: real[slot].clone() for slot in program.written}}
        if self.runner.compiles:
            program.compile_blocks()
        results, updates, self.saved = program.forward(
            self.runner.bind(self.state, self.values), self.random
        )
        program.write(real, updates)
        shared = sorted({x.base for x in self.outputs if x.base is not None})
        extras = iter(results[count:])
        bases = {slot: real[slot] if slot in real else next(extras) for slot in shared}
        del results[count:]
        share_memory(self.outputs, results, bases, self.types)
        if self.call is not None:
            draws = [extra.slot for extra in list_extras(self.call) if extra.role == "draw"]
            self.draws = dict(zip(draws, extras, strict=True))
            self.call.tape.inputs.update(
                (s, self.values[s]) for s in program.written if s not in self.state.places
            )
        return results

    def backward(self, tangents: Gradients) -> Gradients:
        runner, call = self.runner, self.call
        if runner.is_local:
            self.state.transfers.enter_backward()
        self._check_agreement(tangents)
        if call is None:
            if torch.is_grad_enabled() or not tangents.keys() <= set(self.program.tangents):
                raise NotImplementedError(
                    "this backward pass differs from the first call's, and record='once' has kept "
                    "nothing to differentiate: use record='always'"
                )
            return self._run_backward(tangents)
        if not call.recorder.stopped:
            call.known_values.update(self.draws)
            if reason := self._find_eager_reason(call, tangents):
                call.forget_backward()
                call.give_up(reason)
            elif call.runs_python_backward or not tangents.keys() <= set(self.program.tangents):
                gradients = self._record_again(call, tangents)
                if call.recorder.stopped:
                    return self._convert(call, gradients)
        if call.recorder.stopped:
            return self._convert(call, self._differentiate_eagerly(call, tangents))
        return self._run_backward(tangents)

    def _check_agreement(self, tangents: Gradients) -> None:
        grid = self.runner.replicas
        if len(grid.ranks) == 1:
            return
        plain = [x for x in tangents.values() if not isinstance(x, DTensor)]
        kinds = hash((*tangents, len(plain), torch.is_grad_enabled()))
        rows = grid.exchange(Event.BACKWARD, kinds, host_checksum(plain))
        grid.check_events(rows)
        if (rank := grid.find_odd_rank(rows, 1)) is not None:
            raise grid.disagreement(f"ranks {grid.ranks[0]} and {rank} {_OTHER_GRADIENTS}")
        self.runner.reader.comparer.confirm(plain, [row[2] for row in rows], _OTHER_GRADIENTS)

    def _list_watched(self, call: RecordedCall) -> dict[int, torch.Tensor]:
        """Returns the outputs whose gradients the user watches, and that the model uses too."""
        alive = {i: x for i, seen in enumerate(self.seen) if (x := seen()) is not None}
        watched = {
            i: x
            for i, x in alive.items()
            if x.requires_grad and (x.retains_grad or x._backward_hooks)
        }
        if not watched or call.recorder.stopped:
            return {}
        used = set(call.tape.key[: call.forward_end[2]])
        return {i: x for i, x in watched.items() if ~self.outputs[i].slot in used}

    def _find_eager_reason(self, call: RecordedCall, tangents: Gradients) -> str:
        if torch.is_grad_enabled():
            return "is differentiated with create_graph=True"
        watched = self._list_watched(call)
        for index, x in watched.items():
            if isinstance(x, DTensor) or (x._backward_hooks and index in tangents):
                raise NotImplementedError(
                    "a hook or retain_grad() on an output cannot see the gradient that reaches it "
                    "from inside the model: add it in a forward hook of the module that makes it"
                )
            _pass_gradient_on(call.tensors[index], x, tangents.get(index))
        return "has a hook or retain_grad() on an output that it uses itself" if watched else ""

    def _record_again(self, call: RecordedCall, tangents: Gradients) -> Gradients:
        """Leaves the right program in place, with its forward pass run."""
        wanted = {*tangents, *(() if call.runs_python_backward else self.program.tangents)}
        call.family.tangents = sorted(wanted)
        kinds = {i: self.types[self.outputs[i].slot] for i in wanted - tangents.keys()}
        zeros = {
            i: torch.zeros((), dtype=x.dtype, device=x.device).expand(x.shape)
            for i, x in kinds.items()
        }
        gradients = call.record_backward(sorted(wanted), {**tangents, **zeros})
        if call.recorder.stopped:
            return gradients
        try:
            call.agree_on_tape()
            program = find_program_for_tape(call)
            values = {
                **list_values(call, program),
                **{s: self.values[s] for s in self.slots if s < call.forward_end[1]},
            }
            late = [slot for slot in program.slots if slot >= call.forward_end[1]]
            if program is not self.program or not all(
                torch.equal(values[s], self.values[s]) for s in late
            ):
                self._run_forward_again(call, program, values)
        except Unrecordable as reason:
            call.give_up(str(reason))
        return gradients

    def _run_forward_again(self, call: RecordedCall, program: Program, values: Gradients) -> None:
        if self.draws:
            call.tape.inputs.update(self.draws)
            program, values, self.draws = (
                find_program_for_tape(call, False),
                {**values, **self.draws},
                {},
            )
        if call.recorder.draws.by_slot.keys() - call.tape.inputs.keys():
            raise NotImplementedError(
                "a gradient reached an output other than the model's loss, which needs the "
                "forward pass to run again, and that would draw other random numbers: compute "
                "the whole loss inside the model, or all of it outside"
            )
        self.program, self.values, self.saved = program, values, []
        self.saved = program.forward(self.runner.bind(self.state, values), self.random)[2]

    def _run_backward(self, tangents: Gradients) -> Gradients:
        runner, program, saved = self.runner, self.program, list(self.saved)
        if not _torch.keeps_graph():
            self.saved = []
        if runner.is_local:
            stream = runner.make_stream(self.state)
            stream.expect(program.list_gradients(tangents).values())
            others = program.backward(self.values, saved, tangents, self.random, stream.take)
            return {**others, **stream.shards}
        parameters, grid = self.state.parameters, runner.grid
        if not self.deferred:
            accumulation.reduce_pending(parameters, grid, program.report["bucket_bytes"])
        else:
            accumulation.make_pending([parameters[slot] for slot in sorted(self.deferred)], grid)
            if self.syncing:
                _torch.engine.queue_callback(self._end_accumulation)
        gradients = program.backward(self.values, saved, tangents, self.random)
        trained = {slot: x for slot, x in gradients.items() if slot in self.state.places}
        runner.alignment.align_gradients(program.original, trained)
        return gradients

    def _end_accumulation(self) -> None:
        """Its program is compiled only when it is needed, so the plan lists its launches late."""
        runner, report = self.runner, self.program.report
        last = accumulation.reduce_pending(
            self.state.parameters, runner.grid, report["bucket_bytes"]
        )
        plan = vars(runner.model).get("plan", {})
        plan["no_sync"] = {"collectives": report["collectives"], "final_collectives": last}

    def _differentiate_eagerly(self, call: RecordedCall, tangents: Gradients) -> Gradients:
        targets = call.list_targets()
        wholes = [x.full_tensor() if isinstance(x, DTensor) else x for x in tangents.values()]
        outputs, keep = [call.tensors[index] for index in tangents], torch.is_grad_enabled()
        self.state.transfers.enter_backward()
        with self.runner.active(call.recorder), self.state.standing_in(call.weights):
            found = torch.autograd.grad(
                outputs, list(targets.values()), wholes, True, keep, allow_unused=True
            )
        return {slot: x for slot, x in zip(targets, found, strict=True) if x is not None}

    def _convert(self, call: RecordedCall, wholes: Gradients) -> Gradients:
        """Takes gradients of the stand-ins, and returns those of the real tensors."""
        state, self.saved = self.state, []
        slots = {place: slot for slot, place in state.places.items()}
        for block in reversed(state.blocks):
            members = [slots[block, index] for index in range(len(block.parameters))]
            if not wholes.keys().isdisjoint(members):
                shards = reduce_gradients(
                    state.transfers, block, [wholes.pop(s, None) for s in members]
                )
                wholes.update((s, x) for s, x in zip(members, shards, strict=True) if x is not None)
        for slot in wholes.keys() & call.inputs.keys():
            wholes[slot] = take_part(wholes[slot], call.inputs[slot], call.grid)
        return wholes


def _pass_gradient_on(
    recorded: torch.Tensor, seen: torch.Tensor, given: torch.Tensor | None
) -> None:
    """Shows the user's tensor the gradient that reaches its twin. It has seen `given` already."""
    for hook in (seen._backward_hooks or {}).values():
        recorded.register_hook(hook)
    reference = weakref.ref(seen)

    def retain(gradient: torch.Tensor) -> None:
        if (x := reference()) is not None and x.retains_grad:
            inner = gradient if given is None else gradient - given
            x.grad = inner.clone() if x.grad is None else x.grad + inner

    recorded.register_hook(retain)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, execution: Execution, *arguments: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results = execution.forward()
        ctx.execution = execution
        ctx.set_materialize_grads(False)
        rows = zip(execution.outputs, results, strict=True)
        ctx.mark_non_differentiable(*(x for row, x in rows if not row.requires_grad))
        # So that autograd refuses the backward pass if what it reads has been written into.
        held = {storage_of(x) for x in execution.saved if isinstance(x, torch.Tensor)}
        read = [x for x in execution.values.values() if not x.is_inference()]
        ctx.save_for_backward(*read, *(x for x in results if storage_of(x) in held))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors
        execution: Execution = ctx.execution
        gradients = execution.backward({i: x for i, x in enumerate(given) if x is not None})
        if not _torch.keeps_graph():
            ctx.execution = None
        return None, *map(gradients.get, execution.slots)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(
            "a sharded model has no forward-mode derivative: take it inside the model's forward"
        )


def run_recorded(call: RecordedCall, program: Program, returned: Any) -> Any:
    """Runs the program of a call whose Python has finished, and returns what the model did."""
    recorder, runner = call.recorder, call.runner
    seed = recorder.draws.seed() if recorder.draws.by_slot else None
    values = list_values(call, program)
    execution = Execution(
        runner,
        call.state,
        program,
        values,
        call.outputs,
        call.tape.types,
        call.deferred,
        seed,
        call,
    )
    with outside():
        keep_copies(2)
    with torch.set_grad_enabled(any(x.requires_grad for x in call.outputs)):
        results = execution.run()
        call.has_run, recorder.assigned = True, {}
        ids = list(map(id, call.tensors))
        deliver(recorder, call.tensors, results)
        placed = execution.place(results)
    execution.seen = list(map(weakref.ref, placed))
    changed = {key: x for key, x in zip(ids, placed, strict=True) if id(x) != key}
    return replace_tensors(returned, lambda _, x: changed.get(id(x), x)) if changed else returned

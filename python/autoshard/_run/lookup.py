"""Finds the program for a call whose Python has finished, and compiles it if it is new."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from .._record.tape import Type, Unrecordable, digest
from .outputs import find_outputs, find_unreached
from .program import Program
from .programs import Family, spell_numbers
from .requests import identify_call, make_request

if TYPE_CHECKING:
    from .recorded import RecordedCall


def plan_call(call: "RecordedCall", box: list[Any]) -> Program | None:
    """`box` has what the model returned. Returns None if the call has gone on eagerly."""
    if call.recorder.stopped:
        return None
    try:
        end_forward(call, box)
        return _find_program(call)
    except Unrecordable as error:
        reason = str(error)
    call.forget_backward()
    call.give_up(reason)
    return None


def end_forward(call: "RecordedCall", box: list[Any]) -> None:
    """Finds the outputs, and makes them part of the tape's key."""
    recorder = call.recorder
    call.outputs, call.tensors = find_outputs(recorder, box)
    firsts = [(_find_first_slot(call, x), x) for x, _ in recorder.assigned.values()]
    call.assignments = {slot: recorder.slots[id(x)] for slot, x in firsts if slot is not None}
    call.tape.key.append(digest((call.outputs, call.assignments)))
    call.forward_end = call.tape.mark()
    call.check_aliases()
    if any(x.requires_grad and x.is_leaf for x in call.tensors):
        raise Unrecordable("keeps a tensor of its own that is to be given a gradient")
    if call.runner.is_local and not call.state.places.keys().isdisjoint(
        [*call.tape.writes, *call.assignments]
    ):
        raise Unrecordable("writes into its parameters")


def join_family(call: "RecordedCall", family: Family) -> None:
    call.family, tape = family, call.tape
    if family.unreached is None:
        computed = {s: x for s, x in call.list_targets().items() if not tape.inputs[s].is_leaf}
        family.unreached = find_unreached(call.tensors, computed)
    met = (
        [x for slot, x in call.list_targets().items() if slot in call.recorder.met]
        if any(x.requires_grad for x in call.recorder.met.values())
        else []
    )
    # One of them may come from another, and recording the backward pass must stop at both.
    if any(x.retains_grad or (len(met) > 1 and not x.is_leaf) for x in met):
        raise Unrecordable("uses tensors that are in the autograd graph of an earlier call")


def _find_first_slot(call: "RecordedCall", x: torch.Tensor) -> int | None:
    for slot, at in call.entered.items():
        if call.recorder.held[at] is x:
            return slot
    found = [
        s for s, real in call.tape.inputs.items() if real is x or call.recorder.lazies.get(s) is x
    ]
    return found[0] if found else None


def _find_program(call: "RecordedCall") -> Program:
    family = call.runner.programs.find_family(identify_call(call))
    join_family(call, family)
    if family.eager_reason:
        raise Unrecordable(family.eager_reason)
    numbers = spell_numbers(call.tape)
    if family.latest and family.latest[0] == numbers:
        call.agree_on_tape()
        return family.latest[1]
    family.varying |= call.runner.kinship.find_changing_floats(call)
    if not family.programs and (program := call.runner.kinship.find_by_forward(call)):
        family.latest = numbers, program
        call.agree_on_tape()
        return program
    try:
        # A hook must run once, and with its real gradient.
        if not call.recorder.has_hooks:
            call.record_backward_tentatively(family.tangents or guess_tangents(call))
        call.agree_on_tape()
        return find_program_for_tape(call)
    except Unrecordable as reason:
        family.eager_reason = str(reason)
        raise


def find_program_for_tape(call: "RecordedCall", is_typical: bool = True) -> Program:
    family, tape, kinship = call.family, call.tape, call.runner.kinship
    if call.tangents:
        family.varying |= kinship.find_changing_floats(call)
    lifted = family.lift_numbers(tape)
    program = call.runner.programs.find(
        family,
        tape,
        lifted,
        lambda: kinship.find_or_compile(call, lifted, lambda: make_request(call, lifted)),
    )
    if is_typical:
        note_program(call, program, lifted)
    return program


def note_program(call: "RecordedCall", program: Program, lifted: Mapping[int, Type]) -> None:
    end = call.forward_end[1]
    is_complete = bool(call.tangents) or not any(x.requires_grad for x in call.outputs)
    if (
        is_complete
        and not lifted
        and max(program.slots, default=0) < end
        and not call.reads_in_backward
    ):
        call.family.latest = (
            repr([x for slot, x in call.tape.numbers.items() if slot < end]),
            program,
        )
        call.runner.kinship.note_typical(call, program)
    for output, placement in zip(call.outputs, program.output_placements, strict=False):
        if output.path is not None and not call.runner.is_local:
            call.runner.placements.settle(output.path, output.ndim, placement)


def guess_tangents(call: "RecordedCall") -> list[int]:
    """Prefers losses to other outputs, and those to tensors in an object such as a cache."""
    rows = [(i, x) for i, x in enumerate(call.outputs) if x.requires_grad]
    returned = [(i, x) for i, x in rows if x.path is not None]
    scalars = {i for i, x in rows if x.ndim == 0}
    losses = [i for i, _ in returned if i in scalars]
    # With random ops, the forward pass cannot run again for a gradient that was missed.
    if losses and (losses[0] == returned[0][0] or not call.recorder.draws.by_slot):
        return sorted(scalars)
    likely = [i for i, x in returned if x.is_direct] or [i for i, _ in returned or rows]
    return sorted({*scalars, *likely})

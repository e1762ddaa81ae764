"""Computes the values that a model reads while its call is recorded."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch.distributed.tensor import DTensor

from .._compile.planning import Request
from .._grid import Event
from .._record.graph import Result, build_graph
from .._record.replay import run_ops
from .._record.tape import Op, Unrecordable, digest
from .._shards import broadcast_from_first
from .program import RandomStream
from .programs import spell_numbers
from .requests import identify_call, list_arguments, list_values, pin_arguments

if TYPE_CHECKING:
    from .recorded import RecordedCall

# Each read of a value that depends on parameters runs the call again up to there.
_MOST_COSTLY_READS = 16


def evaluate(call: "RecordedCall", slots: Sequence[int]) -> list[torch.Tensor]:
    tape, draws = call.tape, call.recorder.draws.by_slot
    ops, starts = tape.find_needs(slots)
    if not starts <= tape.inputs.keys():
        raise Unrecordable("reads the value of a gradient")
    call.check_aliases()
    drawn = [op for op in ops if op[0].is_random]
    if any(draws[op[2]].region is not None or len(op[0].types) > 2 for op in drawn):
        raise Unrecordable("reads a value that depends on a checkpoint's or attention's draws")
    is_costly = bool(drawn) or not starts.isdisjoint(call.state.places)
    if is_costly or any(_is_spread(call, slot) for slot in starts):
        call.agree(Event.READ, digest((tape.digest(), slots, spell_numbers(tape))))
    if is_costly:
        return _evaluate_by_program(call, slots, ops, drawn)
    values = {
        s: call.find_whole(s).clone() if s in tape.writes else call.find_whole(s) for s in starts
    }
    run_ops(tape, ops, values, slots)
    results = [values[slot] for slot in slots]
    call.reads.append(
        (ops, list(slots), [x.clone() for x in results] if call.runner.records_once else [])
    )
    return results


def _evaluate_by_program(
    call: "RecordedCall", slots: Sequence[int], ops: list[Op], drawn: list[Op]
) -> list[torch.Tensor]:
    """What it draws becomes an input of the tape, so that the whole call uses the same."""
    call.costly_reads += 1
    if call.costly_reads > _MOST_COSTLY_READS and call.runner.may_fall_back:
        raise Unrecordable(f"reads over {_MOST_COSTLY_READS} values that depend on parameters")
    tape, programs = call.tape, call.runner.programs
    draws = [slot for op in drawn for slot in range(op[2], op[2] + len(op[0].types))]
    family = programs.find_family((identify_call(call), *slots))
    lifted = family.lift_numbers(tape)

    def make_request() -> Request:
        results = [*(Result("output", s) for s in slots), *(Result("draw", s) for s in draws)]
        arguments = list_arguments(call, lifted)
        graph = build_graph(
            call.recorder, ops, arguments, results, call.inventory.list_classes(), False
        )
        return pin_arguments(call, graph, dict.fromkeys(range(len(slots)), call.grid.replicated))

    program = programs.find(
        family,
        tape,
        lifted,
        lambda: call.runner.kinship.find_or_compile(call, lifted, make_request, tuple(slots)),
    )
    random = RandomStream(call.recorder.draws.seed() + call.costly_reads, call.grid.device)
    results = program.forward(call.runner.bind(call.state, list_values(call, program)), random)[0]
    for x in results[: len(slots)]:  # Python must see the same bits, however kernels round.
        broadcast_from_first(x, call.grid.device_mesh)
    tape.inputs.update(zip(draws, results[len(slots) :], strict=True))
    return results[: len(slots)]


def _is_spread(call: "RecordedCall", slot: int) -> bool:
    is_part = slot in call.inputs and call.inputs[slot].batch_dim is not None
    return slot not in call.wholes and (is_part or isinstance(call.tape.inputs[slot], DTensor))

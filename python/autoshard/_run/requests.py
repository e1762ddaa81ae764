"""Turns a recorded call into a request to the compiler, and its answer into a program."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.distributed.tensor import DTensor

from .._compile.planning import Compiled, Request
from .._grid import make_partial
from .._record.graph import Argument, Graph, Result, build_graph
from .._record.naming import make_identifier
from .._record.recorder import outside
from .._record.structure import collector_paused
from .._record.tape import Type, Unrecordable
from .program import Program
from .programs import Family

if TYPE_CHECKING:
    from .recorded import RecordedCall

T = TypeVar("T")


def identify_state(call: "RecordedCall") -> tuple[Any, ...]:
    """How the tensors that a call meets are placed, but for its arguments. Parameters are last."""
    state = call.state
    others = [x for slot, x in call.tape.inputs.items() if slot not in state.places]
    met = [call.grid.placement_of(x, "a tensor") for x in others if isinstance(x, DTensor)]
    return state.layout, call.deferred, *met, state.placements


def identify_call(call: "RecordedCall") -> tuple[Any, ...]:
    return call.tape.digest(), call.arguments.digest, *identify_state(call)


def list_extras(call: "RecordedCall") -> list[Result]:
    """The results after the outputs: memory that several of them share, and kept draws."""
    bases = {x.base for x in call.outputs if x.base is not None} - call.tape.inputs.keys()
    extras = [Result("output", slot) for slot in sorted(bases)]
    if call.recorder.has_functions or call.recorder.has_hooks:
        drawn = [op for op in call.tape.ops if op[0].is_random and op[2] not in call.tape.inputs]
        if all(len(op[0].types) <= 2 for op in drawn):
            extras += [Result("draw", op[2] + i) for op in drawn for i in range(len(op[0].types))]
    return extras


def make_request(call: "RecordedCall", lifted: Mapping[int, Type]) -> Request:
    runner, arguments = call.runner, list_arguments(call, lifted)
    named = {argument.slot: argument for argument in reversed(arguments)}
    tangents = {i: Argument(f"tangent{i}", "tangent", slot) for i, slot in call.tangents.items()}
    extras = list_extras(call)
    results = [
        Result("output", x.slot, tangents.get(i)) for i, x in enumerate(call.outputs)
    ] + extras
    pins = {
        i: call.grid.replicated
        for i, r in enumerate(extras, len(call.outputs))
        if r.role == "output"
    }
    for index, x in enumerate(call.outputs):
        if x.is_plain or x.path is None or runner.is_local:
            pins[index] = call.grid.replicated
        elif placement := runner.placements.find(x.path, x.ndim):
            pins[index] = placement
    for slot, gradient in call.gradients.items():
        if slot in call.deferred:
            pins[len(results)] = make_partial(runner.placement_of(call.state, slot))
        results.append(Result("gradient", gradient, named[slot]))
    results += [Result("update", new, named[slot]) for slot, new in call.assignments.items()]
    graph = build_graph(
        call.recorder,
        call.tape.ops,
        [*arguments, *tangents.values()],
        results,
        call.inventory.list_classes(),
    )
    return pin_arguments(call, graph, pins)


def list_arguments(call: "RecordedCall", lifted: Mapping[int, Type]) -> list[Argument]:
    tape, slots = call.tape, {id(x): slot for slot, x in enumerate(call.state.parameters)}
    state = [
        Argument(name, "parameter", slots[id(x)]) for name, x in call.inventory.parameters.items()
    ]
    state += [
        Argument(name, _find_role(call, slot, "buffer"), slot)
        for name, slot in call.buffer_slots.items()
    ]
    inputs = [Argument(x.name, "input", slot) for slot, x in call.inputs.items()]
    taken, named = {a.name for a in state + inputs}, {a.slot for a in state + inputs}
    for slot in [*(s for s in tape.inputs if s not in named), *lifted]:
        name = make_identifier(f"lifted_tensor_{slot}", taken)
        state.append(Argument(name, _find_role(call, slot, "constant"), slot))
    # The archive knows tied names only among parameters and buffers.
    once = {a.slot: a for a in reversed(state) if a.role == "input"}
    return [a for a in state if a.role != "input"] + inputs + list(once.values())


def _find_role(call: "RecordedCall", slot: int, usual: str) -> str:
    return "input" if slot in call.tape.inputs and call.tape.inputs[slot].requires_grad else usual


def pin_arguments(call: "RecordedCall", graph: Graph, output_pins: Mapping[int, str]) -> Request:
    pins = {f"out{index}": placement for index, placement in output_pins.items()}
    for name, role, slot in graph.arguments:
        if role == "parameter":
            pins[name] = call.runner.placement_of(call.state, slot)
        elif slot in call.inputs:
            pins.update({name: placement} if (placement := call.inputs[slot].placement) else {})
        elif role != "tangent":
            real = call.tape.inputs.get(slot)
            pins[name] = (
                call.grid.replicated if real is None else call.grid.placement_of(real, name)
            )
    return Request(graph, call.grid.axes, pins)


def on_first_rank(call: "RecordedCall", compile: Callable[[], T]) -> T:
    try:
        with outside(), collector_paused():
            return call.grid.from_first_rank(compile)
    except Unrecordable:
        call.others_gave_up = True
        raise


def load_program(call: "RecordedCall", compiled: Compiled) -> Program:
    parts = [slot for slot, x in call.inputs.items() if x.batch_dim is not None]
    with collector_paused():
        return Program(compiled, call.grid, parts, call.runner.is_local)


def list_values(call: "RecordedCall", program: Program) -> dict[int, torch.Tensor]:
    """Returns the program's arguments by slot."""
    tape = call.tape
    values = {slot: tape.inputs[slot] for slot in program.slots if slot in tape.inputs}
    values.update((slot, values[slot].detach()) for slot in call.family.unreached or ())
    if len(values) < len(program.slots):
        for slot, kind in Family(varying=set(program.slots)).lift_numbers(tape).items():
            values[slot] = torch.full((), tape.numbers[slot], dtype=kind.dtype, device=kind.device)
    return values

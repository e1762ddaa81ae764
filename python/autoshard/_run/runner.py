"""Stands in for a model's `forward`: finds or compiles the program for each call, and runs it."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, Replicate

from .._compile.planning import Compiled, Request, Settings, compile_call
from .._grid import Grid, from_first_rank
from .._record.branches import Path, WrongPath
from .._record.calls import Call, CallReader, ModelState, Namer, digest
from .._record.capture import capture, take_same_path
from .._record.exported import ExportedModule
from .._record.joint import name_inputs
from .._shards import has_owner
from . import accumulation
from .autograd_node import RandomStream, Step, StepFunction
from .program import Program

_MANY_PROGRAMS = 16


@dataclasses.dataclass
class _Numbers:
    """What is known of the numeric arguments of calls that are otherwise alike."""

    first: dict[int, str]
    varying: set[int] = dataclasses.field(default_factory=set)  # Programs take these as tensors.
    fixed: set[int] = dataclasses.field(default_factory=set)  # These need a program per value.


def _find_namer(model: nn.Module) -> Namer:
    if isinstance(model, ExportedModule):
        return model.name_inputs
    return functools.partial(name_inputs, model.forward)


class Runner:
    def __init__(
        self, model: nn.Module, grid: Grid, settings: Settings, batch_axis: str | None
    ) -> None:
        # Unbound, so that a copy of the model runs with its own tensors.
        bound = getattr(model.forward, "__self__", None) is model
        self._function: Callable[..., Any] = model.forward.__func__ if bound else model.forward  # type: ignore[attr-defined]
        self._bound = bound
        self._grid = grid
        self._settings = settings
        self._reader = CallReader(_find_namer(model), grid, batch_axis)
        self._states: dict[Hashable, tuple[int, int]] = {}  # A serial number and a digest.
        self._numbers: dict[Hashable, _Numbers] = {}
        self._programs: dict[Hashable, dict[Path, Program]] = {}  # The latest path comes last.
        self._compile_count = 0
        self._syncing = True

    def plan(
        self,
        model: nn.Module,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        whole: Collection[str],
        place_parameters: Callable[[Mapping[str, str]], None],
    ) -> Program:
        """Compiles the first program, which places the parameters."""
        call = self._reader.read(args, kwargs, digest(ModelState(model).layout), example=True)
        stored = dict.fromkeys(whole, self._grid.replicated)
        program = self._compile(model, Request(call, stored, (), first=True), None, ())
        start = time.perf_counter()
        place_parameters(program.report["placements"])
        program.report["setup_seconds"]["initialize"] = time.perf_counter() - start
        serial, _ = self._identify(ModelState(model))
        self._numbers[serial, call.key(call.numbers())] = _Numbers(call.numbers())
        self._programs[serial, call.key(()), False] = {program.outputs.path: program}
        return program

    def run(self, model: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        state = ModelState(model)
        serial, state_digest = self._identify(state)
        parameters = {k: v for k, v in state.tensors.items() if isinstance(v, nn.Parameter)}
        syncing = self._syncing
        defer = torch.is_grad_enabled() and (
            not syncing or any(map(accumulation.is_pending, parameters.values()))
        )
        call = self._reader.read(
            args, kwargs, digest((state_digest, syncing, defer)), example=False
        )
        call = self._vary_numbers(model, state, serial, call)
        deferred = self._list_deferrable(parameters) if defer else {}
        programs = self._programs.setdefault((serial, call.key(()), bool(deferred)), {})

        def build(tangents: Collection[int] | None, path: Path) -> Program:
            stored = {name: self._placement_of(x, name) for name, x in parameters.items()}
            request = Request(call, stored, deferred, first=False)
            return self._compile(model, request, tangents, path)

        def add_tangents(path: Path, wanted: Collection[int]) -> Program:
            known = programs[path].outputs.with_tangent
            if not set(wanted) <= set(known):
                if ModelState(model).key != state.key:
                    raise RuntimeError("the model changed between its forward and backward passes")
                programs[path] = build({*wanted, *known}, path)
            return programs[path]

        def before_backward() -> None:
            unique = {id(x): x for x in parameters.values()}.values()
            if not deferred:
                accumulation.reduce_pending(unique, self._grid)
                return
            accumulation.make_pending(deferred.values(), self._grid)
            if syncing:
                engine = torch.autograd.Variable._execution_engine
                engine.queue_callback(lambda: accumulation.reduce_pending(unique, self._grid))

        settled: Path = ()
        while True:
            fits = [path for path in programs if path[: len(settled)] == settled]
            program = programs.pop(fits[-1]) if fits else build(None, settled)
            programs[program.outputs.path] = program
            random = RandomStream(call.seed, self._grid.device)
            extend = functools.partial(add_tangents, program.outputs.path)
            step = Step(program, len(settled), self._grid, random, extend, before_backward)
            try:
                results = StepFunction.apply(step, *program.find_arguments(state.tensors, call))
                break
            except WrongPath as wrong:
                settled = wrong.path
        output, assigned = program.outputs.structure.fill(results)
        for name, tensor in assigned.items():
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, tensor)
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Calls made in here leave their gradients unreduced, until the next one made outside."""
        before, self._syncing = self._syncing, False
        try:
            yield
        finally:
            self._syncing = before

    def _forward_of(self, model: nn.Module) -> Callable[..., Any]:
        return self._function.__get__(model) if self._bound else self._function

    def _identify(self, state: ModelState) -> tuple[int, int]:
        """Attributes may differ between ranks, as long as they change at the same calls."""
        known = self._states.get(state.key)
        if known is None:
            serial = len(self._states)
            known = self._states[state.key] = serial, digest((serial, state.layout))
        return known

    def _placement_of(self, tensor: torch.Tensor, name: str) -> str:
        if isinstance(tensor, DTensor):
            return self._grid.placement_of(tensor, name)
        return self._grid.replicated

    def _list_deferrable(self, parameters: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: x
            for name, x in parameters.items()
            if isinstance(x, DTensor) and Replicate() in x.placements and not has_owner(x)
        }

    def _vary_numbers(self, model: nn.Module, state: ModelState, serial: int, call: Call) -> Call:
        """Turns a number into a tensor once it has changed, if the model treats both alike."""
        numbers = call.numbers()
        if not numbers:
            return call
        known = self._numbers.setdefault((serial, call.key(numbers)), _Numbers(numbers))
        tensors = [*state.tensors.values(), *(call.leaves[i] for i in call.inputs)]
        real = torch.float64 if any(x.dtype == torch.float64 for x in tensors) else torch.float32

        def can_vary(index: int) -> bool:
            forward = self._forward_of(model)
            exact = capture(model, forward, call)
            try:
                varied = call.with_tensors_for({*known.varying, index}, real)
                return take_same_path(exact, capture(model, forward, varied))
            except Exception:  # The model needs the value, for a branch or a size.
                return False

        for index, text in numbers.items():
            if text != known.first[index] and index not in known.varying | known.fixed:
                varies = from_first_rank(functools.partial(can_vary, index))
                (known.varying if varies else known.fixed).add(index)
        return call.with_tensors_for(known.varying, real)

    def _compile(
        self, model: nn.Module, request: Request, tangents: Collection[int] | None, path: Path
    ) -> Program:
        forward = self._forward_of(model)

        def trace_and_compile() -> Compiled:
            start = time.perf_counter()
            traced = capture(model, forward, request.call, tangents, path)
            seconds = time.perf_counter() - start
            compiled = compile_call(model, traced, request, self._settings, self._grid)
            compiled.report["setup_seconds"] = {
                "trace": seconds,
                **compiled.report["setup_seconds"],
            }
            return compiled

        compiled = from_first_rank(trace_and_compile)
        outputs = compiled.outputs or capture(model, forward, request.call, tangents, path).outputs
        self._compile_count += 1
        if self._compile_count == _MANY_PROGRAMS:
            warnings.warn(
                f"the model has been compiled {_MANY_PROGRAMS} times: each new shape, each new "
                "value of a module's attribute, and each way through its branches needs a program",
                stacklevel=1,
            )
        return Program(compiled, outputs, request.call, self._grid)

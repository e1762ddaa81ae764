"""Stands behind a sharded model and its modules, and sends each call the way that it must go."""

import collections
import contextlib
import copy
import inspect
import itertools
import types
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.distributed.tensor import DTensor, Replicate

from .. import _torch
from .._compile.planning import Settings
from .._grid import Grid
from .._record.exported import ExportedModule
from .._record.gates import call_in_scope, install_gate
from .._record.inventory import Inventory
from .._record.naming import Namer
from .._record.recorder import Line, Recorder, find_line
from .._record.structure import collector_paused
from .._record.tape import digest
from .._runtime.placement import format_placement
from .._shards import broadcast_from_first, has_owner
from . import accumulation, once
from .arguments import ArgumentReader, Arguments
from .autograd_node import run_recorded
from .eager import calling, run_eagerly
from .lookup import plan_call
from .outputs import OutputPlacements
from .programs import Programs
from .recorded import RecordedCall
from .replicas import Alignment, MetTensors
from .state import State, identify
from .streaming import Stream
from .varying import Kinship

GATE = "_autoshard"  # The attribute of each module.


class Options(NamedTuple):
    """The arguments of `parallelize` that say how a call runs."""

    batch_axis: str | None
    batch_dims: Mapping[str, int | None]
    outputs: str
    fallback: bool
    record: str


class _Active(NamedTuple):
    """The call whose Python is running."""

    runner: "Runner"
    recorder: Recorder | None


_active: list[_Active] = []
_model_counts: dict[Grid, Iterator[int]] = {}


class Runner:
    def __init__(self, model: nn.Module, grid: Grid, settings: Settings, options: Options) -> None:
        self.model, self.grid, self.options = model, grid, options
        self.later_settings = settings
        self.is_local, self.may_fall_back = options.outputs == "local", options.fallback
        self.records_once = options.record == "once"
        # The ranks that make one call together.
        self.replicas = grid.without(str(options.batch_axis)) if self.is_local else grid
        self.needs_programs = True
        self.compiles = False  # With Inductor.
        self.reader = ArgumentReader(
            self.replicas, None if self.is_local else options.batch_axis, options.batch_dims
        )
        self.programs, self.placements = Programs(), OutputPlacements(grid)
        self.kinship = Kinship()
        self.met = MetTensors(self.replicas)
        self.alignment = Alignment(grid, self.batch_index if self.is_local else None)
        self.syncing = True
        self.eager_reason = ""  # If it is set, no call is recorded.
        self.original_forward: Any = vars(model).get("forward")
        self._number = next(_model_counts.setdefault(grid, itertools.count()))
        self._state: State | None = None
        self._repeats: dict[Hashable, once.Repeat] = {}
        self._announced: set[str] = set()
        self._namer: Namer | None = None

    def __reduce__(self) -> Any:
        raise TypeError(
            "a sharded model cannot be pickled, since each rank holds a part of it: save "
            "autoshard.full_state_dict(model), or use torch.distributed.checkpoint"
        )

    def copy_for(self, model: nn.Module, memo: dict[int, Any]) -> "Runner":
        """Returns the runner of a deep copy of the model, or of one of its modules."""
        runner = Runner(model, self.grid, self.later_settings, self.options)
        runner.needs_programs, runner.eager_reason = self.needs_programs, self.eager_reason
        runner.compiles, runner.kinship = self.compiles, self.kinship
        runner.programs, runner.placements, runner.original_forward = (
            self.programs,
            self.placements,
            None,
        )
        if memo.get(id(self.model)) is model:
            runner.original_forward = copy.deepcopy(self.original_forward, memo)
        return runner

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The model's own."""
        if self.original_forward is not None:
            return self.original_forward(*args, **kwargs)
        return type(self.model).forward(self.model, *args, **kwargs)

    @property
    def namer(self) -> Namer:
        if self._namer is None:
            bound = types.MethodType(type(self.model).forward, self.model)
            signature = self.model.signature if isinstance(self.model, ExportedModule) else None
            self._namer = Namer(signature or inspect.signature(self.original_forward or bound))
        return self._namer

    def find_state(self) -> State:
        state = self._state
        is_current = state is not None and state.inventory.is_current()
        inventory = state.inventory if state and is_current else Inventory(self.model)
        if state is not None and identify(inventory) == state.identity:
            state.inventory = inventory
            return state
        self._state = State(inventory, self.grid, self._number)
        for module in inventory.modules.values():
            if GATE not in vars(module):
                Gate(module, self)
        if state is not None:  # Each rank has initialised an added one by itself.
            known = set(map(id, state.parameters))
            for x in self._state.parameters:
                if id(x) not in known and not isinstance(x, DTensor) and not x.is_meta:
                    broadcast_from_first(x.data, self.grid.device_mesh)
        return self._state

    def forget_state(self) -> None:
        self._state = None

    def remove_gates(self) -> None:
        for module in self.model.modules():
            if getattr(vars(module).get(GATE), "runner", None) is self:
                del vars(module)[GATE]
                install_gate(module, None)

    @contextlib.contextmanager
    def active(self, recorder: Recorder | None) -> Iterator[None]:
        _active.append(_Active(self, recorder))
        try:
            yield
        finally:
            _active.pop()

    def holds(self, module: nn.Module) -> str | None:
        """Returns the module's path, if stand-ins are in the places of its parameters."""
        state = self._state
        return state.inventory.paths.get(id(module)) if state and state.is_standing_in else None

    def call_model(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """`function` is the model's own forward, or its `_call_impl` if that was replaced."""
        if _active:
            return self.call_part("is called inside another call", function, args, kwargs)
        _refuse_transforms()
        state = self.find_state()
        if not self.needs_programs and not self.compiles:
            with self.active(None):
                return run_eagerly(state, function, args, kwargs)
        named = self.namer.bind(args, kwargs)
        return self._call_recorded(state, function, named, len(args), list(kwargs))

    def call_part(
        self,
        reason: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Runs a module or a method by itself."""
        recorder = _active[-1].recorder if _active else None
        if recorder is not None and not recorder.stopped:
            recorder.host.give_up("calls a module of another sharded model")
        _refuse_transforms()
        if _torch.current_graph_task() < 0:
            self.announce(reason)
        with _torch.without_modes() if recorder else contextlib.nullcontext(), self.active(None):
            return run_eagerly(self.find_state(), function, args, kwargs)

    def announce(self, reason: str, line: Line | None = None) -> None:
        """Says that a call runs eagerly, once for each reason, with the user's line."""
        line = line or find_line()
        message = (
            f"{line.file}:{line.number}: the model {reason}, so autoshard cannot plan the call"
        )
        if not self.may_fall_back:
            raise RuntimeError(f"{message}; with fallback=True it would run eagerly")
        if reason not in self._announced:
            self._announced.add(reason)
            message += ", and runs it eagerly, gathering the parameters a block at a time"
            warnings.warn_explicit(message, UserWarning, line.file, line.number)

    def read_arguments(
        self, state: State, named: Mapping[str, Any], is_example: bool
    ) -> tuple[Arguments, frozenset[int], int]:
        """Also returns the parameters whose gradients stay partial sums, and the model's digest."""
        deferred: frozenset[int] = frozenset()
        if (
            torch.is_grad_enabled()
            and not self.is_local
            and self.later_settings.pipeline is None
            and (not self.syncing or any(map(accumulation.is_pending, state.parameters)))
        ):
            deferred = frozenset(slot for slot, x in enumerate(state.parameters) if _can_defer(x))
        modes = bytes([module.training for module in state.inventory.modules.values()])
        model_digest = digest((state.layout, state.placements, self.syncing, bool(deferred), modes))
        names = state.inventory.parameters, state.inventory.buffers
        return (
            self.reader.read(named, collections.ChainMap(*names), model_digest, is_example),
            deferred,
            model_digest,
        )

    def _call_recorded(
        self,
        state: State,
        function: Any,
        named: dict[str, Any],
        positional: int,
        keywords: list[str],
    ) -> Any:
        call = None
        with collector_paused(), calling(state), contextlib.ExitStack() as stack:
            try:
                arguments, deferred, model_digest = self.read_arguments(state, named, False)
                stack.enter_context(self.reader.generators.sharing(arguments.generators))
                if torch.is_grad_enabled():
                    self.alignment.count_call(state.parameters, state.inventory.buffers.values())
                signature = (
                    once.find_signature(named, arguments, model_digest)
                    if self.records_once
                    else None
                )
                if signature in self._repeats and (
                    box := self._repeats[signature].run(state, arguments)
                ):
                    return self._finish_planned(state, box[0])
                call = RecordedCall(self, state, arguments, deferred)
                box = [call.record(function, named, positional, keywords, self.eager_reason)]
                program = plan_call(call, box)
                if program is None:
                    return call.finish_eagerly(box[0])
                if signature is not None and once.can_repeat(call):
                    self._repeats[signature] = once.Repeat(call, program, box[0])
                return self._finish_planned(state, run_recorded(call, program, box[0]))
            except Exception as error:
                if call is None or not call.recorder.stopped:
                    self.replicas.report(error)
                if call is not None:
                    call.recorder.abandon()
                raise

    def _finish_planned(self, state: State, returned: Any) -> Any:
        if self.is_local:
            state.transfers.finish_forward()
        return returned

    @property
    def batch_index(self) -> int:
        return list(self.grid.axes).index(str(self.options.batch_axis))

    def placement_of(self, state: State, slot: int) -> str:
        """Of a parameter, as a program sees it."""
        block, index = state.places[slot]
        if not self.is_local:
            return format_placement(block.entries[index])
        entries = list(block.placement(index, self.batch_index))
        if len(entries) > 1:
            del entries[self.batch_index]
        return format_placement(entries)

    def make_stream(self, state: State) -> Stream:
        return Stream(state.transfers, state.places, self.batch_index)

    def bind(self, state: State, values: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Returns the values with the parameters in the form that a program takes them in."""
        return {**values, **self.make_stream(state).make_arguments()} if self.is_local else values

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        before, self.syncing = self.syncing, False
        try:
            yield
        finally:
            self.syncing = before


def _refuse_transforms() -> None:
    if _torch.is_under_transform():
        raise NotImplementedError(
            "a sharded model cannot be called under a transform of torch.func, such as grad or "
            "vmap: apply that inside the model's forward, or use torch.autograd.grad"
        )


def _can_defer(x: torch.Tensor) -> bool:
    return isinstance(x, DTensor) and Replicate() in x.placements and not has_owner(x)


class Gate:
    """Takes each call of one module of a sharded model."""

    def __init__(self, module: nn.Module, runner: Runner) -> None:
        self.module, self.runner = module, runner
        self.forward: Any = None  # The function that stands in for the model's, if it is a model.
        vars(module)[GATE] = self
        install_gate(module, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        if _active:
            owner, recorder = _active[-1]
            if (path := owner.holds(module)) is not None:
                if recorder is None or recorder.stopped:
                    return module._call_impl(*args, **kwargs)
                return call_in_scope(recorder, path, module, args, kwargs)
        # The model's own hooks see real tensors, since they run outside its `forward`.
        if (
            self.forward is not None
            and getattr(vars(module).get("forward"), "__func__", None) is self.forward
        ):
            return module._call_impl(*args, **kwargs)
        return self._call_alone(args, kwargs)

    @_torch.without_dynamo
    def _call_alone(self, args: Any, kwargs: Any) -> Any:
        module, runner = self.module, self.runner
        if runner.holds(module) is not None or next(module.parameters(), None) is None:
            return module._call_impl(*args, **kwargs)
        if module is runner.model:
            return runner.call_model(module._call_impl, args, kwargs)
        return runner.call_part(
            f"has its {type(module).__name__} called alone", module._call_impl, args, kwargs
        )

    @_torch.without_dynamo
    def call_forward(self, args: Any, kwargs: Any, is_under_torch_compile: bool) -> Any:
        self.runner.compiles |= is_under_torch_compile
        if self.is_inside():
            return self.runner.forward(*args, **kwargs)
        return self.runner.call_model(self.runner.forward, args, kwargs)

    def is_inside(self) -> bool:
        """Tells whether a running call has the module's parameters in hand."""
        runners = self.runner, *(active.runner for active in _active)
        return any(runner.holds(self.module) is not None for runner in runners)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Gate":
        """The outermost module that is being copied becomes a sharded model of its own."""
        old = self.runner
        if id(old) not in memo:
            copies = (
                memo[id(x)]
                for x in old.model.modules()
                if id(x) in memo and any(m is self.module for m in x.modules())
            )
            memo[id(old)] = old.copy_for(next(copies, memo[id(self.module)]), memo)
        gate = Gate(memo[id(self.module)], memo[id(old)])
        gate.forward = self.forward
        return gate

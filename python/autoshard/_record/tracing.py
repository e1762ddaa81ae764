"""Records a model into the ExportedProgram that autoshard-opt reads.

Whatever device the model is on, its stand-ins are on the CPU, so that an archive loads anywhere.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .. import _torch
from .._torch import FakeTensorMode, pytree
from .archive import NOTES_VERSION
from .export import Call, export_graph
from .gates import call_in_scope, install_gate
from .graph import Argument, Result, build_graph
from .intercepts import recording
from .inventory import Inventory
from .naming import Namer, make_identifier
from .posing import posing_as_cuda
from .recorder import Recorder, find_line
from .replay import run_ops
from .tape import Unrecordable, contiguous_type
from .undoing import undoing_changes

_CPU = torch.device("cpu")


def trace(
    model: nn.Module,
    example_args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    train: bool = True,
    device: str | torch.device | None = None,
) -> ExportedProgram:
    """Returns the graph of `model(*example_args, **kwargs)`, ready for `torch.export.save`.

    With `train`, the model's first output must be a scalar loss. The graph returns that loss, then
    the gradient of each parameter and input that has one. The model is left as it was.
    `device` is "cpu" or "cuda", which needs no GPU. By default it is where the parameters are.
    """
    if not isinstance(example_args, tuple | list):
        raise TypeError(f"example_args must be a tuple, not {type(example_args).__name__}")
    inputs, inventory = (tuple(example_args), dict(kwargs or {})), Inventory(model)
    originals = {**inventory.parameters, **inventory.buffers, **inventory.list_attributes()}
    for_cuda = _is_for_cuda(device, [*originals.values(), *pytree.tree_leaves(inputs)])
    try:
        program = _Tracer(inventory, train, for_cuda, is_symbolic=False).trace(*inputs)
    except _ReadsData:
        program = None
    if program is None:
        program = _Tracer(inventory, train, for_cuda, is_symbolic=True).trace(*inputs)

    first: dict[int, str] = {}
    names = [
        spec.target for spec in program.graph_signature.input_specs if spec.target in originals
    ]
    ties = {name: first.setdefault(id(originals[name]), name) for name in names if name}
    notes = {"version": NOTES_VERSION, "tied": {k: v for k, v in ties.items() if k != v}}
    program.graph_module.meta.setdefault("custom", {})["autoshard"] = notes
    stored = {id(tensor): _store(tensor) for tensor in originals.values()}
    tables: list[dict[str, Any]] = [program.state_dict, program.constants]
    for table in tables:
        table.update({name: stored[id(originals[name])] for name in table if name in originals})
    program.example_inputs = pytree.tree_map_only(
        torch.Tensor, lambda tensor: _store(tensor).detach().clone(), inputs
    )
    return program


def _is_for_cuda(device: str | torch.device | None, values: Sequence[Any]) -> bool:
    if device is None:
        return any(isinstance(x, torch.Tensor) and x.is_cuda for x in values)
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    return kind == "cuda"


def _store(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor as an archive holds it: on the CPU, or on 'meta' if it has no values."""
    if tensor.is_meta or _torch.is_fake(tensor):  # An archive of fake tensors may not load.
        data = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    else:
        data = tensor.detach().cpu().contiguous()
    return nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else data


class _ReadsData(BaseException):
    """Passes through any `except Exception` of the model."""


class _Tracer:
    """The recorder's host. An archive holds one path for any values of its arguments.

    At first the model runs as it does eagerly, and may read only what no argument affects, as
    libraries do to leave out a mask. If it reads more, it runs again as under `torch.export`:
    libraries then skip their checks of values, and what is still read becomes a symbol.
    """

    def __init__(self, inventory: Inventory, train: bool, for_cuda: bool, is_symbolic: bool):
        self.inventory, self.train, self.is_symbolic = inventory, train, is_symbolic
        self.mode = FakeTensorMode(
            allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True
        )
        self.recorder = recorder = Recorder(self, self.mode if is_symbolic else None)
        recorder.notes_sources, recorder.is_for_archive = True, True
        recorder.poses_as_cuda = for_cuda
        self.arguments: list[Argument] = []
        self.stand_ins: dict[int, torch.Tensor] = {}  # By slot.

    def evaluate(self, slots: Sequence[int]) -> list[torch.Tensor]:
        tape = self.recorder.tape
        ops, starts = tape.find_needs(slots)
        constants = tape.inputs.keys() - self.stand_ins.keys() - {a.slot for a in self.arguments}
        values = {slot: tape.inputs[slot].clone() for slot in starts & constants}
        is_unknown = any(x.is_meta for x in values.values()) or any(op[0].is_random for op in ops)
        if self.is_symbolic or is_unknown or not starts <= constants:
            raise Unrecordable("reads the values of a tensor")
        run_ops(tape, ops, values, slots)
        return [values[slot] for slot in slots]

    def give_up(self, reason: str) -> NoReturn:
        if not self.is_symbolic:
            raise _ReadsData
        line = find_line()
        raise ValueError(
            f"{line.file}:{line.number}: the model {reason}, "
            "which an archive cannot hold; parallelize can run it"
        )

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
        try:
            with undoing_changes(self.inventory.modules.values()):
                return self._trace(args, kwargs)
        finally:
            self.recorder.abandon()

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
        inventory, recorder = self.inventory, self.recorder
        model, made = inventory.modules[""], dict[int, torch.Tensor]()
        for name, x in inventory.parameters.items():
            made[id(x)] = made[id(x)] if id(x) in made else self._stand_in(x)
            vars(made[id(x)]).update({} if _torch.is_fake(x) else vars(x), _is_param=True)
            self.arguments.append(Argument(name, "parameter", recorder.slot_of(made[id(x)])))
        state = inventory.stand_in_for_state(recorder, _CPU, True)
        self.arguments += [Argument(name, "buffer", slot) for name, slot in state.items()]
        leaves, in_tree = pytree.tree_flatten((args, kwargs))
        given = [self._stand_in(x) if isinstance(x, torch.Tensor) else x for x in leaves]
        names = _name_leaves(model, args, kwargs, {a.name for a in self.arguments})
        inputs = {
            name: Argument(name, "input", recorder.slot_of(x)) if isinstance(x, torch.Tensor) else x
            for name, x in zip(names, given, strict=True)
        }
        args, kwargs = pytree.tree_unflatten(given, in_tree)
        with self._running(made):
            output = model(*args, **kwargs)
            assigned = self._list_assigned(state)
            outputs, out_tree = pytree.tree_flatten(_find_loss(output) if self.train else output)
            gradients = self._differentiate(outputs[0]) if self.train else {}
        role = "loss" if self.train else "output"
        returned = [
            Result(role, recorder.slot_of(x)) if isinstance(x, torch.Tensor) else _check_constant(x)
            for x in outputs
        ]

        known = {a.slot for a in self.arguments} | self.stand_ins.keys()
        constants = [slot for slot in recorder.tape.inputs if slot not in known]
        self.arguments += [
            Argument(f"lifted_tensor_{slot}", "constant", slot) for slot in constants
        ]
        self.arguments += [x for x in inputs.values() if isinstance(x, Argument)]
        named = {argument.slot: argument for argument in reversed(self.arguments)}
        results = [Result("update", new, named[slot]) for slot, new in assigned.items()]
        results += [x for x in returned if isinstance(x, Result)]
        results += [Result("gradient", x, named[slot]) for slot, x in gradients.items()]
        try:
            graph = build_graph(
                recorder, recorder.tape.ops, self.arguments, results, inventory.list_classes()
            )
        except Unrecordable as reason:
            self.give_up(str(reason))
        call = Call(inputs, in_tree, returned, out_tree)
        return export_graph(
            graph, recorder.tape.inputs, call, inventory.list_persistent(), self.mode
        )

    def _differentiate(self, loss: torch.Tensor) -> dict[int, int]:
        """Returns the slots of the gradients, by those of their arguments."""
        recorder = self.recorder
        recorder.origin = recorder.origin._replace(backward=True)
        seed = torch.ones([], dtype=loss.dtype, device="cpu")
        targets = {slot: x for slot, x in self.stand_ins.items() if x.requires_grad}
        gradients = recorder.differentiate([loss], list(targets.values()), [seed])
        pairs = zip(targets, gradients, strict=True)
        return {slot: recorder.slot_of(x) for slot, x in pairs if x is not None}

    def _stand_in(self, real: torch.Tensor) -> torch.Tensor:
        slot = self.recorder.add_input(real, contiguous_type(real.shape, real.dtype, _CPU))
        self.stand_ins[slot] = self.recorder.make(slot).requires_grad_(real.requires_grad)
        return self.stand_ins[slot]

    def _list_assigned(self, state: Mapping[str, int]) -> dict[int, int]:
        """Returns the new slot of each tensor that the model has assigned to."""
        after = Inventory(self.inventory.modules[""])
        held = {**after.buffers, **after.list_attributes()}
        pairs = [
            *self.stand_ins.items(),
            *((slot, held[name]) for name, slot in state.items() if name in held),
        ]
        changed = {slot: self.recorder.slot_of(x) for slot, x in pairs}
        types = self.recorder.tape.types
        return {a: b for a, b in changed.items() if a != b and types[a].shape == types[b].shape}

    @contextlib.contextmanager
    def _running(self, parameters: Mapping[int, torch.Tensor]) -> Iterator[None]:
        for path, module in reversed(self.inventory.modules.items()):
            install_gate(module, functools.partial(_call, self.recorder, path, module))
        with (
            _torch.claiming_to_export() if self.is_symbolic else contextlib.nullcontext(),
            posing_as_cuda() if self.recorder.poses_as_cuda else contextlib.nullcontext(),
            torch.enable_grad(),
            self.inventory.standing_in(parameters),
            recording(self.recorder),
        ):
            yield


def _call(recorder: Recorder, path: str, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return call_in_scope(recorder, path, module, args, kwargs)


def _name_leaves(model: nn.Module, args: Any, kwargs: Any, taken: set[str]) -> list[str]:
    """Names the flattened inputs after the parameters of `forward`, as torch.export does."""
    named = {**Namer(inspect.signature(model.forward)).bind(args, {}), **kwargs}
    names: list[str] = []
    for name, value in named.items():
        for path, _ in pytree.tree_flatten_with_path(value)[0]:
            names.append(make_identifier(name + pytree.keystr(path), {*taken, *names}))
    return names


def _check_constant(value: Any) -> Any:
    if value is not None and not isinstance(value, bool | int | float | str):
        raise ValueError(
            f"the model returns a {type(value).__name__}, which an archive cannot hold: return "
            "tensors, numbers and containers of them, as a Transformers model does with "
            "use_cache=False"
        )
    return value


def _find_loss(output: Any) -> torch.Tensor:
    loss = next(iter(pytree.tree_leaves(output)), None)
    hint = "return the loss first, or pass train=False"
    if not isinstance(loss, torch.Tensor):
        raise ValueError(f"the model's first output is {type(loss).__name__}, not a loss: {hint}")
    if loss.dim() != 0:
        raise ValueError(f"the model's first output has shape {list(loss.shape)}, not []: {hint}")
    if not loss.requires_grad:
        raise ValueError("the loss depends on nothing that requires a gradient")
    return loss

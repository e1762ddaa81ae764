"""Records a model into the ExportedProgram that autoshard-opt reads.

Whatever device the model is on, its stand-ins claim to be on the CPU, where attention stays fused.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .archive import NOTES_VERSION
from .export import export_graph
from .gates import call_in_scope, install_gate
from .graph import Argument, Result, build_graph
from .intercepts import recording
from .inventory import Inventory
from .naming import Namer, make_identifier
from .recorder import Recorder, find_line
from .tape import Unrecordable, contiguous_type

_CPU = torch.device("cpu")


def trace(
    model: nn.Module,
    example_args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    train: bool = True,
) -> ExportedProgram:
    """Returns the graph of `model(*example_args, **kwargs)`, ready for `torch.export.save`.

    With `train`, the model's first output must be a scalar loss. The graph returns that loss, then
    the gradient of each parameter and input that has one. The model is left as it was.
    """
    if not isinstance(example_args, tuple | list):
        raise TypeError(f"example_args must be a tuple, not {type(example_args).__name__}")
    inputs, inventory = (tuple(example_args), dict(kwargs or {})), Inventory(model)
    originals = {**inventory.parameters, **inventory.buffers, **inventory.list_attributes()}
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    with inventory.undoing_changes():
        program = (
            _Tracer(inventory, mode).trace(*inputs) if train else _export(inventory, mode, *inputs)
        )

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


def _store(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor as an archive holds it: on the CPU, or on 'meta' if it has no values."""
    if tensor.is_meta or is_fake(tensor):  # An archive of fake tensors may not load.
        data = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    else:
        data = tensor.detach().cpu().contiguous()
    return nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else data


def _export(inventory: Inventory, mode: FakeTensorMode, args: Any, kwargs: Any) -> ExportedProgram:
    """Leaves a forward pass to `torch.export`. Plain tensor attributes become buffers."""
    fakes: dict[int, torch.Tensor] = {}

    def make_fake(tensor: torch.Tensor) -> torch.Tensor:
        with mode:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        if isinstance(tensor, nn.Parameter):
            return nn.Parameter(fake, tensor.requires_grad)
        return fake.requires_grad_(tensor.requires_grad)

    for module in dict.fromkeys(inventory.modules.values()):
        for key in [key for key, value in vars(module).items() if isinstance(value, torch.Tensor)]:
            module._buffers[key] = vars(module).pop(key)
            module._non_persistent_buffers_set.add(key)
        tables: list[dict[str, Any]] = [module._parameters, module._buffers]
        for table in tables:
            table.update(
                {
                    k: fakes.setdefault(id(x), make_fake(x))
                    for k, x in table.items()
                    if x is not None
                }
            )
    # Each input gets a tensor of its own: tracing would merge two that are one object.
    args, kwargs = pytree.tree_map_only(torch.Tensor, make_fake, (args, kwargs))
    return torch.export.export(inventory.modules[""], args, kwargs, strict=False)


class _Tracer:
    """The recorder's host. An archive holds one path for any values, so none can be read."""

    def __init__(self, inventory: Inventory, mode: FakeTensorMode) -> None:
        self.inventory, self.mode = inventory, mode
        self.recorder = Recorder(self, mode)
        self.recorder.notes_sources = True
        self.arguments: list[Argument] = []
        self.stand_ins: dict[int, torch.Tensor] = {}  # By slot.

    def evaluate(self, slots: Sequence[int]) -> list[torch.Tensor]:
        raise Unrecordable("reads the values of a tensor")

    def give_up(self, reason: str) -> None:
        line = find_line()
        raise ValueError(
            f"{line.file}:{line.number}: the model {reason}, "
            "which an archive cannot hold; parallelize can run it"
        )

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportedProgram:
        inventory, recorder = self.inventory, self.recorder
        model, made = inventory.modules[""], dict[int, torch.Tensor]()
        for name, x in inventory.parameters.items():
            made[id(x)] = made[id(x)] if id(x) in made else self._stand_in(x)
            vars(made[id(x)]).update({} if is_fake(x) else vars(x), _is_param=True)
            self.arguments.append(Argument(name, "parameter", recorder.slot_of(made[id(x)])))
        state = inventory.stand_in_for_state(recorder, _CPU, True)
        self.arguments += [Argument(name, "buffer", slot) for name, slot in state.items()]
        leaves, tree = pytree.tree_flatten((args, kwargs))
        given = [self._stand_in(x) if isinstance(x, torch.Tensor) else x for x in leaves]
        names = _name_leaves(model, args, kwargs, {a.name for a in self.arguments})
        args, kwargs = pytree.tree_unflatten(given, tree)
        with self._running(made):
            loss = _find_loss(model(*args, **kwargs))
            assigned = self._list_assigned(state)
            recorder.origin = recorder.origin._replace(backward=True)
            seed = torch.ones([], dtype=loss.dtype, device="cpu")
            targets = {slot: x for slot, x in self.stand_ins.items() if x.requires_grad}
            gradients = recorder.differentiate([loss], list(targets.values()), [seed])

        inputs = {
            name: Argument(name, "input", recorder.slot_of(x)) if isinstance(x, torch.Tensor) else x
            for name, x in zip(names, given, strict=True)
        }
        known = {a.slot for a in self.arguments} | self.stand_ins.keys()
        constants = {slot: x for slot, x in recorder.tape.inputs.items() if slot not in known}
        self.arguments += [
            Argument(f"lifted_tensor_{slot}", "constant", slot) for slot in constants
        ]
        self.arguments += [x for x in inputs.values() if isinstance(x, Argument)]
        named = {argument.slot: argument for argument in reversed(self.arguments)}
        results = [Result("update", new, named[slot]) for slot, new in assigned.items()]
        results.append(Result("loss", recorder.slot_of(loss)))
        pairs = zip(targets, gradients, strict=True)
        results += [
            Result("gradient", recorder.slot_of(x), named[s]) for s, x in pairs if x is not None
        ]
        try:
            graph = build_graph(
                recorder, recorder.tape.ops, self.arguments, results, inventory.list_classes()
            )
        except Unrecordable as reason:
            self.give_up(str(reason))
        persistent = {
            name
            for name in inventory.buffers
            if name.rpartition(".")[2]
            not in inventory.modules[name.rpartition(".")[0]]._non_persistent_buffers_set
        }
        return export_graph(graph, recorder.tape.inputs, inputs, persistent, tree, self.mode)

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
        # As under torch.export, so that libraries skip their checks on the values of tensors.
        with (
            torch._export.utils._compiling_state_context(),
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

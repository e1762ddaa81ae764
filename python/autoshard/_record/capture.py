"""Traces one call of a model into a graph with tangents and no weights, for `parallelize`."""

import functools
import itertools
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from .branches import Branches, Path, trace_path
from .calls import Call, plain_attributes
from .joint import export_with_tangents, is_backward
from .structure import Structure, take_apart
from .tracing import make_fake, make_fake_mode, note_ties, replace_tensors


class Outputs(NamedTuple):
    """What the model returned. Its tensors are the graph's first results."""

    structure: Structure  # Of the output, and of a dict of the buffers that were assigned to.
    assigned: list[int]  # The tensors in that dict.
    differentiable: list[int]
    with_tangent: list[int]
    conditions: list[int]  # The tensors that the model branched on.
    path: Path  # The values that were assumed for them.


class Capture(NamedTuple):
    program: ExportedProgram
    outputs: Outputs
    constants: dict[str, torch.Tensor]


def capture(
    model: nn.Module,
    forward: Callable[..., Any],
    call: Call,
    tangents: Collection[int] | None = None,
    path: Path = (),
) -> Capture:
    """Traces `forward`, with tangents for the given outputs, or else for the likeliest ones."""
    return trace_path(path, functools.partial(_capture, model, forward, call, tangents))


def _capture(
    model: nn.Module,
    forward: Callable[..., Any],
    call: Call,
    tangents: Collection[int] | None,
    branches: Branches,
) -> Capture:
    mode = make_fake_mode()
    found: list[Outputs] = []

    def flat_forward(*tensors: torch.Tensor) -> list[torch.Tensor]:
        leaves = {**dict(enumerate(call.leaves)), **dict(zip(call.inputs, tensors, strict=True))}
        args, kwargs = pytree.tree_unflatten(leaves.values(), call.tree)
        with branches.answering():
            output, assigned = _run_and_undo(model, lambda: forward(*args, **kwargs))
        structure, results = take_apart((output, assigned))
        differentiable = [i for i, x in enumerate(results) if x.requires_grad and call.grad_enabled]
        chosen = _guess_tangents(output, results, differentiable) if tangents is None else tangents
        kept = [i for i, x in enumerate(results) if any(x is y for y in assigned.values())]
        conditions = list(range(len(results), len(results) + len(branches.conditions)))
        results += branches.conditions
        found.append(
            Outputs(structure, kept, differentiable, sorted(chosen), conditions, branches.path)
        )
        return [(x if i in chosen else x.detach()).clone() for i, x in enumerate(results)]

    with (
        torch.inference_mode(False),
        replace_tensors(model, functools.partial(make_fake, mode)) as originals,
        torch.set_grad_enabled(call.grad_enabled),
        torch.autocast("cpu", call.autocast, enabled=call.autocast is not None),
    ):
        inputs = {}
        for i, row in call.inputs.items():
            name = call.names[i] + ("_input" if call.names[i] in originals else "")
            whole = torch.empty(row.shape, dtype=row.dtype, device="meta")
            inputs[name] = make_fake(mode, whole.requires_grad_(row.requires_grad))
        # The model's own hooks run around the program. All this is undone with the tensors.
        vars(model).update(forward=flat_forward)
        for hooks in (
            "_forward_hooks",
            "_forward_pre_hooks",
            "_backward_hooks",
            "_backward_pre_hooks",
        ):
            vars(model)[hooks] = type(vars(model)[hooks])()
        program = export_with_tangents(model, inputs, mode)

    note_ties(program, originals)
    constants = {k: v for k, v in program.constants.items() if k not in originals}
    tables: list[dict[str, Any]] = [program.state_dict, program.constants]
    for table in tables:
        table.update({name: _without_values(tensor) for name, tensor in table.items()})
    return Capture(program, found[-1], constants)


def _without_values(tensor: torch.Tensor) -> torch.Tensor:
    empty = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty


def _run_and_undo(model: nn.Module, run: Callable[[], Any]) -> tuple[Any, dict[str, torch.Tensor]]:
    """Also returns the buffers that `run` assigned to, which AOTAutograd does not notice."""
    before = [(p, m, dict(m._buffers), plain_attributes(m)) for p, m in model.named_modules()]
    output, assigned = run(), {}
    for path, module, buffers, attributes in before:
        prefix = f"{path}." if path else ""
        for name, old in buffers.items():
            new, module._buffers[name] = module._buffers.get(name), old
            if new is not old and new is not None:
                assigned[prefix + name] = new
        for name, value in attributes.items():
            if vars(module).get(name) is not value:
                vars(module)[name] = value
                warnings.warn(
                    f"the model sets '{prefix}{name}' as it runs, which the sharded model will not "
                    "do: make it a buffer",
                    stacklevel=1,
                )
    return output, assigned


def _guess_tangents(
    output: Any, results: list[torch.Tensor], differentiable: list[int]
) -> list[int]:
    """Prefers losses to other outputs, and those to tensors in an opaque object such as a cache."""
    count = len(take_apart(output)[1])
    returned = [i for i in differentiable if i < count]
    leaves = set(map(id, pytree.tree_leaves(output)))
    scalars = [i for i in returned if results[i].ndim == 0]
    return scalars or [i for i in returned if id(results[i]) in leaves] or differentiable


def list_inputs(program: ExportedProgram, *kinds: InputKind) -> list[str]:
    """Returns the names that the compiler gives to arguments of these kinds."""
    specs = program.graph_signature.input_specs
    return [spec.target or spec.arg.name for spec in specs if spec.kind in kinds]


def list_gradients(program: ExportedProgram) -> list[tuple[str, set[int]]]:
    """Returns whose each gradient is, and the outputs whose tangents it depends on."""
    signature = program.graph_signature
    outputs = [i for i, s in enumerate(signature.output_specs) if s.kind == OutputKind.USER_OUTPUT]
    tangents = program.graph_module.meta["custom"]["autoshard"]["tangents"]
    sources = {name: {outputs.index(index)} for name, index in tangents.items()}
    for node in program.graph.nodes:
        if node.name not in sources:
            sources[node.name] = set().union(*(sources[x.name] for x in node.all_input_nodes))
    kinds = OutputKind.GRADIENT_TO_PARAMETER, OutputKind.GRADIENT_TO_USER_INPUT
    return [(str(s.target), sources[s.arg.name]) for s in signature.output_specs if s.kind in kinds]


def take_same_path(a: Capture, b: Capture) -> bool:
    """Tells whether two traces differ only in their arithmetic on scalars."""
    return a.outputs == b.outputs and _outline(a.program.graph) == _outline(b.program.graph)


def _outline(graph: fx.Graph) -> list[Any]:
    rows: list[Any] = []
    for node in graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            rows.append(node.target)  # The value of a tensor was read.
        elif node.op == "output":
            rows += [(x.meta["val"].shape, x.meta["val"].dtype) for x in node.all_input_nodes]
        elif isinstance(value, torch.Tensor) and value.ndim and not is_backward(node):
            rows.append((list(node.meta.get("nn_module_stack", ())), value.shape, value.dtype))
    return [row for row, _ in itertools.groupby(rows)]

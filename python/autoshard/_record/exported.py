"""Makes an ExportedProgram a module that can be traced and sharded like any other."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from .._torch import pytree
from .recorder import find_recorder
from .tape import Origin

_GRADIENTS = OutputKind.GRADIENT_TO_PARAMETER, OutputKind.GRADIENT_TO_USER_INPUT
_RETURNED = OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT


def is_backward(node: fx.Node) -> bool:
    return bool(node.meta.get("custom", {}).get("phase") == "backward")


class ExportedModule(nn.Module):
    """Holds the program's tensors under their names. Of a training step, it returns the loss."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self._program = program
        stacks = (node.meta.get("nn_module_stack", {}) for node in program.graph.nodes)
        self.exported_classes = dict(entry for stack in stacks for entry in stack.values())
        signature = program.graph_signature
        tensors: dict[str, Any] = {**program.constants, **program.state_dict}
        tied: dict[Any, torch.Tensor] = {}
        notes = program.graph_module.meta.get("custom", {}).get("autoshard", {})
        for spec in signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                continue
            name = str(spec.target)
            if not isinstance(tensors.get(name), torch.Tensor):
                raise NotImplementedError(f"the program's {spec.kind.name} is not supported")
            tensor = tensors[notes.get("tied", {}).get(name, name)]
            # Tied names load as views of one storage.
            view = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.stride()
            tensor = tied.setdefault((view, tensor.shape, tensor.dtype), tensor)
            owner, attribute = self._make_owner(name)
            if spec.kind == InputKind.PARAMETER:
                assert isinstance(tensor, nn.Parameter)
                owner.register_parameter(attribute, tensor)
            else:
                owner.register_buffer(attribute, tensor, persistent=name in program.state_dict)

    def _make_owner(self, name: str) -> tuple[nn.Module, str]:
        module: nn.Module = self
        *path, attribute = name.split(".")
        for part in path:
            if part not in module._modules:
                module.add_module(part, nn.Module())
            module = module.get_submodule(part)
        return module, attribute

    @property
    def signature(self) -> inspect.Signature:
        """Names each positional argument that is one tensor as the program does."""
        specs = self._program.graph_signature.input_specs
        names = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
        args, _ = pytree.tree_unflatten(names, self._program.call_spec.in_spec)
        # The program adds a leaf's path to the name of an argument that is a container.
        stems = [
            pairs[0][1].removesuffix("".join(f"_{_spell_key(key)}" for key in pairs[0][0]))
            if pairs
            else f"arg{index}"
            for index, pairs in enumerate(pytree.tree_flatten_with_path(x)[0] for x in args)
        ]
        return inspect.Signature(
            [inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in stems]
        )

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        tree = self._program.call_spec.in_spec
        order = tree.child(1).context
        leaves, given = pytree.tree_flatten((args, {k: kwargs[k] for k in order if k in kwargs}))
        if given != tree or len(kwargs) != len(order):
            wanted = pytree.treespec_pprint(tree)
            raise TypeError(f"the program was exported with (args, kwargs) as {wanted}")
        return leaves

    def train(self, mode: bool = True) -> "ExportedModule":
        targets = (str(node.target) for node in self._program.graph.nodes)
        if not mode and any("dropout" in name or "batch_norm" in name for name in targets):
            raise NotImplementedError("an exported program keeps the mode that it was exported in")
        return super().train(mode)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        program, specs = self._program, self._program.graph_signature.output_specs
        arguments = self._bind(args, kwargs)
        if any(spec.kind in _GRADIENTS for spec in specs):
            results = _Step.apply(program, list(arguments), *arguments.values())
        else:
            results = _run(program, program.graph.nodes, dict(arguments), _list_results(program))
        kept = [spec for spec in specs if spec.kind not in _GRADIENTS]
        by_name = dict(zip(_list_targets(program), arguments.values(), strict=True))
        returned = []
        for spec, result in zip(kept, results, strict=True):
            if spec.kind in _RETURNED:
                returned.append(result)
            else:
                with torch.no_grad():
                    by_name[str(spec.target)].copy_(result)
        if any(spec.kind == OutputKind.LOSS_OUTPUT for spec in specs) and len(returned) == 1:
            return returned[0]
        return pytree.tree_unflatten(returned, program.call_spec.out_spec)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[fx.Node, Any]:
        program = self._program
        inputs, values = iter(self._flatten(args, kwargs)), {}
        nodes = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                owner, attribute = self._make_owner(str(spec.target))
                values[node] = getattr(owner, attribute)
                continue
            value = values[node] = next(inputs)
            if isinstance(spec.arg, ConstantArgument):
                fits = not isinstance(value, torch.Tensor) and value == spec.arg.value
                wanted = spec.arg.value
            else:
                wanted = node.meta["val"]
                fits = not isinstance(wanted, torch.Tensor) or _has_type_of(value, wanted)
            if not fits:
                raise ValueError(f"the program was exported with '{node.name}' as {wanted}")
        return values


def _spell_key(key: Any) -> str:
    return str(key).strip("[]'.")


def _has_type_of(value: Any, traced: torch.Tensor) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and (value.dtype, value.ndim) == (traced.dtype, traced.ndim)
        and all(
            type(a) is not int or a == b for a, b in zip(traced.shape, value.shape, strict=True)
        )
    )


def _list_targets(program: ExportedProgram) -> list[str]:
    return [spec.target or spec.arg.name for spec in program.graph_signature.input_specs]


def _list_results(program: ExportedProgram) -> list[Any]:
    return pytree.tree_leaves(program.graph.output_node().args)


def _run(
    program: ExportedProgram, nodes: Iterable[fx.Node], values: dict[fx.Node, Any], output: Any
) -> Any:
    """Runs the nodes that have no value yet, each marked with its modules. Looks up `output`."""
    interpreter = fx.Interpreter(program.graph_module, garbage_collect_values=False)
    recorder = find_recorder()
    outer = recorder.origin if recorder else Origin()
    for node in nodes:
        if node in values or node.op == "output":
            continue
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if "device" in kwargs:  # It may have been exported on another.
            device = next(x.device for x in values.values() if isinstance(x, torch.Tensor))
            kwargs = {**kwargs, "device": device}
        if recorder:
            paths = tuple(path for path, _ in node.meta.get("nn_module_stack", {}).values())
            recorder.enter_module(Origin(paths, "", outer.backward))
        values[node] = getattr(interpreter, node.op)(node.target, args, kwargs)
    if recorder:
        recorder.enter_module(outer)
    return fx.map_arg(output, values.__getitem__)


class _Step(torch.autograd.Function):
    """Runs a graph from `autoshard.trace` in its two phases."""

    @staticmethod
    def forward(ctx: Any, program: ExportedProgram, nodes: list[fx.Node], *arguments: Any) -> Any:
        specs, results = program.graph_signature.output_specs, _list_results(program)
        rows = [(s, x) for s, x in zip(specs, results, strict=True) if s.kind not in _GRADIENTS]
        ctx.program, ctx.values = program, dict(zip(nodes, arguments, strict=True))
        ctx.loss = [spec.kind for spec, _ in rows].index(OutputKind.LOSS_OUTPUT)
        forward = [node for node in program.graph.nodes if not is_backward(node)]
        outputs = [x.clone() for x in _run(program, forward, ctx.values, [x for _, x in rows])]
        ctx.mark_non_differentiable(*outputs[: ctx.loss], *outputs[ctx.loss + 1 :])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *tangents: torch.Tensor) -> Any:
        program = ctx.program
        seed = next(filter(is_backward, program.graph.nodes), None)
        if seed is None or seed.target is not torch.ops.aten.ones.default:
            raise NotImplementedError("a graph with gradients must come from autoshard.trace")
        values = {**ctx.values, seed: tangents[ctx.loss]}
        results = _run(program, program.graph.nodes, values, _list_results(program))
        specs = program.graph_signature.output_specs
        found = {s.target: x for s, x in zip(specs, results, strict=True) if s.kind in _GRADIENTS}
        return None, None, *map(found.get, _list_targets(program))

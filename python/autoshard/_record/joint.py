"""Builds the ExportedProgram of a training step: its outputs and gradients in one pure graph.

AOTAutograd traces the step. Its graph takes each output's gradient, its tangent, as an input. It
describes inputs and outputs in its own terms, which this file turns into an export signature.
"""

import contextlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import fx, nn
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    ConstantArgument,
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)


def export_joint(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], mode: FakeTensorMode
) -> ExportedProgram:
    """Traces a loss and its gradients. The model's tensors and the inputs are fakes of `mode`."""
    with torch.enable_grad(), model.register_forward_hook(_keep_loss):
        traced = _trace(model, args, kwargs)
    builder = _Builder(model, mode, OutputKind.LOSS_OUTPUT)
    builder.add_state(traced)
    builder.add_inputs(traced, name_inputs(model.forward, args, kwargs))
    builder.add_ops(traced)
    builder.add_outputs(traced)
    return builder.finish(traced, pytree.tree_structure((args, kwargs)), pytree.tree_structure(0))


def export_with_tangents(
    model: nn.Module, inputs: Mapping[str, torch.Tensor], mode: FakeTensorMode
) -> ExportedProgram:
    """Traces a model that takes tensors and returns a list of clones.

    The graph has one more input, its tangent, for each output that requires a gradient. The clones
    keep AOTAutograd from moving a tangent to the base of a view, and are left out of the graph.
    """
    traced = _trace(model, tuple(inputs.values()), {})
    builder = _Builder(model, mode, OutputKind.USER_OUTPUT)
    builder.add_state(traced)
    builder.add_inputs(traced, list(inputs.items()))
    builder.add_tangents(traced)
    builder.add_ops(traced)
    builder.add_outputs(traced)
    return builder.finish(traced, pytree.tree_structure(((), {})), pytree.tree_structure(0))


def _trace(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> fx.GraphModule:
    with contextlib.ExitStack() as stack:
        stack.enter_context(fx.traceback.preserve_node_meta())
        # As under torch.export, so that libraries skip their checks on the values of tensors.
        stack.enter_context(torch._export.utils._compiling_state_context())
        stack.enter_context(torch._functorch.config.patch(backward_pass_autocast="off"))
        # oneDNN's recurrent kernels exist only on the CPU, and save state only under autograd.
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        _annotate_modules(model, stack)
        stack.enter_context(_SourceLines())
        joint = aot_export_joint_with_descriptors(stack, model, args, kwargs, ignore_shape_env=True)
    return joint.graph_module


class _SourceLines(torch.overrides.TorchFunctionMode):
    """Marks each op with the model's line that calls it. Its backward ops get the same mark."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # torch.cond traces its branches so.
            return func(*args, **kwargs or {})
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("torch", "autoshard"):
            frame = frame.f_back
        if not frame or func is torch.autograd.grad:
            return func(*args, **kwargs or {})
        code = frame.f_code
        line = f'File "{code.co_filename}", line {frame.f_lineno}, in {code.co_name}'
        with fx.traceback.annotate({"source": line}):
            return func(*args, **kwargs or {})


def is_backward(node: fx.Node) -> bool:
    return bool(node.meta.get("custom", {}).get("phase") == "backward")


def _keep_loss(module: nn.Module, args: Any, output: Any) -> torch.Tensor:
    loss = next(iter(pytree.tree_leaves(output)), None)
    hint = "return the loss first, or pass train=False"
    if not isinstance(loss, torch.Tensor):
        raise ValueError(f"the model's first output is {type(loss).__name__}, not a loss: {hint}")
    if loss.dim() != 0:
        raise ValueError(f"the model's first output has shape {list(loss.shape)}, not []: {hint}")
    if not loss.requires_grad:
        raise ValueError("the loss depends on nothing that requires a gradient")
    return loss


def _annotate_modules(model: nn.Module, hooks: contextlib.ExitStack) -> None:
    """Marks each op with the modules that it runs in. AOTAutograd marks its backward ops alike."""
    paths = {module: path for path, module in model.named_modules()}
    running: list[tuple[str, contextlib.ExitStack]] = []

    def enter(module: nn.Module, args: Any) -> None:
        scope = contextlib.ExitStack()
        running.append((paths[module], scope))
        scope.enter_context(fx.traceback.annotate({"modules": [path for path, _ in running]}))

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        running.pop()[1].close()

    # While compiling, an exception skips even an always_call hook. A scope left open would close
    # when it is collected, in the middle of some later trace.
    @hooks.callback
    def leave_all() -> None:
        while running:
            running.pop()[1].close()

    for module in paths:
        hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True))
        hooks.enter_context(module.register_forward_hook(leave, always_call=True))


def name_inputs(
    forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Any]]:
    """Names the flattened inputs after the parameters of `forward`, as torch.export does."""
    names: list[str] = []
    for name, parameter in inspect.signature(forward).parameters.items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{name}_{index}" for index in range(len(args))]
        names.append(name)
    return [
        (f"{name}{pytree.keystr(path)}", leaf)
        for name, value in [*zip(names, args, strict=False), *kwargs.items()]
        for path, leaf in pytree.tree_flatten_with_path(value)[0]
    ]


def _placeholders(traced: fx.GraphModule, kind: type) -> Iterator[tuple[fx.Node, Any]]:
    for node in traced.graph.find_nodes(op="placeholder"):
        if isinstance(node.meta["desc"], kind):
            yield node, node.meta["desc"]


class _Builder:
    """Copies AOTAutograd's graph into one that is ordered and named as torch.export's are."""

    def __init__(self, model: nn.Module, mode: FakeTensorMode, output_kind: OutputKind) -> None:
        self.graph = fx.Graph()
        self.inputs: dict[Any, InputSpec] = {}  # By AOTAutograd's descriptor, or by constant name.
        self.outputs: list[OutputSpec] = []
        self.state: dict[str, Any] = {}
        self.constants: dict[str, Any] = {}
        self._model = model
        self._mode = mode
        self._output_kind = output_kind
        self._tangents: dict[str, int] = {}  # The index of each one's output among the model's.
        self._copies: dict[fx.Node, fx.Node] = {}
        self._classes = {
            path: f"{type(module).__module__}.{type(module).__qualname__}"
            for path, module in model.named_modules(remove_duplicate=False)
        }

    def add_state(self, traced: fx.GraphModule) -> None:
        for node, desc in _placeholders(traced, descriptors.ParamAOTInput):
            self._add_input(node, desc, f"p_{desc.target}", InputKind.PARAMETER, desc.target)
            self.state[desc.target] = self._model.get_parameter(desc.target)
        for node, desc in _placeholders(traced, descriptors.BufferAOTInput):
            path, _, name = desc.target.rpartition(".")
            kept = name not in self._model.get_submodule(path)._non_persistent_buffers_set
            self._add_input(node, desc, f"b_{desc.target}", InputKind.BUFFER, desc.target, kept)
            table = self.state if kept else self.constants
            table[desc.target] = self._model.get_buffer(desc.target)
        for node in traced.graph.find_nodes(op="get_attr"):
            value = getattr(traced, node.target)
            if isinstance(value, torch.Tensor) and node.users:
                name = f"lifted_tensor_{len(self.inputs)}"
                node.meta["val"] = self._mode.from_tensor(value, static_shapes=True)
                self._add_input(node, name, f"c_{name}", InputKind.CONSTANT_TENSOR, name)
                self.constants[name] = value

    def add_inputs(self, traced: fx.GraphModule, leaves: Sequence[tuple[str, Any]]) -> None:
        for node, desc in _placeholders(traced, descriptors.PlainAOTInput):
            name, value = leaves[desc.idx]
            if not isinstance(value, torch.Tensor):
                node.meta["val"] = value
            self._add_input(node, desc, name, InputKind.USER_INPUT, None)

    def add_tangents(self, traced: fx.GraphModule) -> None:
        for node, desc in _placeholders(traced, descriptors.TangentAOTInput):
            if not isinstance(desc.output, descriptors.PlainAOTOutput):
                raise ValueError("the model writes into an input that requires a gradient")
            self._add_input(node, desc, f"tangent{desc.output.idx}", InputKind.USER_INPUT, None)
            self._copies[node].meta["custom"] = {"phase": "backward"}
            self._tangents[self._copies[node].name] = desc.output.idx

    def add_ops(self, traced: fx.GraphModule) -> None:
        tangents = [node for node, _ in _placeholders(traced, descriptors.TangentAOTInput)]
        for node in traced.graph.nodes:
            if node in self._copies or node.op in ("placeholder", "output"):
                continue
            if node.op == "get_attr" and not node.users:
                continue
            for operand in node.all_input_nodes:
                if operand in tangents:
                    self._add_seed(operand)
            copy = self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)
            backward = node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")
            backward |= any(map(is_backward, copy.all_input_nodes))
            custom = node.meta.get("custom", {})
            self._classes.update(custom.get("classes", {}))
            paths = custom.get("modules", [])
            value = node.meta.get("val")
            if isinstance(node.target, torch._ops.HigherOrderOperator) and isinstance(value, list):
                value = tuple(value)  # The archive's writer takes no other form.
            copy.meta = self._describe(value, paths, backward)
            if paths and "source" in custom:
                copy.meta["stack_trace"] = custom["source"]
            if copy.target is torch.ops.aten.detach.default:  # No gradient is left to stop.
                copy.target = torch.ops.aten.alias.default

    def add_outputs(self, traced: fx.GraphModule) -> None:
        output = traced.graph.output_node()
        values: dict[Any, tuple[fx.Node, OutputKind, str | None]] = {}
        for node, desc in zip(pytree.tree_leaves(output.args), output.meta["desc"], strict=True):
            if node is None:  # The gradient of something frozen or unused.
                continue
            if node not in self._copies:
                self._add_seed(node)
            value, (kind, target) = self._copies[node], self._classify(desc)
            if kind == OutputKind.USER_OUTPUT and value.target is torch.ops.aten.clone.default:
                value = value.all_input_nodes[0]
            if is_backward(value) and not isinstance(desc, descriptors.GradAOTOutput):
                raise ValueError(f"the backward pass writes into '{target}'")
            # AOTAutograd gives each name of a tied parameter its own term of the gradient.
            key = id(self.state[str(target)]) if kind == OutputKind.GRADIENT_TO_PARAMETER else desc
            if key in values:
                terms = values[key][0], value
                value = self.graph.call_function(torch.ops.aten.add.Tensor, terms)
                value.meta = self._describe(node.meta["val"], [], backward=True)
            values[key] = value, kind, target
        for value, kind, target in values.values():
            self.outputs.append(OutputSpec(kind, TensorArgument(value.name), target))
        self.graph.output(tuple(value for value, _, _ in values.values()))
        self.graph.eliminate_dead_code()

    def finish(
        self, traced: fx.GraphModule, in_spec: pytree.TreeSpec, out_spec: pytree.TreeSpec
    ) -> ExportedProgram:
        module = fx.GraphModule(traced, self.graph)
        if self._output_kind == OutputKind.USER_OUTPUT:
            found = [i for i, spec in enumerate(self.outputs) if spec.kind == self._output_kind]
            tangents = {name: found[index] for name, index in self._tangents.items()}
            module.meta["custom"] = {"autoshard": {"tangents": tangents}}
        return ExportedProgram(
            root=module,
            graph=module.graph,
            graph_signature=ExportGraphSignature(list(self.inputs.values()), self.outputs),
            state_dict=self.state,
            range_constraints={},
            module_call_graph=[ModuleCallEntry("", ModuleCallSignature([], [], in_spec, out_spec))],
            constants=self.constants,
        )

    def _classify(self, desc: Any) -> tuple[OutputKind, str | None]:
        if isinstance(desc, descriptors.PlainAOTOutput):
            return self._output_kind, None
        if isinstance(desc, descriptors.GradAOTOutput):
            spec = self.inputs[desc.grad_of]
            kinds = {
                InputKind.PARAMETER: OutputKind.GRADIENT_TO_PARAMETER,
                InputKind.USER_INPUT: OutputKind.GRADIENT_TO_USER_INPUT,
            }
        elif isinstance(desc, descriptors.InputMutationAOTOutput):
            spec = self.inputs[desc.mutated_input]
            kinds = {
                InputKind.PARAMETER: OutputKind.PARAMETER_MUTATION,
                InputKind.BUFFER: OutputKind.BUFFER_MUTATION,
                InputKind.USER_INPUT: OutputKind.USER_INPUT_MUTATION,
            }
        else:
            raise ValueError(f"an archive cannot hold this output of the step: {desc}")
        if spec.kind not in kinds:
            raise ValueError(f"'{spec.target}' requires a gradient: make it a parameter")
        return kinds[spec.kind], spec.target or spec.arg.name

    def _add_input(
        self,
        node: fx.Node,
        key: Any,
        name: str,
        kind: InputKind,
        target: str | None,
        persistent: bool | None = None,
    ) -> None:
        copy = self._copies[node] = self.graph.placeholder(re.sub(r"\W+", "_", name).rstrip("_"))
        copy.target = copy.name
        value = copy.meta["val"] = node.meta["val"]
        if isinstance(value, torch.Tensor):
            self.inputs[key] = InputSpec(kind, TensorArgument(copy.name), target, persistent)
        else:
            self.inputs[key] = InputSpec(kind, ConstantArgument(copy.name, value), target)

    def _add_seed(self, tangent: fx.Node) -> None:
        """Makes the gradient of the loss, which is 1, where the backward pass first needs it."""
        if tangent in self._copies:
            return
        if not isinstance(tangent.meta["desc"].output, descriptors.PlainAOTOutput):
            raise ValueError("the model writes into an input that requires a gradient")
        value = tangent.meta["val"]
        options = {"dtype": value.dtype, "device": value.device}
        seed = self.graph.call_function(torch.ops.aten.ones.default, ([],), options)
        seed.meta = self._describe(value, [], backward=True)
        self._copies[tangent] = seed

    def _describe(self, value: Any, paths: Sequence[str], backward: bool) -> dict[str, Any]:
        """Returns a node's metadata. Its module stack runs from the root inwards."""
        # A container such as ModuleList never runs, but it encloses its members all the same.
        lineages = (itertools.accumulate(path.split("."), "{}.{}".format) for path in paths)
        enclosing = itertools.chain([""], *lineages)
        modules = {f"L__self__{path}": (path, self._classes[path]) for path in enclosing}
        meta = {"val": value, "nn_module_stack": modules}
        return {**meta, "custom": {"phase": "backward"}} if backward else meta

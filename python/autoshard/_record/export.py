"""Turns a graph into an ExportedProgram, which PyTorch can save, load and run."""

import operator
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx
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

from .. import _torch
from .._torch import FakeTensorMode, pytree
from .graph import Argument, Graph, Result
from .naming import make_identifier
from .signatures import make_fake
from .tape import HOLE, Op, Origin, fill_holes

_INPUT_KINDS = {
    "parameter": InputKind.PARAMETER,
    "buffer": InputKind.BUFFER,
    "constant": InputKind.CONSTANT_TENSOR,
}
_OUTPUT_KINDS = {
    ("gradient", "parameter"): OutputKind.GRADIENT_TO_PARAMETER,
    ("gradient", "input"): OutputKind.GRADIENT_TO_USER_INPUT,
    ("update", "parameter"): OutputKind.PARAMETER_MUTATION,
    ("update", "buffer"): OutputKind.BUFFER_MUTATION,
    ("update", "input"): OutputKind.USER_INPUT_MUTATION,
}
_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool


class Call(NamedTuple):
    """The leaves of what the model takes and returns. Those that are not tensors are constants."""

    inputs: Mapping[str, Any]  # An Argument for each tensor.
    in_tree: pytree.TreeSpec
    outputs: list[Any]  # A Result for each tensor.
    out_tree: pytree.TreeSpec


def export_graph(
    graph: Graph,
    tensors: Mapping[int, torch.Tensor],
    call: Call,
    persistent: Collection[str],
    mode: FakeTensorMode,
) -> ExportedProgram:
    """`tensors` has the arguments by slot."""
    builder = _Builder(graph, mode)
    state: dict[str, Any] = {}
    constants: dict[str, Any] = {}
    specs = []
    for name, role, slot in (a for a in graph.arguments if a.role != "input"):
        node = builder.add_placeholder(f"{role[0]}_{name}", slot)
        is_kept = name in persistent if role == "buffer" else None
        specs.append(InputSpec(_INPUT_KINDS[role], TensorArgument(node.name), name, is_kept))
        (state if role == "parameter" or is_kept else constants)[name] = tensors[slot]
    for name, value in call.inputs.items():
        is_tensor = isinstance(value, Argument)
        node = builder.add_placeholder(name, value.slot if is_tensor else None, value)
        argument = TensorArgument(node.name) if is_tensor else ConstantArgument(node.name, value)
        specs.append(InputSpec(InputKind.USER_INPUT, argument, None))
    for op in graph.ops:
        builder.add_op(op)
    # PyTorch wants updates first, and has none for a tensor that only the graph holds.
    owned = [r for r in graph.results if r.of is not None and r.of.role != "constant"]
    tensors_returned = (r for r in graph.results if r.of is None)
    results = [
        *(r for r in owned if r.role == "update"),
        *(next(tensors_returned) if isinstance(x, Result) else x for x in call.outputs),
        *(r for r in owned if r.role == "gradient"),
    ]
    builder.fx.output(tuple(builder.nodes[x.slot] if isinstance(x, Result) else x for x in results))
    outputs = list(map(builder.describe_result, results))
    builder.fx.eliminate_dead_code(lambda node: node.op != "call_function")
    module = fx.GraphModule(torch.nn.Module(), builder.fx)
    signature = ModuleCallSignature([], [], call.in_tree, call.out_tree)
    return ExportedProgram(
        root=module,
        graph=module.graph,
        graph_signature=ExportGraphSignature(specs, outputs),
        state_dict=state,
        range_constraints=dict(mode.shape_env.var_to_range) if mode.shape_env else {},
        module_call_graph=[ModuleCallEntry("", signature)],
        constants=constants,
    )


class _Builder:
    def __init__(self, graph: Graph, mode: FakeTensorMode) -> None:
        self.fx = fx.Graph()
        self.nodes: dict[int, fx.Node] = {}  # By slot.
        self._graph, self._mode = graph, mode
        self._fakes: dict[Any, torch.Tensor] = {}
        self._symbols: dict[Any, fx.Node] = {}  # The node that gives each size read from data.
        self._origin = Origin()

    def add_placeholder(self, name: str, slot: int | None, value: Any = None) -> fx.Node:
        node = self.fx.placeholder(make_identifier(name, ()))
        node.target, node.meta["val"] = node.name, value if slot is None else self._fake(slot)
        if slot is not None:
            self.nodes.setdefault(slot, node)
        return node

    def add_op(self, op: Op) -> None:
        signature, operands, first, self._origin = op
        numbers, slots = self._graph.numbers, range(first, first + len(signature.types))
        bound = signature.bind(numbers[s] if s in numbers else self.nodes[s] for s in operands)
        args, kwargs = pytree.tree_map_only(_SYMBOLS, self._compute, bound)
        value = fill_holes(signature.returns, map(self._fake, slots))
        self._unpack(
            self._call(signature.func, args, kwargs, value), signature.returns, iter(slots)
        )

    def describe_result(self, result: Result | Any) -> OutputSpec:
        if not isinstance(result, Result):
            return OutputSpec(OutputKind.USER_OUTPUT, ConstantArgument("", result), None)
        argument = TensorArgument(self.nodes[result.slot].name)
        if result.of is None:
            kind = OutputKind.LOSS_OUTPUT if result.role == "loss" else OutputKind.USER_OUTPUT
            return OutputSpec(kind, argument, None)
        target = self.nodes[result.of.slot].name if result.of.role == "input" else result.of.name
        return OutputSpec(_OUTPUT_KINDS[result.role, result.of.role], argument, target)

    def _unpack(self, node: fx.Node, pattern: Any, slots: Any) -> None:
        value = node.meta["val"]
        if pattern is HOLE:
            self.nodes[next(slots)] = node
            for dim, size in enumerate(value.shape):
                if self._is_new(size):
                    self._symbols[size.node.expr] = self._call(
                        torch.ops.aten.sym_size.int, (node, dim), {}, size
                    )
        elif isinstance(pattern, list | tuple):
            for index, part in enumerate(pattern):
                if part is not None:
                    self._unpack(
                        self._call(operator.getitem, (node, index), {}, value[index]), part, slots
                    )
        elif self._is_new(value):
            self._symbols[value.node.expr] = node

    def _is_new(self, value: Any) -> bool:
        return isinstance(value, _SYMBOLS) and value.node.expr not in self._symbols

    def _compute(self, number: Any) -> Any:
        """Returns the node for a number that depends on data, adding its arithmetic."""
        if number.node.expr in self._symbols:
            return self._symbols[number.node.expr]
        tracer, last = fx.proxy.GraphAppendingTracer(self.fx), next(iter(reversed(self.fx.nodes)))
        known = {symbol: fx.Proxy(node, tracer) for symbol, node in self._symbols.items()}
        result = _torch.interpret_sympy(_torch.PythonArithmetic, known, number.node.expr)
        while (last := last.next).op != "root":
            value = last.target(*fx.map_arg(last.args, lambda x: x.meta["val"]))
            last.meta = self._describe(value)
        return result.node if isinstance(result, fx.Proxy) else result

    def _call(self, target: Any, args: Any, kwargs: Any, value: Any) -> fx.Node:
        node = self.fx.call_function(target, tuple(args), kwargs)
        node.meta = self._describe(value)
        return node

    def _describe(self, value: Any) -> dict[str, Any]:
        origin = self._origin
        modules = self._graph.list_modules(origin).items()
        meta = {
            "val": value,
            "nn_module_stack": {f"L__self__{path}": (path, kind) for path, kind in modules},
        }
        meta.update({"stack_trace": origin.source} if origin.source else {})
        return {**meta, "custom": {"phase": "backward"}} if origin.backward else meta

    def _fake(self, slot: int) -> torch.Tensor:
        kind = self._graph.types[slot]
        if kind not in self._fakes:
            with self._mode:
                self._fakes[kind] = make_fake(kind)
        return self._fakes[kind]

"""Calls a program's blocks, which are the compute between its collectives, and compiles them.

A block takes the mesh and a list of tensors and sizes, empties that list, and returns another. It
draws no random numbers and reads no values, so it can be traced. Collectives stay outside, and so
start and end where the schedule has them.
"""

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

Block = Callable[[Any, list[Any]], list[Any]]
# Gives one output of a block, from its inputs and what the compiled code returned.
_Output = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]

_MOST_VARIANTS = 16


def take(inputs: list[Any]) -> list[Any]:
    """Empties the caller's list, so that the callee can free each input after its last use."""
    taken = inputs.copy()
    inputs.clear()
    return taken


def overwriting(index: int, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls an elementwise op, whose result may take the memory of the operand at `index`.

    It does not if the operand is a view of a part of its memory, or if the op is being traced.
    """
    x = args[index]
    if (
        type(x) is not torch.Tensor
        or torch.is_grad_enabled()
        or not x.is_contiguous()
        or x.nbytes != x.untyped_storage().nbytes()
    ):
        return op(*args, **kwargs)
    writing, name = _find_writing_form(op)
    return writing(*args, **kwargs, **{name: x})


@functools.cache
def _find_writing_form(op: Any) -> tuple[Any, str]:
    """The overload has the name of the argument that it writes into."""
    name = "out" if hasattr(op.overloadpacket, "out") else "grad_input"
    return getattr(op.overloadpacket, name), name


class CompiledBlock:
    """A block that Inductor compiles when it is first called at some sizes and strides."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.variants: dict[Hashable, Block] = {}

    def __call__(self, mesh: Any, inputs: list[Any]) -> list[Any]:
        key = mesh, *map(_describe, inputs)
        if key not in self.variants:
            if len(self.variants) == _MOST_VARIANTS:
                self._warn(f"it has been compiled for {_MOST_VARIANTS} shapes already")
                return self.block(mesh, inputs)
            try:
                self.variants[key] = _compile(self.block, mesh, inputs)
            except Exception as error:
                self._warn(f"{type(error).__name__}: {error}")
                self.variants[key] = self.block
        return self.variants[key](mesh, inputs)

    def _warn(self, cause: str) -> None:
        warnings.warn(f"autoshard runs {self.block.__name__} uncompiled: {cause}", stacklevel=1)


def _describe(x: Any) -> Hashable:
    return (type(x), x.dtype, x.device, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x


def _is_stand_in(x: Any) -> bool:
    """Such as a sharded parameter, which gathers itself when an op reads it."""
    return isinstance(x, torch.Tensor) and type(x) not in (torch.Tensor, torch.nn.Parameter)


def _compile(block: Block, mesh: Any, inputs: Sequence[Any]) -> Block:
    # These take seconds to import.
    from torch._dynamo.utils import GmWrapper
    from torch._inductor.compile_fx import compile_fx
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    positions = [i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
    stand_ins = [i for i in positions if _is_stand_in(inputs[i])]

    def call(*tensors: torch.Tensor) -> list[Any]:
        given = dict(zip(positions, tensors, strict=True))
        return block(mesh, [given.get(i, x) for i, x in enumerate(inputs)])

    # Inductor's cache on disk needs a ShapeEnv.
    with FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True):
        examples = [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
            for x in (inputs[i] for i in positions)
        ]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        module = make_fx(call, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
        sources = dict(zip(module.graph.find_nodes(op="placeholder"), positions, strict=True))
        outputs = _split_outputs(module, {x: i for x, i in sources.items() if i in stand_ins})
        # Wrapped so, the compiled code takes a list too, and empties it.
        compiled: Any = compile_fx(GmWrapper(module, list), examples)  # type: ignore[arg-type]

    def run(_: Any, inputs: list[Any]) -> list[Any]:
        kept = [x if i in stand_ins else None for i, x in enumerate(inputs)] if stand_ins else ()
        for i in stand_ins:  # An op that is no view fetches the values, and this one copies none.
            inputs[i] = torch.ops.aten._unsafe_view(inputs[i], inputs[i].shape)
        inputs[:] = [inputs[i] for i in positions]
        results = compiled(inputs)
        return [output(kept, results) for output in outputs]

    return run


def _split_outputs(module: torch.fx.GraphModule, stand_ins: dict[Any, int]) -> list[_Output]:
    """Leaves to the graph only the tensors that it must make.

    A cast of a stand-in is left to the stand-in, which holds no memory for it until it is used.
    """
    computed: list[torch.fx.Node] = []

    def is_cast(node: torch.fx.Node) -> bool:
        op = node.target
        moves = op is torch.ops.aten._to_copy.default or getattr(op, "is_view", False)
        return node in stand_ins or (moves and is_cast(node.all_input_nodes[0]))

    def cast(node: Any, inputs: Sequence[Any]) -> Any:
        if node in stand_ins:
            return inputs[stand_ins[node]]
        return node.target(cast(node.args[0], inputs), *node.args[1:], **node.kwargs)

    def find(node: Any) -> _Output:
        if not isinstance(node, torch.fx.Node):
            return lambda inputs, results: node
        if is_cast(node):
            return lambda inputs, results: cast(node, inputs)
        index = len(computed)
        computed.append(node)
        return lambda inputs, results: results[index]

    end = module.graph.output_node()
    outputs = list(map(find, end.args[0]))  # type: ignore[arg-type]
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    end.args = (tuple(computed),)
    module.recompile()
    return outputs

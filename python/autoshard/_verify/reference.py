"""PyTorch's own run of an archive, and the comparison of a program's results with it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .._runtime.launch import Archive, Argument, LaunchError, Result

# A share of the tensor's largest finite magnitude, and an absolute term. Float64 is held to no more
# than float32, from which it may have been cast.
_WIDE_TOLERANCE = 1e-4, 1e-6
_NARROW_TOLERANCES = {torch.float16: (1e-2, 1e-4), torch.bfloat16: (5e-2, 1e-3)}


class Reference:
    """Runs an archive's graph on copies of its tensors, and keeps what it returns and writes."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        signature = archive.exported.graph_signature
        inputs = iter(archive.inputs)
        self._copies: dict[Hashable, tuple[str, torch.Tensor, torch.Tensor]] = {}
        operands = []
        for spec in signature.input_specs:
            name = spec.target or spec.arg.name
            value = next(inputs) if spec.kind == InputKind.USER_INPUT else archive.state[name]
            if isinstance(value, torch.Tensor):
                copy = name, value.detach(), value.detach().clone()
                value = self._copies.setdefault(_identity(value), copy)[2]
            operands.append(value)
        _relax_views(archive.exported.graph_module)
        try:
            with torch.no_grad():
                self._outputs: Sequence[Any] = archive.exported.graph_module(*operands)
        except Exception as error:
            raise LaunchError(f"{archive.path}: PyTorch cannot run it: {error}") from error

        # The gradients of a tied parameter's names are terms of one result.
        self._terms = [[index] for index in range(len(self._outputs))]
        tied: dict[Hashable, list[int]] = {}
        for index, output in enumerate(signature.output_specs):
            if output.kind == OutputKind.GRADIENT_TO_PARAMETER and output.target:
                self._terms[index] = tied.setdefault(_identity(archive.state[output.target]), [])
                self._terms[index].append(index)

    def expect(self, result: Result, arguments: Sequence[Argument]) -> torch.Tensor | None:
        """Returns the whole value of a result, or None if the archive has nothing like it."""
        if result.output_index is None:
            written = self._written_by(result, arguments)
            return None if written is None else self._copies[written][2]
        if not 0 <= result.output_index < len(self._outputs):
            return None
        first, *others = (self._outputs[index] for index in self._terms[result.output_index])
        if type(first) in (bool, int, float) and self.depends_on_data(result):
            return torch.tensor(first, dtype=result.dtype)
        return sum(others, first).detach() if isinstance(first, torch.Tensor) else None

    def depends_on_data(self, result: Result) -> bool:
        """The program declares such a result as 0-D, whatever its size."""
        if result.output_index is None:
            return False
        node = self._archive.exported.graph.output_node().args[0][result.output_index]
        value = node.meta.get("val") if isinstance(node, fx.Node) else None
        if isinstance(value, torch.Tensor):
            return any(map(has_free_unbacked_symbols, (*value.shape, *value.stride())))
        return value is not None and has_free_unbacked_symbols(value)

    def list_missing(self, results: Sequence[Result], arguments: Sequence[Argument]) -> list[str]:
        """Describes each output and each write of the archive that no result stands for."""
        returned = {result.output_index for result in results}
        updated = {self._written_by(result, arguments) for result in results}
        missing = [
            f"output {index} of the archive is missing"
            for index, output in enumerate(self._outputs)
            if isinstance(output, torch.Tensor) and returned.isdisjoint(self._terms[index])
        ]
        return missing + [
            f"the update of '{name}' is missing"
            for identity, (name, before, after) in self._copies.items()
            if identity not in updated and not _same(before, after).all()
        ]

    def _written_by(self, result: Result, arguments: Sequence[Argument]) -> Hashable | None:
        if result.role != "update" or result.argument_index is None:
            return None
        return _identity(self._archive.look_up(arguments[result.argument_index]).detach())


def find_tolerance(whole: torch.Tensor) -> float:
    """Returns how far any element of a result may be from this, its right value."""
    if not (whole.is_floating_point() or whole.is_complex()):
        return 0.0
    relative, absolute = _NARROW_TOLERANCES.get(whole.dtype, _WIDE_TOLERANCE)
    magnitudes = _widen(whole).abs().nan_to_num(nan=0.0, posinf=0.0)
    return relative * (magnitudes.max().item() if whole.numel() else 0.0) + absolute


def describe_difference(actual: Any, expected: torch.Tensor, tolerance: float) -> str | None:
    """Returns None if the two agree. NaN and infinities agree only with themselves."""
    if not isinstance(actual, torch.Tensor):
        return f"is {type(actual).__name__}, not a tensor"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return (
            f"is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}"
        )
    wrong = ~_same(actual, expected)
    if not wrong.any():
        return None
    errors = (_widen(actual) - _widen(expected)).abs().nan_to_num(nan=math.inf, posinf=math.inf)
    if tolerance:
        wrong &= errors > tolerance
    if not wrong.any():
        return None
    worst = int(errors.masked_fill(~wrong, -1).argmax())
    return (
        f"differs in {int(wrong.sum())} of {wrong.numel()} elements, at worst "
        f"{actual.flatten()[worst].item()} for {expected.flatten()[worst].item()} "
        f"(tolerance {tolerance:.2g})"
    )


def _relax_views(root: fx.GraphModule) -> None:
    """A real kernel may lay out its result otherwise than the trace foresaw, so that a `view` of it
    cannot be taken. `reshape` is that same view wherever there is one."""
    views = torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default
    for module in root.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.nodes:
                if node.op == "call_function" and node.target in views:
                    node.target = torch.ops.aten.reshape.default
            module.recompile()


def _identity(tensor: torch.Tensor) -> Hashable:
    """Is equal for the names of one tied tensor, which load as views of one storage."""
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()


def _same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)

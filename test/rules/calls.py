"""Calls of ATen ops on real tensors, and their text in the IR."""

import json
import math
import struct
from dataclasses import dataclass

import torch

_ELEMENTS = {
    torch.bool: "i1",
    torch.uint8: "ui8",
    torch.int8: "i8",
    torch.uint64: "ui64",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "complex<f32>",
    torch.complex128: "complex<f64>",
}


def find_op(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def type_text(tensor):
    """A tensor may have `formulas` for its sizes: see varying.py."""
    formulas = getattr(tensor, "formulas", None)
    varying = [f'"{formula}"' for formula in formulas or () if formula.names]
    sizes = (
        "?" if formulas and formulas[dim].names else size for dim, size in enumerate(tensor.shape)
    )
    encoding = f", [{', '.join(varying)}]" if varying else ""
    return f"tensor<{''.join(f'{size}x' for size in sizes)}{_ELEMENTS[tensor.dtype]}{encoding}>"


def sizes_attribute(sizes):
    return f"autoshard.sizes = {{{', '.join(f'{name} = {size}' for name, size in sizes.items())}}}"


def find_example(calls):
    """The sizes that the calls' formulas name: n4 is 4."""
    formulas = (
        f for c in calls for x in c.operands + c.results for f in getattr(x, "formulas", ())
    )
    return {name: int(name[1:]) for formula in formulas for name in formula.names}


def _attribute(value, operands):
    match value:
        case torch.Tensor():
            operands.append(value)
            return f"{len(operands) - 1} : index"
        case None:
            return "unit"
        case int() if hasattr(value, "formula"):
            return f'{{size = "{value.formula}"}}'
        case float():
            bits = f"0x{struct.pack('>d', value).hex()}"
            return f"{f'{value:.17e}' if math.isfinite(value) else bits} : f64"
        case complex():
            parts = (_attribute(part, operands) for part in (value.real, value.imag))
            return "{{real = {}, imag = {}}}".format(*parts)
        case list() | tuple():
            return f"[{', '.join(_attribute(item, operands) for item in value)}]"
        case torch.dtype():
            return _ELEMENTS[value]
        case torch.device():
            return "@device"
        case torch.layout() | torch.memory_format():
            return "@" + str(value).removeprefix("torch.")
    return json.dumps(value)


@dataclass(eq=False)
class Call:
    """One call. If `whole` gives a reason, dimensions of odd size need no strategy to split them.

    Only the shapes of the results in `opaque` are compared: kernels differ in what they put there.
    `results` are given for an op that has no kernel on the CPU. If the call is `uniform`,
    nothing but random draws can tell two shards of a result apart.
    """

    name: str
    args: tuple
    kwargs: dict
    whole: str = ""
    opaque: tuple = ()
    results: list | None = None
    uniform: bool = False

    def __post_init__(self):
        op = find_op(self.name)
        self.operands, self.attributes = [], []
        names = [argument.name for argument in op._schema.arguments]
        for name, value in zip(names, self.args, strict=False):
            if isinstance(value, torch.Tensor) and not self.attributes:
                self.operands.append(value)
            else:
                self.attributes.append(f"{name} = {_attribute(value, self.operands)}")
        for name, value in self.kwargs.items():
            self.attributes.append(f"{name} = {_attribute(value, self.operands)}")
        if self.results is not None:
            return
        results = op(*self.args, **self.kwargs)
        results = [results] if isinstance(results, torch.Tensor) else results
        if "output_mask" in names:
            wanted = {**dict(zip(names, self.args, strict=False)), **self.kwargs}["output_mask"]
            results = [result for result, kept in zip(results, wanted, strict=True) if kept]
        self.results = [x.resolve_conj() for x in results if x is not None]

    def __str__(self):
        types = ", ".join(map(type_text, self.operands))
        return f"{self.name}({types}) {{{', '.join(self.attributes)}}}"


def module_text(mesh, cases):
    """One function with an op for each (call, placement of each of its tensors or None)."""
    arguments, lines, returned, results = [], [], [], []

    def slot(tensor, placement):
        return type_text(tensor) + (f' {{autoshard.placement = "{placement}"}}' * bool(placement))

    for number, (call, placements) in enumerate(cases):
        count, attributes = len(call.operands), call.attributes
        if placements:
            attributes = [*attributes, f"autoshard.placement = {json.dumps(placements[count:])}"]
        placements = placements or [None] * (count + len(call.results))
        names = [f"%a{number}_{i}" for i in range(count)]
        for name, tensor, placement in zip(names, call.operands, placements, strict=False):
            arguments.append(f"{name}: {slot(tensor, placement)}")
        for i, tensor in enumerate(call.results):
            returned.append((f"%r{number}#{i}", type_text(tensor)))
            results.append(slot(tensor, placements[count + i]))
        lines.append(
            f'%r{number}:{len(call.results)} = "aten.{call.name}"({", ".join(names)}) '
            f"{{{', '.join(attributes)}}} : ({', '.join(map(type_text, call.operands))}) "
            f"-> ({', '.join(map(type_text, call.results))})"
        )
    names, types = (", ".join(column) for column in zip(*returned, strict=True))
    example = find_example([call for call, _ in cases])
    sizes = f", {sizes_attribute(example)}" if example else ""
    return "\n".join(
        [
            f'module attributes {{autoshard.mesh = "{mesh}"{sizes}}} {{',
            f"func.func @main({', '.join(arguments)}) -> ({', '.join(results)}) {{",
            *lines,
            f"return {names} : {types}",
            "}}",
        ]
    )

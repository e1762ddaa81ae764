"""Writes a graph as an archive without weights, in the layout of `torch.export.save`.

That function takes ten times as long as the compiler, so this writes just the part that it reads.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import torch

from .graph import Argument, Graph, Result
from .outline import Size
from .signatures import argument_names
from .tape import Hole, Op, Origin, Signature, Type, Unrecordable

NOTES_VERSION = 1

_DTYPES = {
    **{torch.uint8: 1, torch.int8: 2, torch.int16: 3, torch.int32: 4, torch.int64: 5},
    **{torch.float16: 6, torch.float32: 7, torch.float64: 8, torch.complex64: 10},
    **{torch.complex128: 11, torch.bool: 12, torch.bfloat16: 13, torch.uint16: 28},
    **{torch.float8_e4m3fn: 29, torch.float8_e5m2: 30, torch.uint32: 34, torch.uint64: 35},
}
_FORMATS = (
    torch.contiguous_format,
    torch.channels_last,
    torch.channels_last_3d,
    torch.preserve_format,
)
_STRIDED, _POSITIONAL, _KEYWORD = 7, 1, 2
_SPECS = {
    "parameter": ("parameter", "parameter_name"),
    "buffer": ("buffer", "buffer_name"),
    "constant": ("tensor_constant", "tensor_constant_name"),
}


def list_ties(graph: Graph) -> dict[str, str]:
    """Maps each later name of a tensor to its first."""
    first: dict[int, str] = {}
    ties = {a.name: first.setdefault(a.slot, a.name) for a in graph.arguments}
    return {name: other for name, other in ties.items() if name != other}


def write_archive(graph: Graph, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        # With no date, equal graphs give equal files.
        entry = zipfile.ZipInfo("model/models/model.json")
        archive.writestr(entry, _Writer(graph).write())


class _Name(str):
    """Of a tensor."""


class _Text(str):
    """JSON that is written already. Many ops share most of theirs."""


_GAP = _Text("\0")  # In a template, for an operand. JSON never has this character.


def _dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f'"{key}":{_dump(item)}' for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_dump, value)) + "]"
    return value if isinstance(value, _Text) else json.dumps(value)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names: dict[int, _Name] = {}
        self._values: list[str] = []
        # The JSON of what has been met before.
        self._operands = {slot: json.dumps(_write_value(x)) for slot, x in graph.numbers.items()}
        self._types: dict[Type, str] = {}
        self._origins: dict[Origin, str] = {}
        self._stacks: dict[tuple[str, ...], str] = {}
        self._templates: dict[tuple[Any, int, int], str] = {}

    def write(self) -> str:
        graph = self._graph
        inputs = [_Name("%" * (a.role in _SPECS) + a.name) for a in graph.arguments]
        for argument, name in zip(graph.arguments, inputs, strict=True):
            self._names.setdefault(argument.slot, name)
            self._define(argument.slot, json.dumps(name))
        nodes = ",".join(map(self._write_op, graph.ops))
        outputs = [self._names.get(r.slot) or _Name(f"%{r.slot}%") for r in graph.results]
        tangents = {
            r.of.name: i for i, r in enumerate(graph.results) if r.role == "output" and r.of
        }
        notes = {"version": NOTES_VERSION, "tied": list_ties(graph), "tangents": tangents}
        signature = {
            "input_specs": list(map(_write_argument, graph.arguments, inputs)),
            "output_specs": list(map(_write_result, graph.results, outputs)),
        }
        module = {
            "graph": {
                "inputs": _Text(json.dumps(list(map(_write_value, inputs)))),
                "outputs": _Text(json.dumps(list(map(_write_value, outputs)))),
                "nodes": _GAP,
                "tensor_values": _GAP,
            },
            "signature": _Text(json.dumps(signature)),
            "metadata": {"custom": json.dumps({"autoshard": notes})},
        }
        frame = _dump({"schema_version": {"major": 8}, "graph_module": module}).split(_GAP)
        return f"{frame[0]}[{nodes}]{frame[1]}{{{','.join(self._values)}}}{frame[2]}"

    def _define(self, slot: int, quoted_name: str) -> str:
        kind = self._graph.types[slot]
        if kind not in self._types:
            self._types[kind] = json.dumps(_write_type(kind))
        self._values.append(f"{quoted_name}:{self._types[kind]}")
        reference = f'{{"as_tensor":{{"name":{quoted_name}}}}}'
        self._operands.setdefault(slot, reference)
        return reference

    def _write_op(self, op: Op) -> str:
        signature, operands, first, origin = op
        key = signature.func, id(signature.args), id(signature.kwargs)
        if key not in self._templates:
            self._templates[key] = _make_template(signature)
        slots = range(first, first + len(signature.types))
        return self._templates[key] % (
            first,
            *map(self._operands.__getitem__, operands),
            ",".join([self._define(slot, f'"%{slot}%"') for slot in slots]),
            self._origins.get(origin) or self._write_origin(origin),
        )

    def _write_origin(self, origin: Origin) -> str:
        metadata = {"nn_module_stack": self._write_modules(origin.modules)}
        if origin.backward:
            metadata["custom"] = '{"phase": "backward"}'
        if origin.source:
            metadata["stack_trace"] = origin.source
        return self._origins.setdefault(origin, json.dumps(metadata))

    def _write_modules(self, running: tuple[str, ...]) -> str:
        if running not in self._stacks:
            modules = self._graph.list_modules(Origin(running)).items()
            self._stacks[running] = ";".join(f"{path},{path},{kind}" for path, kind in modules)
        return self._stacks[running]


def _make_template(signature: Signature) -> str:
    """A format that takes a node's number, its operands, its outputs and its metadata."""
    func = signature.func
    inputs = [
        {"name": name, "arg": _write_value(value), "kind": kind}
        for kind, pairs in (
            (_POSITIONAL, zip(argument_names(func), signature.args, strict=False)),
            (_KEYWORD, signature.kwargs.items()),
        )
        for name, value in pairs
    ]
    node = {
        "name": _Text(f'"{func.overloadpacket.__name__}_{_GAP}"'),
        "target": f"torch.ops.{func}",
        "inputs": inputs,
        "outputs": [_GAP],
        "metadata": _GAP,
    }
    return _dump(node).replace("%", "%%").replace(_GAP, "%s")


def _write_type(kind: Type) -> dict[str, Any]:
    return {
        "dtype": _write_dtype(kind.dtype),
        "sizes": list(map(_write_size, kind.shape)),
        "strides": [{"as_int": n} for n in kind.stride],
        "storage_offset": {"as_int": kind.offset},
    }


def _write_argument(argument: Argument, name: str) -> dict[str, Any]:
    if argument.role not in _SPECS:
        return {"user_input": {"arg": {"name": name}}}
    tag, key = _SPECS[argument.role]
    return {tag: {"arg": {"name": name}, key: argument.name}}


def _write_result(result: Result, name: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"arg": {"name": name}}
    if result.role == "output" or result.of is None:
        return {"user_output": entry}
    owner = {"parameter": "parameter", "input": "user_input"}.get(result.of.role, "buffer")
    tag = f"gradient_to_{owner}" if result.role == "gradient" else f"{owner}_mutation"
    return {tag: {**entry, f"{owner}_name": result.of.name}}


def _write_dtype(dtype: torch.dtype) -> int:
    if dtype not in _DTYPES:
        raise Unrecordable(f"computes in {dtype}, which the compiler does not have")
    return _DTYPES[dtype]


def _write_size(size: int) -> dict[str, Any]:
    if isinstance(size, Size):
        return {"as_expr": {"expr_str": size.formula, "hint": {"as_int": size}}}
    return {"as_int": size}


def _write_real(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def _write_value(value: Any) -> Any:
    match value:
        case Hole():
            return _GAP
        case _Name():
            return {"as_tensor": {"name": value}}
        case None:
            return {"as_none": True}
        case bool():
            return {"as_bool": value}
        case Size():
            return {"as_sym_int": _write_size(value)}
        case int():
            return {"as_int": value}
        case float():
            return {"as_float": _write_real(value)}
        case complex():
            return {
                "as_complex": {"real": _write_real(value.real), "imag": _write_real(value.imag)}
            }
        case str():
            return {"as_string": value}
        case list() | tuple():  # The items of this kind of list carry their own tags.
            return {"as_optional_tensors": list(map(_write_value, value))}
        case torch.dtype():
            return {"as_scalar_type": _write_dtype(value)}
        case torch.device():
            return {"as_device": {"type": value.type}}
        case torch.memory_format():
            return {"as_memory_format": _FORMATS.index(value) + 1}
    if value is torch.strided:
        return {"as_layout": _STRIDED}
    raise Unrecordable(f"passes a {type(value).__name__} to an op")

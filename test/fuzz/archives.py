"""Writes the JSON of an exported graph directly, with no tracing, so any graph is cheap to make.

As a program, it writes a graph for each sample of test/rules into a folder. They start the archive
fuzzer off with every op that has a rule.
"""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

_DTYPES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.complex64: 10,
    torch.complex128: 11,
    torch.bool: 12,
    torch.bfloat16: 13,
    torch.uint16: 28,
    torch.float8_e4m3fn: 29,
    torch.float8_e5m2: 30,
    torch.uint32: 34,
    torch.uint64: 35,
}
_MEMORY_FORMATS = {torch.contiguous_format: 1, torch.channels_last: 2, torch.preserve_format: 4}
_POSITIONAL, _KEYWORD = 1, 2


@dataclass
class Value:
    name: str


def _argument(value):
    match value:
        case Value():
            return {"as_tensor": {"name": value.name}}
        case None:
            return {"as_none": True}
        case bool() | int() | str():
            return {"as_string" if isinstance(value, str) else f"as_{type(value).__name__}": value}
        case float():
            return {"as_float": value if math.isfinite(value) else json.dumps(value)}
        case torch.dtype():
            return {"as_scalar_type": _DTYPES[value]}
        case torch.device():
            return {"as_device": {"type": "cpu"}}
        case torch.layout():
            return {"as_layout": 7}
        case torch.memory_format():
            return {"as_memory_format": _MEMORY_FORMATS[value]}
        case Graph():
            return {"as_graph": {"name": "body", "graph": value.body()}}
    items = [_argument(item) for item in value]
    if None in value:
        return {"as_optional_tensors": items}
    kind = next(iter(items[0])) if items else "as_int"
    return {f"{kind}s": [next(iter(item.values())) for item in items]}


class Graph:
    def __init__(self):
        self.tensors, self.inputs, self.nodes, self.outputs = {}, [], [], []

    def _value(self, sizes, dtype):
        name = f"v{len(self.tensors)}"
        strides = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
        self.tensors[name] = {
            "dtype": _DTYPES[dtype],
            "sizes": [{"as_int": size} for size in sizes],
            "strides": [{"as_int": stride} for stride in strides],
        }
        return Value(name)

    def input(self, sizes, dtype=torch.float32):
        self.inputs.append(self._value(sizes, dtype))
        return self.inputs[-1]

    def node(self, target, args, types, kwargs=None):
        """`args` maps names to values, and `types` has the sizes and dtype of each result."""
        results = [self._value(*each) for each in types]
        inputs = [
            {"name": name, "arg": _argument(value), "kind": kind}
            for kind, values in ((_POSITIONAL, args), (_KEYWORD, kwargs or {}))
            for name, value in values.items()
        ]
        outputs = list(map(_argument, results))
        self.nodes.append({"target": f"torch.ops.{target}", "inputs": inputs, "outputs": outputs})
        return results

    def body(self):
        return {
            "inputs": list(map(_argument, self.inputs)),
            "outputs": list(map(_argument, self.outputs)),
            "nodes": self.nodes,
            "tensor_values": self.tensors,
        }

    def text(self):
        signature = {
            "input_specs": [{"user_input": {"arg": _argument(x)}} for x in self.inputs],
            "output_specs": [{"user_output": {"arg": _argument(x)}} for x in self.outputs],
        }
        module = {"graph": self.body(), "signature": signature}
        model = {"schema_version": {"major": 8}, "graph_module": module}
        return json.dumps(model, separators=(",", ":"))


def graph_of_call(op, call):
    graph = Graph()

    def convert(value):
        if isinstance(value, list | tuple):
            return [convert(item) for item in value]
        return graph.input(value.shape, value.dtype) if torch.is_tensor(value) else value

    names = [argument.name for argument in op._schema.arguments]
    args = {name: convert(value) for name, value in zip(names, call.args, strict=False)}
    kwargs = {name: convert(value) for name, value in call.kwargs.items()}
    graph.outputs = graph.node(str(op), args, [(x.shape, x.dtype) for x in call.results], kwargs)
    return graph


def write_samples(folder):
    sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))
    import calls
    import checker
    import samples

    folder.mkdir(parents=True, exist_ok=True)
    for row in checker.list_rows():
        for name in row.names:
            for number, call in enumerate(samples.find(name, row.table)):
                graph = graph_of_call(calls.find_op(name), call)
                (folder / f"{name}.{number}").write_text(graph.text())


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))

"""Prices the usual hand-made plans beside ours: scripts/python bench/baselines.py [GRAPH ...].

A baseline pins the parameters, the inputs, and the results of every matmul, attention and norm in
the imported IR. The search fills in the ops between, which can only help the baseline. The batch is
split over the first axis. It is too small for all the ranks, so other data-parallel axes split the
sequence. Each baseline is also priced with only its parameters and inputs pinned.
"""

import argparse
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from compiler import GIB, LLAMAS, MESHES, compile_graph
from graphs import add_folder_option, archive

ROW_PARALLEL = ("o_proj", "down_proj")
COLUMN_PARALLEL = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "lm_head")
OP = re.compile(r'"aten\.([\w.]+)"\(.*?\) \{(.*)\} : \(.*\) -> \(?(.*)')


@dataclass
class Baseline:
    name: str
    shards_from: int | None  # the first data-parallel axis that parameters are sharded on
    tensor_parallel: bool = False  # on the last axis, with sequence-parallel norms


BASELINES = [
    Baseline("data parallel", None),
    Baseline("FSDP", 0),
    Baseline("HSDP", 1),
    Baseline("Megatron TP+SP", None, tensor_parallel=True),
    Baseline("Megatron TP+SP, FSDP", 0, tensor_parallel=True),
]


class Pinner:
    """Writes one baseline's placements for a Llama."""

    def __init__(self, baseline: Baseline, axes: int, batch: int, length: int) -> None:
        self.baseline, self.batch, self.length = baseline, batch, length
        self.data_axes = axes - baseline.tensor_parallel

    def placement(self, first: str, other_data: str, tensor: str) -> str:
        entries = [first] + [other_data] * (self.data_axes - 1)
        return ",".join(entries + [tensor] * self.baseline.tensor_parallel)

    def parameter(self, data: str, tensor: str) -> str:
        start = self.baseline.shards_from
        return self.placement(data if start == 0 else "R", "R" if start is None else data, tensor)

    def options(self) -> list[str]:
        across = "S(1)" if self.baseline.tensor_parallel else "S(0)"
        pins = {"*.weight": self.parameter("S(0)", "R")}
        for module in (*COLUMN_PARALLEL, "embed_tokens"):
            pins[f"*{module}.weight"] = self.parameter(across, "S(0)")
        for module in ROW_PARALLEL:
            pins[f"*{module}.weight"] = self.parameter("S(0)", "S(1)")
        pins["input_ids"] = pins["labels"] = self.placement("S(0)", "S(1)", "R")
        return [f"--place={glob}={placement}" for glob, placement in pins.items()]

    def matmul(self, shape: list[int], module: str, backward: bool) -> str:
        by_row = module.endswith(ROW_PARALLEL)
        if shape[0] != self.batch * self.length:  # a weight's gradient
            return self.placement("P(sum)", "P(sum)", "S(1)" if by_row else "S(0)")
        rows = f"S(0:[{self.batch}]x{self.length})", f"S(0:{self.batch}x[{self.length}])"
        return self.placement(*rows, "P(sum)" if by_row != backward else "S(1)")

    def results(self, name: str, attributes: str, shapes: list[list[int]]) -> list[str]:
        module = "".join(re.findall(r'autoshard\.module = "(.*?)"', attributes))
        if name == "mm":
            return [self.matmul(shapes[0], module, "autoshard.backward" in attributes)]
        if name.startswith("_scaled_dot_product"):
            queries = self.placement("S(0)", "S(2)", "S(1)")
            keys = self.placement("S(0)", "P(sum)", "S(1)")
            return [queries, keys, keys] if name.endswith("backward") else [queries, queries]
        if name == "mul.Tensor" and module.endswith("norm"):
            return [self.placement("S(0)", "S(1)", "S(1)")]
        return []

    def pin(self, line: str) -> str:
        match = OP.search(line)
        if not match:
            return line
        sizes = re.findall(r"tensor<((?:\d+x)*)", match[3])
        shapes = [[int(size) for size in text.split("x")[:-1]] for text in sizes]
        placements = ", ".join(f'"{text}"' for text in self.results(match[1], match[2], shapes))
        if not placements:
            return line
        start = match.start(2)
        return f"{line[:start]}autoshard.placement = [{placements}], {line[start:]}"


def report(label: str, path: Path, *options: str) -> None:
    run = compile_graph(path, "--emit=json", *options)
    if not run.output:
        peak = int(re.findall(r"\((\d+) bytes\)", run.errors)[0])
        print(f"  {label:22} {'does not fit':>12} {peak / GIB:7.1f}")
        return
    plan = run.plan
    print(f"  {label:22} {plan['step_seconds']:12.4f} {plan['peak_bytes'] / GIB:7.1f}")


def compare(name: str, corpus: Path) -> None:
    path, mesh = archive(name, corpus), MESHES[name]
    print(f"{name} on {mesh}\n  {'plan':22}       step s     GiB")
    report("autoshard", path, "--mesh", mesh)
    text = compile_graph(path, "--pass-pipeline=builtin.module()").output
    batch, length = map(int, re.findall(r"tensor<(\d+)x(\d+)xi64>", text)[0])
    with tempfile.TemporaryDirectory() as folder:
        pinned = Path(folder) / "pinned.mlir"
        for baseline in BASELINES:
            pinner = Pinner(baseline, mesh.count("="), batch, length)
            pinned.write_text("\n".join(map(pinner.pin, text.splitlines())))
            report(baseline.name, pinned, "--mesh", mesh, *pinner.options())
            report("  with ops left free", path, "--mesh", mesh, *pinner.options())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=LLAMAS, help=", ".join(LLAMAS))
    add_folder_option(parser)
    options = parser.parse_args()
    for name in options.graphs:
        compare(name, options.corpus)


if __name__ == "__main__":
    main()

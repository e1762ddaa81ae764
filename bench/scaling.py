"""How planning grows with the graph and the mesh: scripts/python bench/scaling.py."""

import argparse
import random
import tempfile
from pathlib import Path

from compiler import Run, compile_graph
from graphs import add_folder_option, archive

TOKENS, WIDTH, OPS_PER_BLOCK = 16384, 2048, 14


class Writer:
    """Writes the training graph of a stack of residual MLP blocks."""

    def __init__(self) -> None:
        self.types: dict[str, str] = {}
        self.arguments: list[str] = []
        self.lines: list[str] = []
        self.results: list[tuple[str, str]] = []
        self.attributes = ""

    def value(self, *shape: int) -> str:
        name = f"%v{len(self.types)}"
        self.types[name] = f"tensor<{shape[0]}x{shape[1]}xbf16>"
        return name

    def argument(self, role: str, *shape: int) -> str:
        name = self.value(*shape)
        self.arguments.append(f'{name}: {self.types[name]} {{autoshard.role = "{role}"}}')
        return name

    def op(self, kind: str, operands: list[str], *shape: int) -> str:
        name = self.value(*shape)
        types = ", ".join(self.types[operand] for operand in operands)
        self.lines.append(
            f'  {name} = "aten.{kind}"({", ".join(operands)}) {{{self.attributes}}}'
            f" : ({types}) -> {self.types[name]}"
        )
        return name

    def text(self, hidden_widths: list[int]) -> str:
        x, saved = self.argument("input", TOKENS, WIDTH), []
        for hidden in hidden_widths:
            up = self.argument("parameter", WIDTH, hidden)
            down = self.argument("parameter", hidden, WIDTH)
            before = self.op("mm", [x, up], TOKENS, hidden)
            after = self.op("silu", [before], TOKENS, hidden)
            saved.append((hidden, x, up, down, before, after))
            x = self.op(
                "add.Tensor", [x, self.op("mm", [after, down], TOKENS, WIDTH)], TOKENS, WIDTH
            )
        self.results.append((x, ""))
        self.attributes, grad = "autoshard.backward", x
        for index, (hidden, x, up, down, before, after) in reversed(list(enumerate(saved))):
            self.gradient(2 + 2 * index, after, grad, hidden, WIDTH)
            inner = self.op("mm", [grad, self.op("t", [down], WIDTH, hidden)], TOKENS, hidden)
            inner = self.op("silu_backward", [inner, before], TOKENS, hidden)
            self.gradient(1 + 2 * index, x, inner, WIDTH, hidden)
            outer = self.op("mm", [inner, self.op("t", [up], hidden, WIDTH)], TOKENS, WIDTH)
            grad = self.op("add.Tensor", [grad, outer], TOKENS, WIDTH)
        results = ", ".join(f"{self.types[name]} {{{note}}}" for name, note in self.results)
        names = [name for name, _ in self.results]
        returned = f"{', '.join(names)} : {', '.join(map(self.types.__getitem__, names))}"
        head = f"func.func @main({', '.join(self.arguments)}) -> ({results}) {{"
        return "\n".join([head, *self.lines, f"  return {returned}", "}\n"])

    def gradient(self, argument: int, x: str, grad: str, rows: int, columns: int) -> None:
        value = self.op("mm", [self.op("t", [x], rows, TOKENS), grad], rows, columns)
        self.results.append((value, f'autoshard.role = "gradient", autoshard.of = {argument}'))


def quickest(path: Path, *options: str) -> Run:
    runs = (compile_graph(path, *options, "--emit=python") for _ in range(2))
    return min(runs, key=lambda run: run.seconds)


def report(label: str, small: Run, large: Run) -> None:
    if not (small.output and large.output):
        raise SystemExit(small.errors + large.errors)
    print(
        f"{label:36} {small.seconds:6.2f} s {small.megabytes:5.0f} MB"
        f" {large.seconds:6.2f} s {large.megabytes:5.0f} MB"
        f"  x{large.seconds / small.seconds:.1f} time,"
        f" x{large.megabytes / small.megabytes:.1f} memory"
    )


def report_graphs(op_count: int) -> None:
    draw = random.Random(0)
    widths = {"repeated": lambda: 8192, "all different": lambda: 8 * draw.randrange(256, 32768)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.mlir"
        for label, width in widths.items():
            runs = []
            for count in (op_count, 10 * op_count):
                path.write_text(Writer().text([width() for _ in range(count // OPS_PER_BLOCK)]))
                runs.append(quickest(path, "--mesh", "dp=8,tp=8", "--memory-limit", "1000TiB"))
            report(f"{op_count} ops, x10, blocks {label}", *runs)


def report_meshes(corpus: Path) -> None:
    path = archive("llama3-405b", corpus)
    small = quickest(path, "--mesh", "dp=16,cp=4,tp=8")
    for mesh in "dp=512,cp=4,tp=8", "dp=16,cp=128,tp=8":
        report(f"llama3-405b, {mesh}", small, quickest(path, "--mesh", mesh))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=26000, help="in the smaller graph")
    add_folder_option(parser)
    options = parser.parse_args()
    report_graphs(options.ops)
    report_meshes(options.corpus)


if __name__ == "__main__":
    main()

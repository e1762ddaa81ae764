"""Measures the native program's speed-up on several ranks over one, for a large MLP.

The plan is the search's own, for the `cpu` preset. Runs on one rank and on several alternate, and
each figure is the shortest of all its runs.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MPIRUN = [
    "mpirun",
    "--allow-run-as-root",
    "--mca",
    "btl",
    "self,vader",
    "--mca",
    "oob_tcp_if_include",
    "lo",
]
TARGET = 1.6


def write_mlp(batch: int, width: int, hidden: int) -> str:
    x, h = f"tensor<{batch}x{width}xf32>", f"tensor<{batch}x{hidden}xf32>"
    up, down = f"tensor<{width}x{hidden}xf32>", f"tensor<{hidden}x{width}xf32>"
    return f"""
        func.func @main(%x: {x}, %up: {up}, %down: {down}) -> {x} {{
          %wide = arith.constant dense<0.0> : {h}
          %narrow = arith.constant dense<0.0> : {x}
          %h = linalg.matmul ins(%x, %up : {x}, {up}) outs(%wide : {h}) -> {h}
          %active = arith.maximumf %h, %wide : {h}
          %y = linalg.matmul ins(%active, %down : {h}, {down}) outs(%narrow : {x}) -> {x}
          return %y : {x}
        }}"""


def measure(model: Path, ranks: int, options: list[str]) -> float:
    command = [*MPIRUN, "-n", str(ranks), str(ROOT / "build/bin/autoshard-run"), str(model)]
    command += ["--mesh", f"x={ranks}", "--cluster", "cpu", "--repeat", "5", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    seconds = re.search(r"(\S+) s\b", result.stdout)
    if result.returncode or not seconds:
        raise SystemExit(result.stderr)
    return float(seconds[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--sizes", type=int, nargs=3, default=[512, 1024, 4096], metavar="N")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    batch, width, hidden = args.sizes
    # Every rank starts with the whole input and ends with the whole output.
    edges = ["--place", "arg0=R", "--place", "out0=R"]
    plans = {
        "searched": ["--verify", *edges],
        "tensor parallel": ["--verify", *edges, "--place", "arg1=S(1)", "--place", "arg2=S(0)"],
    }
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "mlp.mlir"
        model.write_text(write_mlp(batch, width, hidden))
        rounds = [
            [measure(model, 1, []), *(measure(model, args.ranks, plan) for plan in plans.values())]
            for _ in range(args.rounds)
        ]
    alone, *sharded = (min(column) for column in zip(*rounds, strict=True))
    print(f"1 rank: {alone:.3f} s, {4e-9 * batch * width * hidden / alone:.1f} GFLOP/s")
    for name, seconds in zip(plans, sharded, strict=True):
        print(f"{args.ranks} ranks, {name}: {seconds:.3f} s, {alone / seconds:.2f}x")
    if args.ranks == 2 and alone / sharded[0] < TARGET:
        raise SystemExit(f"the speed-up is under {TARGET}x")


if __name__ == "__main__":
    main()

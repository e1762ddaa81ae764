"""Time, memory and quality of planning: scripts/python bench/planning.py [GRAPH ...]."""

import argparse
import re
from pathlib import Path
from typing import Any

from compiler import GIB, LLAMAS, MESHES, compile_graph
from graphs import add_folder_option, archive


def gap(plan: dict[str, Any]) -> float:
    return float(plan["step_seconds"] / plan["step_bound_seconds"] - 1)


def report_graphs(names: list[str], corpus: Path) -> None:
    print("From archive to per-rank Python program")
    print(f"{'graph':12} {'mesh':16} seconds  cpu s     MB     gap   step s    GiB  no rule")
    for name in names:
        path, mesh = archive(name, corpus), MESHES[name]
        run = compile_graph(path, "--mesh", mesh, "--emit=python")
        line = f"{name:12} {mesh:16} {run.seconds:7.2f} {run.cpu_seconds:6.2f} {run.megabytes:6.0f}"
        if not run.output:
            print(line, run.errors)
            continue
        plan = compile_graph(path, "--mesh", mesh, "--emit=json").plan
        print(
            f"{line} {gap(plan):7.2%} {plan['step_seconds']:8.4f}"
            f" {plan['peak_bytes'] / GIB:6.1f} {sum(plan['unsharded_ops'].values()):8}"
        )


def report_limits(name: str, corpus: Path) -> None:
    path, options = archive(name, corpus), ["--mesh", MESHES[name], "--emit=json"]
    refusal = compile_graph(path, *options, "--memory-limit", "1").errors
    smallest = int(re.findall(r"\((\d+) bytes\)", refusal)[0])
    print(f"\n{name} from 80 GiB down to the smallest limit that fits")
    print("limit GiB  peak GiB   step s     gap  seconds")
    for step in range(9, -1, -1):
        limit = round(smallest * (80 * GIB / smallest) ** (step / 9))
        run = compile_graph(path, *options, "--memory-limit", str(limit))
        if not run.output:
            print(f"{limit / GIB:9.2f}  does not fit")
            continue
        plan = run.plan
        print(
            f"{limit / GIB:9.2f} {plan['peak_bytes'] / GIB:9.2f} {plan['step_seconds']:8.4f}"
            f" {gap(plan):7.2%} {run.seconds:8.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=LLAMAS, help=", ".join(MESHES))
    add_folder_option(parser)
    options = parser.parse_args()
    report_graphs(options.graphs, options.corpus)
    if "llama3-8b" in options.graphs:
        report_limits("llama3-8b", options.corpus)


if __name__ == "__main__":
    main()

"""Times HiGHS beside autoshard-solve on one problem in the IOPDDL format.

    autoshard-opt MODEL.pt2 --mesh dp=8 --emit=problem -o problem.json
    scripts/python bench/highs.py problem.json

HiGHS gets the usual integer program: a binary for each strategy, a variable for each allowed pair
on an edge whose sums match its ends, and a running total of memory for each time.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import highspy

ROOT = Path(__file__).resolve().parent.parent
SOLVE = ROOT / "build/bin/autoshard-solve"
FORBIDDEN = 10**18
ROW = "{:18}{:>10}{:>18}{:>18}"

Terms = list[tuple[int, float]]


@dataclass
class Program:
    """Variables lie in [0, upper], and every row is an equation."""

    costs: list[float] = field(default_factory=list)
    uppers: list[float] = field(default_factory=list)
    rows: list[tuple[Terms, float]] = field(default_factory=list)
    binary_count: int = 0

    def add_variable(self, cost: int, upper: float = 1) -> int:
        self.costs.append(cost if cost < FORBIDDEN else 0)
        self.uppers.append(upper if cost < FORBIDDEN else 0)
        return len(self.costs) - 1


def add_edge(program: Program, first: list[int], second: list[int], costs: list[int]) -> None:
    by_row: list[Terms] = [[(variable, -1)] for variable in first]
    by_column: list[Terms] = [[(variable, -1)] for variable in second]
    for index, cost in enumerate(costs):
        if cost < FORBIDDEN:
            pair = program.add_variable(cost)
            by_row[index // len(second)].append((pair, 1))
            by_column[index % len(second)].append((pair, 1))
    program.rows += [(terms, 0) for terms in by_row + by_column]


def add_memory(program: Program, nodes: Any, strategies: list[list[int]], limit: int) -> None:
    mebibyte = 1 << 20
    changes: defaultdict[int, Terms] = defaultdict(list)
    for (start, end), usages, variables in zip(
        nodes["intervals"], nodes["usages"], strategies, strict=True
    ):
        for variable, size in zip(variables, usages, strict=True):
            if start < end and size:
                changes[start].append((variable, size / mebibyte))
                changes[end].append((variable, -size / mebibyte))
    before: Terms = []
    for moment in sorted(changes):
        total = program.add_variable(0, limit / mebibyte)
        program.rows.append(([*before, *changes[moment], (total, -1)], 0))
        before = [(total, 1)]


def build_program(problem: Any) -> Program:
    program = Program()
    nodes, edges = problem["nodes"], problem["edges"]
    strategies = [[program.add_variable(cost) for cost in costs] for costs in nodes["costs"]]
    program.binary_count = len(program.costs)
    program.rows += [([(variable, 1) for variable in node], 1) for node in strategies]
    for (first, second), costs in zip(edges["nodes"], edges["costs"], strict=True):
        add_edge(program, strategies[first], strategies[second], costs)
    if problem.get("usage_limit") is not None:
        add_memory(program, nodes, strategies, problem["usage_limit"])
    return program


def run_highs(program: Program, limit_seconds: float) -> tuple[float, float, float]:
    """Returns the seconds taken, not counting building the program, the cost and the bound."""
    scale = max(1.0, max(program.costs) / 1e6)
    count, binaries = len(program.costs), program.binary_count
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("time_limit", limit_seconds)
    highs.addVars(count, [0] * count, program.uppers)
    highs.changeColsCost(count, list(range(count)), [cost / scale for cost in program.costs])
    highs.changeColsIntegrality(binaries, list(range(binaries)), [1] * binaries)
    for terms, total in program.rows:
        highs.addRow(total, total, len(terms), *map(list, zip(*terms, strict=True)))
    start = time.monotonic()
    highs.run()
    info = highs.getInfo()
    seconds = time.monotonic() - start
    return seconds, info.objective_function_value * scale, info.mip_dual_bound * scale


def run_ours(path: Path, limit_seconds: float) -> tuple[float, float, float]:
    """Returns the seconds taken, parsing included, the cost and the bound."""
    start = time.monotonic()
    answer = subprocess.check_output([SOLVE, path, str(limit_seconds)], text=True)
    seconds = time.monotonic() - start
    found = re.search(r"cost (\d+), bound (\d+)", answer)
    return (seconds, float(found[1]), float(found[2])) if found else (seconds, math.inf, 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problem", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="limit for autoshard-solve")
    parser.add_argument("--highs-seconds", type=float, default=300, help="limit for HiGHS")
    arguments = parser.parse_args()
    if not arguments.problem.is_file():
        parser.error(f"{arguments.problem} is not a file")

    ours = run_ours(arguments.problem, arguments.seconds)
    program = build_program(json.loads(arguments.problem.read_text())["problem"])
    theirs = run_highs(program, arguments.highs_seconds)
    print(f"{len(program.costs)} variables, {len(program.rows)} rows")
    print(ROW.format("solver", "seconds", "cost", "bound"))
    for name, (seconds, cost, bound) in (("autoshard-solve", ours), ("HiGHS", theirs)):
        print(ROW.format(name, f"{seconds:.2f}", f"{cost:.0f}", f"{bound:.0f}"))
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Checks the tuner against what a user could ask for: scripts/python bench/tuning.py [PART ...].

rivals  pins, tags, lower limits and flattened meshes, each against the default's step
jobs    the batches of published runs, with --devices
"""

import argparse
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compiler import GIB, compile_graph
from graphs import add_folder_option, archive

PAIRS = {
    "gpt2": ["dp=8", "dp=64", "dp=2,tp=4", "dp=4,tp=8", "dp=8,tp=8", "dp=16,tp=2", "dp=32,tp=8"],
    "llama3-8b": [
        "dp=16",
        "dp=4,tp=4",
        "dp=4,tp=8",
        "dp=8,tp=8",
        "dp=16,tp=4",
        "dp=16,tp=8",
        "dp=64,tp=8",
    ],
    "llama3-70b": ["dp=8,tp=8", "dp=16,tp=4", "dp=16,tp=8", "dp=32,tp=8"],
    "llama3-405b": ["dp=64,tp=8"],
    "deepseek-v3": ["dp=16,ep=32"],
}
JOBS = {"llama3-8b-128x8k": 8, "llama3-70b-128x8k": 64, "llama3-405b-2048x8k": 8192}


def list_rivals(name: str, mesh: str, peak_bytes: int) -> Iterator[list[str]]:
    sizes = [int(axis.split("=")[1]) for axis in mesh.split(",")]
    blocks = "path:*.h.*" if name == "gpt2" else "path:*.layers.*"
    inner = ["R"] * (len(sizes) - 1)
    placements = [["R", *inner], ["S(0)"] * len(sizes), [*inner, "S(0)"], ["S(0)", *inner]]
    for placement in dict.fromkeys(map(",".join, placements)):
        yield ["--mesh", mesh, "--place", f"*proj.weight={placement}"]
    for tag in "fully_shard", "fully_shard@dp", "recompute":
        yield ["--mesh", mesh, "--tag", f"{tag}={blocks}"]
    for share in 0.9, 0.6:
        yield ["--mesh", mesh, "--memory-limit", str(int(peak_bytes * share))]
    if len(sizes) > 1:
        yield ["--mesh", f"dp={math.prod(sizes)}"]


def compare(name: str, mesh: str, corpus: Path) -> str:
    path = archive(name, corpus)
    default = compile_graph(path, "--mesh", mesh, "--emit=json").plan
    step, bound = default["step_seconds"], default["step_bound_seconds"]
    runs = [
        (compile_graph(path, *options, "--emit=json"), options)
        for options in list_rivals(name, mesh, default["peak_bytes"])
    ]
    steps = [(run.plan["step_seconds"], options) for run, options in runs if run.output]
    under = sum(seconds < bound for seconds, options in steps if options[1] == mesh)
    under += sum(r.plan["step_seconds"] < r.plan["step_bound_seconds"] for r, _ in runs if r.output)
    best, options = min(steps, default=(step, ["none", "fits"]))
    return (
        f"{name:12} {mesh:12} {step:8.4f} {step / bound - 1:7.1%} {under + (step < bound):6}"
        f" {best / step - 1:+8.1%}  {' '.join(options[2:] or options)}"
    )


def report_rivals(corpus: Path, graphs: list[str], workers: int) -> None:
    print("Predicted steps, the gap to the bound, the plans under it, and the fastest rival")
    print(f"{'graph':12} {'mesh':12}   step s     gap  under    rival")
    pairs = [(name, mesh) for name in graphs for mesh in PAIRS[name]]
    for name in graphs:
        archive(name, corpus)
    with ThreadPoolExecutor(workers) as pool:
        for line in pool.map(lambda pair: compare(pair[0], pair[1], corpus), pairs):
            print(line, flush=True)


def report_jobs(folder: Path) -> None:
    print("Measured time and memory of the command, and its predictions")
    print(f"{'job':20} seconds     MB  {'mesh':18} cuts   step s  recomputed  MFU    GiB")
    for name, devices in JOBS.items():
        options = f"--devices={devices}", "--optimizer=adamw+master", "--emit=json"
        run = compile_graph(archive(name, folder), *options)
        line = f"{name:20} {run.seconds:7.1f} {run.megabytes:6.0f}"
        if not run.output:
            print(line, run.errors)
            continue
        plan = run.plan
        print(
            f"{line}  {plan['mesh']:18} {plan['microbatches']:4} {plan['step_seconds']:8.2f}"
            f" {plan['recomputed_seconds']:11.2f} {plan['mfu']:4.0%}"
            f" {plan['peak_bytes'] / GIB:6.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rivals", "jobs"])
    parser.add_argument("--graphs", nargs="*", default=list(PAIRS), choices=PAIRS)
    add_folder_option(parser)
    parser.add_argument("--workers", type=int, default=2, help="for rivals, which is not timed")
    options = parser.parse_args()
    if "rivals" in options.parts:
        report_rivals(options.corpus, options.graphs, options.workers)
    if "jobs" in options.parts:
        report_jobs(options.corpus)


if __name__ == "__main__":
    main()

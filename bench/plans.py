"""Saves and applies plans: scripts/python bench/plans.py [GRAPH ...] [--random N] [--devices].

Each plan, given alone, must give the same MLIR and the same Python as the run that saved it.
"""

import argparse
import tempfile
from pathlib import Path

from compiler import MESHES, compile_graph
from graphs import add_folder_option, archive

TINY_MESHES = ("dp=2,tp=2", "x=3")
UNLIMITED = "--memory-limit=1000PiB"


def round_trip(path: Path, *options: str) -> str:
    saving = compile_graph(path, *options, "--emit=plan")
    if not saving.output:
        return "does not fit"
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder) / "plan.xml"
        plan.write_text(saving.output)
        for form in ("--emit=python", "--emit=mlir"):
            searched = compile_graph(path, *options, form)
            applied = compile_graph(path, "--plan", str(plan), form)
            if applied.output != searched.output or "not the plan" in applied.errors:
                raise SystemExit(f"{path} {' '.join(options)} {form}: the programs differ")
    size = f"{saving.output.count(chr(10)):6} lines {len(saving.output) / 1000:7.1f} kB"
    return f"same {size}; CPU {searched.cpu_seconds:.2f} s, {applied.cpu_seconds:.2f} s with --plan"


def check(name: str, path: Path, mesh: str, random_plans: int) -> None:
    for seed in range(random_plans + 1):
        random = [f"--random-plan={seed}", UNLIMITED] if seed else []
        label = f"random {seed}" if seed else "searched"
        result = round_trip(path, "--mesh", mesh, *random)
        print(f"{name:18} {mesh:16} {label:9} {result}", flush=True)


def choose_mesh(path: Path) -> None:
    chosen = compile_graph(path, "--devices=64", "--emit=json", "--quiet")
    print(f"{chosen.errors}{chosen.seconds:.1f} s, {chosen.cpu_seconds:.1f} s of CPU")
    for mesh in ("dp=64", "dp=8,tp=8"):
        usual = compile_graph(path, "--mesh", mesh, "--emit=json").plan
        ratio = chosen.plan["step_seconds"] / usual["step_seconds"]
        print(f"the step is {ratio:.3f} of that on {mesh}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(MESHES), help=", ".join(MESHES))
    add_folder_option(parser)
    parser.add_argument("--tiny", type=Path, nargs="*", default=[], help="small archives to add")
    parser.add_argument("--random", type=int, default=1, help="random plans for each graph")
    parser.add_argument("--devices", action="store_true", help="time --devices 64 on llama3-8b")
    options = parser.parse_args()
    if options.devices:
        choose_mesh(archive("llama3-8b", options.corpus))
        return
    for name in options.graphs:
        check(name, archive(name, options.corpus), MESHES[name], options.random)
    for path in options.tiny:
        for mesh in TINY_MESHES:
            check(path.stem, path, mesh, options.random)


if __name__ == "__main__":
    main()

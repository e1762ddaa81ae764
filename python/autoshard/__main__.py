"""The command line: `python -m autoshard verify`, `calibrate` and `selftest`."""

import argparse
import json
import math
import re
import signal
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ._compile.compiler import CompilerError, run_compiler

_MOST_FAULTS_SHOWN = 5
_UNIT_SECONDS = {"": 1, "s": 1, "sec": 1, "ms": 1e-3, "m": 60, "min": 60, "h": 3600}


def main(argv: Sequence[str]) -> int:
    options, compiler_options = _parse(argv)
    if options.command == "calibrate":
        return _calibrate(options.output)
    if options.command == "selftest":
        return _selftest(options.cluster, options.compile)
    try:
        if options.program:
            programs = {str(options.program): options.program.read_text("utf-8", "replace")}
        else:
            programs = _compile_plans(options, compiler_options)
    except CompilerError as error:
        print(error, file=sys.stderr)
        return error.status
    except OSError as error:
        print(f"error: {error.filename}: {error.strerror}", file=sys.stderr)
        return 1
    return _verify(options, programs)


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="python -m autoshard", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "calibrate",
        allow_abbrev=False,
        help="measure this machine, and write a cluster file",
        description="Times kernels and collectives on all ranks at once. Start it with torchrun, "
        "as you start training.",
    ).add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the cluster")
    selftest = commands.add_parser(
        "selftest",
        allow_abbrev=False,
        help="check numbers, time and memory on this machine",
        description="Trains a small model on all ranks, compares it with one device, and prints "
        "predicted beside measured time and memory. Start it with torchrun.",
    )
    selftest.add_argument("--cluster", metavar="PRESET|FILE", help="predict for this hardware")
    selftest.add_argument("--compile", action="store_true", help="run the compute through Inductor")
    verify = commands.add_parser(
        "verify",
        allow_abbrev=False,
        help="check sharded programs against PyTorch",
        description="Compiles an archive, runs it on local ranks, and compares every output on "
        "every rank with PyTorch's own. Other options, given after the archive, go to "
        "autoshard-opt.",
    )
    add = verify.add_argument
    add("archive", type=Path, metavar="MODEL.pt2", help="an archive with weights and inputs")
    add(
        "--mesh",
        action="append",
        default=[],
        metavar="NAME=N,...",
        help="mesh axes, outermost first",
    )
    add(
        "--plan",
        action="append",
        default=[],
        metavar="FILE",
        help="try this saved plan, on its mesh",
    )
    add("--plans", type=int, default=0, metavar="N", help="also try the random plans 1 to N")
    add("--random-plan", metavar="SEED", help="try this random plan in place of the searched one")
    add("--program", type=Path, metavar="FILE", help="check this emitted file; compile nothing")
    add("--timeout", type=_seconds, default="120s", metavar="TIME", help="a plan's (%(default)s)")
    add(
        "--import",
        dest="ops",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module, .py file or .so that defines the model's own ops",
    )
    options, others = parser.parse_known_args(argv)
    if options.command != "verify":
        return parser.parse_args(argv), []
    if options.plans < 0:
        verify.error("--plans cannot be negative")
    if not 0 < options.timeout <= 1e6:
        verify.error("--timeout must be more than 0 and at most 1000000")
    if options.program and (options.plans or options.random_plan or options.plan or others):
        verify.error("--program is already compiled, so it takes no options for the compiler")
    for option in others:
        if option.partition("=")[0] in ("-o", "--output", "--emit", "--emit-bytecode", "--rank"):
            verify.error(f"{option} is not for verify, which runs one Python program on all ranks")
    return options, others


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(.*?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNIT_SECONDS:
        raise argparse.ArgumentTypeError(f"expected a time such as 90s or 5min, not '{text}'")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def _calibrate(path: Path) -> int:
    from ._calibrate.calibrate import calibrate
    from ._runtime.launch import LaunchError

    try:
        calibrate(path)
    except LaunchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _selftest(cluster: str | None, compiles: bool) -> int:
    from ._selftest.selftest import selftest

    try:
        return int(not selftest(cluster, compiles))
    except CompilerError as error:
        print(error, file=sys.stderr)
        return error.status


def _compile_plans(options: argparse.Namespace, others: Sequence[str]) -> dict[str, str]:
    warned = set()

    def compile_plan(*words: str) -> str:
        text, warnings = run_compiler(options.archive, [*others, *words])
        if warnings not in warned:
            warned.add(warnings)
            sys.stderr.write(warnings)
        return text

    mesh = [f"--mesh={text}" for text in options.mesh]
    first = [*mesh, *(f"--plan={path}" for path in options.plan)]
    name = "saved plan" if options.plan else "searched plan"
    if options.random_plan is not None:
        name = f"random plan {options.random_plan}"
        first += ["--random-plan", options.random_plan]
    programs = {name: compile_plan(*first, "--emit=python")}
    if options.plans and options.plan and not mesh:
        mesh = ["--mesh", json.loads(compile_plan(*first, "--emit=json"))["mesh"]]
    for seed in map(str, range(1, options.plans + 1)):
        if seed != options.random_plan:
            programs[f"random plan {seed}"] = compile_plan(
                *mesh, "--random-plan", seed, "--emit=python"
            )
    return programs


def _verify(options: argparse.Namespace, programs: dict[str, str]) -> int:
    # PyTorch takes seconds to import, and a usage or compiler error should not wait for it.
    import torch

    from ._runtime.launch import LaunchError, import_ops
    from ._verify.verify import load_program, verify_programs

    torch.set_num_threads(1)
    status = 0
    try:
        import_ops(options.ops)
        axes = load_program(next(iter(programs.values())))["MESH"]
        mesh = ",".join(f"{name}={size}" for name, size in axes.items())
        for given in options.mesh:
            if options.program and given.replace(" ", "") != mesh:
                raise LaunchError(f"{options.program} is for the mesh {mesh}, not {given}")
        count = math.prod(axes.values())
        pairs = [(options.archive, text) for text in programs.values()]
        for name, faults in zip(programs, verify_programs(pairs, options.timeout), strict=True):
            verdict = "FAILED" if faults else "ok"
            print(f"{name}: {verdict} on {count} rank{'s' * (count != 1)}", flush=True)
            if faults:
                status = 1
                _print_faults(faults)
    except LaunchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return status


def _print_faults(faults: Sequence[str]) -> None:
    lines = list(faults[:_MOST_FAULTS_SHOWN])
    if len(faults) > len(lines):
        lines.append(f"and {len(faults) - len(lines)} more")
    print(textwrap.indent("\n".join(lines), "  "), flush=True)


if __name__ == "__main__":
    # Unwinding ends the ranks and the compiler, which would otherwise outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main(sys.argv[1:]))

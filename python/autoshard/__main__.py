"""The command line: `python -m autoshard verify`."""

import argparse
import math
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ._compile.compiler import CompilerError, run_compiler

_MOST_FAULTS_SHOWN = 5


def main(argv: Sequence[str]) -> int:
    options, compiler_options = _parse(argv)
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
    verify = parser.add_subparsers(dest="command", required=True).add_parser(
        "verify",
        allow_abbrev=False,
        help="check sharded programs against PyTorch",
        description="Compiles an archive, runs it on local ranks, and compares every output on "
        "every rank with PyTorch's own. Other options, given after the archive, go to "
        "autoshard-opt.",
    )
    add = verify.add_argument
    add("archive", type=Path, metavar="MODEL.pt2", help="an archive with weights and inputs")
    add("--mesh", metavar="NAME=N,...", help="mesh axes, outermost first")
    add("--plans", type=int, default=0, metavar="N", help="also try the random plans 1 to N")
    add("--random-plan", metavar="SEED", help="try this random plan in place of the searched one")
    add("--program", type=Path, metavar="FILE", help="check this emitted file; compile nothing")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each plan (%(default)s)")
    options, others = parser.parse_known_args(argv)
    if options.plans < 0:
        verify.error("--plans cannot be negative")
    if not 0 < options.timeout <= 1e6:
        verify.error("--timeout must be more than 0 and at most 1000000")
    if options.program and (options.plans or options.random_plan or others):
        verify.error("--program is already compiled, so it takes no options for the compiler")
    if not options.program and not options.mesh:
        verify.error("--mesh is required")
    for option in others:
        if option.partition("=")[0] in ("-o", "--emit", "--rank"):
            verify.error(f"{option} is not for verify, which runs one Python program on all ranks")
    return options, others


def _compile_plans(options: argparse.Namespace, others: Sequence[str]) -> dict[str, str]:
    programs = {}
    warned = set()
    for seed in dict.fromkeys([options.random_plan, *map(str, range(1, options.plans + 1))]):
        name = "searched plan" if seed is None else f"random plan {seed}"
        choice = [] if seed is None else ["--random-plan", seed]
        programs[name], warnings = run_compiler(
            options.archive, ["--mesh", options.mesh, *others, *choice, "--emit=python"]
        )
        if warnings not in warned:
            warned.add(warnings)
            sys.stderr.write(warnings)
    return programs


def _verify(options: argparse.Namespace, programs: dict[str, str]) -> int:
    # PyTorch takes seconds to import, and a usage or compiler error should not wait for it.
    import torch

    from ._runtime.launch import LaunchError
    from ._verify.verify import load_program, verify_programs

    torch.set_num_threads(1)
    status = 0
    try:
        axes = load_program(next(iter(programs.values())))["MESH"]
        mesh = ",".join(f"{name}={size}" for name, size in axes.items())
        if options.program and options.mesh not in (None, mesh):
            raise LaunchError(f"{options.program} is for the mesh {mesh}, not {options.mesh}")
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
    sys.exit(main(sys.argv[1:]))

"""Runs emitted programs on local ranks, and checks every rank's results against PyTorch's.

Archives are loaded and run once, before the ranks fork. Each rank then compares its own shard or
replica of each result, so that a replica cannot hide behind another rank's.
"""

import functools
import itertools
import linecache
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from .._runtime.launch import Archive, Argument, LaunchError, Result, run_program
from .._runtime.mesh import GroupCache
from .._runtime.placement import merge_factors, parse_placement
from .._runtime.sizes import Sizes, evaluate_shape
from .._runtime.transport import open_transport
from .ranks import DEFAULT_TIMEOUT_SECONDS, RankError, step_on_ranks
from .reference import Reference, describe_difference, find_tolerance

_program_numbers = itertools.count()


def verify_programs(
    pairs: Iterable[tuple[Path | str, str]], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> Iterator[list[str]]:
    """Yields what is wrong with each (archive, program text), in order: nothing if it agrees.

    Consecutive programs for the same number of ranks share one start of the ranks. If a rank raises
    an exception, dies or hangs, that program fails and the next gets new ranks. Raises LaunchError
    if an archive or a program cannot be loaded, or if they do not belong together.
    """

    @functools.cache
    def load(path: Path) -> tuple[Archive, Reference]:
        archive = Archive(path)
        return archive, Reference(archive)

    checks = [_Check(text, *load(Path(path))) for path, text in pairs]
    for count, group in itertools.groupby(checks, lambda check: math.prod(check.axes.values())):
        pending = list(group)
        while pending:
            steps = functools.partial(_run_checks, tuple(pending))
            try:
                for by_rank in step_on_ranks(count, steps, timeout_seconds):
                    yield pending.pop(0).faults + _merge_ranks(by_rank)
            except RankError as error:
                if not pending:
                    raise
                yield [*pending.pop(0).faults, str(error)]


def load_program(text: str) -> dict[str, Any]:
    """Imports the text of an emitted file, and returns its top-level names."""
    filename = f"<program {next(_program_numbers)}>"
    # Tracebacks can then quote the program's lines.
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    names: dict[str, Any] = {"__name__": "autoshard_program"}
    try:
        exec(compile(text, filename, "exec"), names)
    except Exception as error:
        raise LaunchError(f"cannot import the program: {type(error).__name__}: {error}") from error
    for name in ("MESH", "ARGUMENTS", "RESULTS", "Mesh", "program"):
        if name not in names:
            raise LaunchError(f"the program has no {name}: is it the output of --emit=python?")
    return names


class _Check:
    """One program and its right results. `faults` are those that show without running it."""

    def __init__(self, text: str, archive: Archive, reference: Reference) -> None:
        names = load_program(text)
        self.axes: dict[str, int] = names["MESH"]
        self._mesh_class = names["Mesh"]
        self._program: Callable[..., Any] = names["program"]
        self._archive = archive
        self._arguments = [Argument(*row) for row in names["ARGUMENTS"]]
        self._results = [Result(*row) for row in names["RESULTS"]]
        self._sizes = archive.find_sizes(self._arguments, Sizes(*names.get("SIZES", ())))
        self.faults = reference.list_missing(self._results, self._arguments)
        self._expected: dict[int, tuple[torch.Tensor, float]] = {}
        for index, result in enumerate(self._results):
            whole = reference.expect(result, self._arguments)
            shape = merge_factors(evaluate_shape(result.shape, self._sizes))
            if whole is None:
                self.faults.append(f"{self._label(result)} is no output of the archive")
            elif whole.dtype != result.dtype or not (
                whole.shape == shape or reference.depends_on_data(result)
            ):
                self.faults.append(
                    f"{self._label(result)} is declared {result.dtype} {list(shape)}, "
                    f"not {whole.dtype} {list(whole.shape)}"
                )
            else:
                self._expected[index] = whole, find_tolerance(whole)

    def run(self, groups: GroupCache) -> dict[str, str]:
        """Runs on a rank, and describes each result that is wrong there."""
        mesh = self._mesh_class(self.axes, groups)
        mesh.sizes, mesh.open_transport = self._sizes, open_transport
        shards = run_program(mesh, self._arguments, self._program, self._archive)
        if len(shards) != len(self._results):
            return {"the program": f"returns {len(shards)} results, not {len(self._results)}"}
        faults = {}
        for index, (whole, tolerance) in self._expected.items():
            result, shard = self._results[index], shards[index]
            kinds = {entry.kind for entry in parse_placement(result.placement)}
            if "P" in kinds:
                # A term means nothing alone. Replicas of the reduced value are still compared.
                shard = mesh.unshard(shard, result.shape, result.placement)
            elif kinds != {"R"}:
                whole = mesh.shard(whole, result.shape, result.placement)
            if difference := describe_difference(shard, whole, tolerance):
                faults[self._label(result)] = difference
        return faults

    def _label(self, result: Result) -> str:
        if result.argument_index is None:
            return result.name
        return f"{result.name} ({result.role} of {self._arguments[result.argument_index].name})"


def _run_checks(checks: Sequence[_Check]) -> Iterator[dict[str, str]]:
    groups: GroupCache = {}
    for check in checks:
        yield check.run(groups)


def _merge_ranks(by_rank: Sequence[dict[str, str]]) -> list[str]:
    """Returns a line for each wrong result, with the first rank's account of it."""
    lines = []
    for label in dict.fromkeys(itertools.chain(*by_rank)):
        first, *others = (rank for rank, faults in enumerate(by_rank) if label in faults)
        also = f"; also wrong on rank {', '.join(map(str, others))}" if others else ""
        lines.append(f"{label} on rank {first} {by_rank[first][label]}{also}")
    return lines

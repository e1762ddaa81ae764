"""Turns a graph and the user's settings into a run of the compiler."""

import dataclasses
import json
import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch.distributed.tensor import Placement

from .._record.archive import write_archive
from .._record.graph import Graph
from .._record.tape import Unrecordable
from .._runtime.placement import parse_placement
from .cache import find_entry, read_entry, write_entry
from .compiler import CompilerError, run_compiler
from .globs import matches
from .rules import Rules, find_rule_file
from .saved_plans import list_stored_options, mark_plan, migrate_plan
from .scratch import scratch_folder
from .tags import keep_tags_that_ran, spell_tags


@dataclasses.dataclass
class Settings:
    """The arguments of `parallelize` that go to the compiler."""

    place: Mapping[str, str | Sequence[Placement]]
    tags: Mapping[type | str, str | Iterable[str]]
    optimizer: str | type | Mapping[str, str | type] | None
    memory_limit: int | float | str | None
    cluster: str | os.PathLike[str] | None
    random_plan: int | None
    plan: str | os.PathLike[str] | None
    rules: Rules | None
    saved_plan: str = ""  # For a later program: a plan file whose settings hold too.
    microbatches: int | str = "auto"
    recompute: str = "auto"
    fused: bool = False
    pipeline: str | None = None
    detected_cluster: str = ""  # The text of a cluster file, if the user has named none.


class Compiled(NamedTuple):
    """All that a rank needs to run a call."""

    text: str
    report: dict[str, Any]
    plan_file: str  # Empty for any call but the first.
    slots: dict[str, int]  # Of the arguments, by name.
    tangents: list[int]  # The outputs that have one.
    gradient_sources: list[set[int]]  # For each gradient, the outputs that it flows from.


class Request(NamedTuple):
    graph: Graph
    axes: Mapping[str, int]
    pins: Mapping[str, str]  # Of what is placed already. They override the user's.
    first: bool = False  # Later programs are planned around the parameters that this one places.
    options: Sequence[str] = ()


def compile_graph(request: Request, settings: Settings) -> Compiled:
    """Raises Unrecordable if the compiler cannot read the graph."""
    graph = request.graph
    mesh = ["--mesh", ",".join(f"{name}={size}" for name, size in request.axes.items())]
    options = mesh + _machine_options(settings) + _tag_options(graph, settings, request.first)
    for glob, placement in _list_pins(request, settings):
        options += ["--place", f"{glob}={placement}"]
    options += ["--keep-reserve", *request.options, *["--keep-plan"] * request.first]
    options += ["--recompute", str(settings.recompute), *["--fused"] * settings.fused]
    options += _pipeline_options(request, settings)
    if has_batch(graph):
        options += ["--microbatches", str(settings.microbatches)]
    for name, role, _ in graph.arguments:
        options += ["--whole-input", name] if role == "input" and name not in request.pins else []
    with scratch_folder() as name:
        folder, start = Path(name), time.perf_counter()
        archive, detected = folder / "model.pt2", folder / "cluster.xml"
        write_archive(graph, archive)
        saved = time.perf_counter()
        if settings.saved_plan:
            options = list_stored_options(settings.saved_plan, folder, graph) + options
        if settings.detected_cluster:
            detected.write_text(settings.detected_cluster, "utf-8")
            options += ["--cluster", str(detected)]
        if settings.rules is not None:
            options += ["--rules", find_rule_file(settings.rules, folder)]
        try:
            result = _compile_with_plan(archive, options, settings.plan if request.first else None)
        except CompilerError as error:
            if not request.first and settings.microbatches not in ("auto", 1):
                # A later call may have fewer rows than that, as at the end of an epoch.
                return compile_graph(request, dataclasses.replace(settings, microbatches="auto"))
            if error.status == 1:
                _check_readable(archive, mesh)
            raise CompilerError(_tidy(str(error), archive, detected), error.status) from None
    report = result.report
    report["setup_seconds"] = {"save": saved - start, "compile": time.perf_counter() - saved}
    if notes := _tidy(result.notes, archive, detected):
        warnings.warn(notes, stacklevel=1)
    slots = {argument.name: argument.slot for argument in graph.arguments}
    tangents = [i for i, r in enumerate(graph.results) if r.role == "output" and r.of]
    return Compiled(
        result.text, report, result.plan_file, slots, tangents, graph.find_gradient_sources()
    )


def _tidy(messages: str, archive: Path, detected_cluster: Path) -> str:
    """The user has written neither file, and needs no list of what the cluster leaves out."""
    lines = messages.replace(f"{archive.parent}/", "").splitlines()
    kept = [x for x in lines if not x.startswith(f"{detected_cluster.name}: note:")]
    return "\n".join(kept).replace(f"{archive.name}: ", "")


def has_batch(graph: Graph) -> bool:
    """Tells whether the graph trains on inputs."""
    trains = any(result.role == "gradient" for result in graph.results)
    return trains and any(argument.role == "input" for argument in graph.arguments)


def _check_readable(archive: Path, mesh: list[str]) -> None:
    """Tells a fault of the graph from one of the user's settings."""
    try:
        run_compiler(archive, [*mesh, "--autoshard-tag", "-o", os.devnull])
    except CompilerError as error:
        if not str(error).startswith(str(archive)):
            return
        cause = str(error).partition("error: ")[2].partition("\n")[0]
        raise Unrecordable(f"gives a graph that the compiler refuses ({cause})") from None


def _compile_with_plan(archive: Path, options: list[str], plan: Any) -> "_Result":
    if plan is None:
        return _compile(archive, options)
    try:
        return _compile(archive, [*options, "--plan", os.fspath(plan)])
    except CompilerError as error:
        migrated = (
            migrate_plan(Path(plan), archive.parent) if "another graph" in str(error) else None
        )
        if migrated is None:
            raise
        try:
            result = _compile(archive, [*options, "--plan", str(migrated)])
        except CompilerError:
            raise error from None
    note = (
        f"{plan} lists other ops than the model runs, as an earlier release's plan may: its "
        "settings and its parameters' placements are kept, and the rest is planned again"
    )
    return result._replace(notes=note)


class _Result(NamedTuple):
    text: str
    report: dict[str, Any]
    plan_file: str
    notes: str


def _compile(archive: Path, options: list[str]) -> _Result:
    entry = find_entry(archive, options)
    if entry and (stored := read_entry(entry)):
        return _Result(*stored)
    result = _run_passes(archive, options)
    if entry:
        write_entry(entry, result)
    return result


def _run_passes(archive: Path, options: list[str]) -> _Result:
    planned = archive.with_name("planned.mlirbc")
    _, notes = run_compiler(archive, [*options, "--emit=bytecode", "-o", str(planned)])
    text, _ = run_compiler(planned, ["--emit=python"])
    report = json.loads(run_compiler(planned, ["--emit=json"])[0])
    is_kept = "--keep-plan" in options
    plan_file = mark_plan(run_compiler(planned, ["--emit=plan"])[0]) if is_kept else ""
    return _Result(text, report, plan_file, notes.replace(f"{archive.parent}/", ""))


def _machine_options(settings: Settings) -> list[str]:
    limit = settings.memory_limit
    values = {
        "--memory-limit": int(limit) if isinstance(limit, float) else limit,
        "--cluster": settings.cluster,
        "--random-plan": settings.random_plan,
    }
    pairs = [(option, str(value)) for option, value in values.items() if value is not None]
    if isinstance(settings.optimizer, Mapping):
        pairs += [
            ("--optimizer", f"{k}={_name_optimizer(v)}") for k, v in settings.optimizer.items()
        ]
    elif settings.optimizer is not None:
        pairs.append(("--optimizer", _name_optimizer(settings.optimizer)))
    return [word for pair in pairs for word in pair]


def _pipeline_options(request: Request, settings: Settings) -> list[str]:
    """To the compiler, R on the pipeline's axis leaves a parameter's stage open."""
    if settings.pipeline is None:
        return []
    options = ["--pipeline", settings.pipeline]
    for name, role, _ in request.graph.arguments:
        if role == "parameter" and name in request.pins:
            entries = dict(zip(request.axes, parse_placement(request.pins[name]), strict=True))
            owners = [axis for axis, entry in entries.items() if entry.kind == "O"]
            options += [] if settings.pipeline in owners else ["--every-stage", name]
    return options


def _name_optimizer(optimizer: str | type) -> str:
    name = optimizer.__name__.lower() if isinstance(optimizer, type) else optimizer
    if not isinstance(name, str):
        raise TypeError(
            "optimizer must be a name such as 'adamw', a class, or a dict from globs to those"
        )
    # The compiler's name allows for an Adafactor that can step on shards, as PyTorch's cannot.
    return f"{name}+whole" if "adafactor" in name.lower().split("+") else name


def _list_pins(request: Request, settings: Settings) -> list[tuple[str, str]]:
    """The last pin that matches wins, so what is already placed follows what the user asked."""
    pins = [
        (glob, placement if isinstance(placement, str) else ",".join(map(str, placement)))
        for glob, placement in settings.place.items()
    ]
    if not request.first:  # A later call may lack an input, or return other things.
        inputs = [a.name for a in request.graph.arguments if a.role == "input"]
        pins = [(name, placement) for glob, placement in pins for name in matches(glob, inputs)]
    return [*pins, *request.pins.items()]


def _tag_options(graph: Graph, settings: Settings, first: bool) -> list[str]:
    tags = spell_tags(settings.tags, graph.classes)
    return [
        word
        for tag in (tags if first else keep_tags_that_ran(tags, graph))
        for word in ("--tag", tag)
    ]

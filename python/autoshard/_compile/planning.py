"""Turns a traced call and the user's settings into a run of the compiler."""

import dataclasses
import json
import math
import os
import re
import tempfile
import time
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.distributed.tensor import Placement
from torch.export.graph_signature import InputKind, OutputKind

from .._grid import Grid, is_portable, make_partial
from .._record.calls import Call
from .._record.capture import Capture, Outputs, list_gradients, list_inputs
from .compiler import CompilerError, run_compiler
from .rules import Rules, find_rule_file

_NO_PLAN_FITS = 3
# Kernels were measured to hold up to this much beyond what a plan counts: a share, and a constant.
_SCRATCH_SHARE, _SCRATCH_BYTES = 16, 16 << 10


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


class Compiled(NamedTuple):
    """All that a rank needs to run a call."""

    text: str
    report: dict[str, Any]
    plan_file: str  # Empty for any call but the first.
    outputs: Outputs | None  # None if it cannot be sent to other ranks.
    constants: dict[str, torch.Tensor]
    gradient_sources: list[set[int]]  # For each gradient, the outputs that it flows from.


class Request(NamedTuple):
    call: Call
    stored: Mapping[str, str]  # The parameters that are placed already.
    deferred: Collection[str]  # The parameters whose gradients stay partial sums.
    first: bool


def compile_call(
    model: nn.Module, traced: Capture, request: Request, settings: Settings, grid: Grid
) -> Compiled:
    options = ["--mesh", ",".join(f"{name}={size}" for name, size in grid.axes.items())]
    options += _machine_options(settings) + _tag_options(model, traced, request, settings)
    for glob, placement in _list_pins(traced, request, settings, grid):
        options += ["--place", f"{glob}={placement}"]
    if request.first:  # Later programs are planned around the parameters that this one places.
        options += ["--keep-plan"]
        options += [] if settings.plan is None else ["--plan", os.fspath(settings.plan)]
    with tempfile.TemporaryDirectory(prefix="autoshard-") as folder:
        archive = Path(folder, "model.pt2")
        start = time.perf_counter()
        torch.export.save(traced.program, archive)
        saved = time.perf_counter()
        if settings.rules is not None:
            options += ["--rules", find_rule_file(settings.rules, Path(folder))]
        result = _compile_with_room(archive, options, _list_whole_inputs(traced, request.call))
    report = result.report
    report["setup_seconds"] = {"save": saved - start, "compile": time.perf_counter() - saved}
    if result.notes:
        warnings.warn(result.notes.replace(f"{archive}: ", "").rstrip(), stacklevel=1)
    outputs = traced.outputs if is_portable(traced.outputs) else None
    sources = [outputs for _, outputs in list_gradients(traced.program)]
    return Compiled(result.text, report, result.plan_file, outputs, traced.constants, sources)


class _Result(NamedTuple):
    text: str
    report: dict[str, Any]
    plan_file: str
    notes: str


def _compile_with_room(archive: Path, options: list[str], whole: Mapping[str, int]) -> _Result:
    """Leaves room under the limit for the caller's whole inputs, and for kernels' scratch space."""
    result = _compile(archive, options, whole)
    limit = result.report["limit_bytes"]
    for room in limit // _SCRATCH_SHARE + _SCRATCH_BYTES, 0:
        lower = limit - room - sum(whole.values())
        if result.report["peak_bytes"] + room <= limit or "--plan" in options:
            break
        try:
            result = _compile(archive, [*options, "--memory-limit", str(max(lower, 1))], whole)
        except CompilerError as error:
            if error.status != _NO_PLAN_FITS:
                raise
    result.report["limit_bytes"] = limit
    if result.report["peak_bytes"] > limit:
        warnings.warn(
            "the plan is over the memory limit once the whole batch on each rank is counted: "
            "pass each rank its own part, with batch_axis",
            stacklevel=1,
        )
    return result


def _compile(archive: Path, options: list[str], whole: Mapping[str, int]) -> _Result:
    planned = archive.with_name("planned.mlir")
    _, notes = run_compiler(archive, [*options, "-o", str(planned)])
    text, _ = run_compiler(planned, ["--emit=python"])
    report = json.loads(run_compiler(planned, ["--emit=json"])[0])
    # The compiler counts an input's shard, but the caller holds all of it too.
    held = sum(n for name, n in whole.items() if set(report["placements"][name]) - set("R,"))
    report["peak_bytes"] += held
    report["memory"]["activations"] += held
    plan_file = run_compiler(planned, ["--emit=plan"])[0] if "--keep-plan" in options else ""
    return _Result(text, report, plan_file, notes)


def _list_whole_inputs(traced: Capture, call: Call) -> dict[str, int]:
    """Returns the bytes of each input that every rank has whole."""
    rows = zip(
        list_inputs(traced.program, InputKind.USER_INPUT), call.inputs.values(), strict=False
    )
    return {name: math.prod(x.shape) * x.dtype.itemsize for name, x in rows if not x.placement}


def matches(glob: str, names: Iterable[str]) -> list[str]:
    pattern = re.compile(".*".join(map(re.escape, glob.split("*"))), re.DOTALL)
    return [name for name in names if pattern.fullmatch(name)]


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


def _name_optimizer(optimizer: str | type) -> str:
    if isinstance(optimizer, type):
        return optimizer.__name__.lower()
    if not isinstance(optimizer, str):
        raise TypeError(
            "optimizer must be a name such as 'adamw', a class, or a dict from globs to those"
        )
    return optimizer


def _list_pins(
    traced: Capture, request: Request, settings: Settings, grid: Grid
) -> list[tuple[str, str]]:
    """The last pin that matches wins, so what is already placed follows what the user asked."""
    program = traced.program
    inputs = list_inputs(program, InputKind.USER_INPUT)
    specs = program.graph_signature.output_specs
    output_count = sum(spec.kind == OutputKind.USER_OUTPUT for spec in specs)
    pins = [
        (glob, placement if isinstance(placement, str) else ",".join(map(str, placement)))
        for glob, placement in settings.place.items()
    ]
    if not request.first:  # A later call may lack an input, or return other things.
        pins = [(name, placement) for glob, placement in pins for name in matches(glob, inputs)]
    pins += request.stored.items()
    whole = list_inputs(program, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
    pins += [(name, grid.replicated) for name in whole]
    read = [*traced.outputs.assigned, *traced.outputs.conditions]
    pins += [(f"out{index}", grid.replicated) for index in read]
    given = zip(inputs, request.call.inputs.values(), strict=False)
    pins += [(name, row.placement) for name, row in given if row.placement]
    for index, (name, _) in enumerate(list_gradients(program), output_count):
        if name in request.deferred:
            pins.append((f"out{index}", make_partial(request.stored[name])))
    return pins


def _tag_options(
    model: nn.Module, traced: Capture, request: Request, settings: Settings
) -> list[str]:
    stacks = (node.meta.get("nn_module_stack", {}) for node in traced.program.graph.nodes)
    ran = dict(entry for stack in stacks for entry in stack.values())
    classes = {name for full in ran.values() for name in (full, full.rpartition(".")[2])}
    paths = {path for path, _ in model.named_modules(remove_duplicate=False)}
    options = []
    for target, kinds in settings.tags.items():
        if isinstance(target, type):
            target = f"class:{target.__module__}.{target.__qualname__}"
        elif not isinstance(target, str):
            raise TypeError(f"a key of tags must be a class or a glob, not {target!r}")
        elif not target.startswith(("class:", "path:")):
            is_class = target not in paths and (target in classes or target[:1].isupper())
            target = f"{'class' if is_class else 'path'}:{target}"
        by, _, name = target.partition(":")
        # A later call need not run every module.
        if request.first or (name in classes if by == "class" else matches(name, ran)):
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                options += ["--tag", f"{kind}={target}"]
    return options

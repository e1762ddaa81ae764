"""Turns a lowered step and the user's settings into a run of the compiler."""

import dataclasses
import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jax.sharding import Mesh, PartitionSpec

from .._compile.compiler import CompilerError, run_compiler


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `parallelize` that go to the compiler."""

    place: Mapping[str, str | PartitionSpec]
    tags: Mapping[type | str, str | Iterable[str]]
    memory_limit: int | float | str | None = None
    cluster: str | os.PathLike[str] | None = None
    random_plan: int | None = None
    plan: str | os.PathLike[str] | None = None


class Planned(NamedTuple):
    text: str  # The per-rank program.
    report: dict[str, Any]
    plan_file: str


def plan_step(text: str, mesh: Mesh, settings: Settings) -> Planned:
    """The search is reproducible, so every process finds the same plan by itself."""
    options = [*_list_options(mesh, settings), "--fused", "--keep-plan", "--emit=bytecode"]
    with tempfile.TemporaryDirectory(prefix="autoshard-") as folder:
        source, planned = Path(folder, "step.mlir"), Path(folder, "planned.mlirbc")
        source.write_text(text, "utf-8")
        try:
            _, notes = run_compiler(source, [*options, "-o", str(planned)])
            program, more_notes = run_compiler(planned, ["--emit=stablehlo"])
        except CompilerError as error:
            raise CompilerError(str(error).replace(f"{source}: ", ""), error.status) from None
        report, _ = run_compiler(planned, ["--emit=json"])
        plan_file, _ = run_compiler(planned, ["--emit=plan"])
    if notes or more_notes:
        warnings.warn((notes + more_notes).replace(f"{source}: ", "").rstrip(), stacklevel=1)
    return Planned(program, json.loads(report), plan_file)


def _list_options(mesh: Mesh, settings: Settings) -> list[str]:
    limit = settings.memory_limit
    values = {
        "--mesh": ",".join(f"{name}={size}" for name, size in mesh.shape.items()),
        "--memory-limit": int(limit) if isinstance(limit, float) else limit,
        "--cluster": settings.cluster,
        "--random-plan": settings.random_plan,
        "--plan": settings.plan,
    }
    pairs = [(option, str(value)) for option, value in values.items() if value is not None]
    pairs += [("--place", f"{k}={_spell_placement(v, mesh)}") for k, v in settings.place.items()]
    for target, kinds in settings.tags.items():
        listed = [kinds] if isinstance(kinds, str) else kinds
        pairs += [("--tag", f"{kind}={_spell_target(target)}") for kind in listed]
    return [word for pair in pairs for word in pair]


def _spell_placement(placement: str | PartitionSpec, mesh: Mesh) -> str:
    if isinstance(placement, str):
        return placement
    if not isinstance(placement, PartitionSpec):
        raise TypeError(f"a pin is a string such as 'S(0),R' or a PartitionSpec, not {placement!r}")
    entries = dict.fromkeys(mesh.axis_names, "R")
    for dim, entry in enumerate(placement):
        axes = [] if entry is None else list(entry) if isinstance(entry, tuple) else [entry]
        if axes != [axis for axis in mesh.axis_names if axis in axes and entries[axis] == "R"]:
            raise ValueError(
                f"cannot pin {placement}: it must name axes of {mesh.axis_names}, each at most "
                "once, and those of one dimension in that order"
            )
        entries.update(dict.fromkeys(axes, f"S({dim})"))
    return ",".join(entries.values())


def _spell_target(target: type | str) -> str:
    if isinstance(target, type):
        return f"class:{target.__name__}"
    if not isinstance(target, str):
        raise TypeError(f"a key of tags must be a class or a glob, not {target!r}")
    if target.startswith(("class:", "path:")):
        return target
    return f"class:{target}" if target.isalpha() and target[0].isupper() else f"path:{target}"

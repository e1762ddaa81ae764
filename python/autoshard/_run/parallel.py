"""The one call that shards a model for training."""

import functools
import os
import types
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement
from torch.export import ExportedProgram

from .._compile.planning import Settings
from .._compile.rules import Rules
from .._grid import Grid
from .._record.exported import ExportedModule
from .._state.initialize import Ignored, find_ignored, materialize
from .runner import Runner

_ADDED_ATTRIBUTES = "plan", "save_plan", "no_sync"


def parallelize(
    model: nn.Module | ExportedProgram,
    example_args: Sequence[Any],
    mesh: DeviceMesh,
    kwargs: Mapping[str, Any] | None = None,
    place: Mapping[str, str | Sequence[Placement]] | None = None,
    tags: Mapping[Any, str | Iterable[str]] | None = None,
    optimizer: str | type | Mapping[str, str | type] | None = None,
    memory_limit: int | float | str | None = None,
    cluster: str | os.PathLike[str] | None = None,
    random_plan: int | None = None,
    batch_axis: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    ignore: Ignored | Iterable[Ignored] | None = None,
    plan: str | os.PathLike[str] | None = None,
    rules: Rules | None = None,
) -> nn.Module:
    """Plans `model(*example_args, **kwargs)` for the mesh, and shards the model in place.

    Every rank must call it, and then make the same calls of the result. The parameters become
    DTensors under their old names, so create the optimizer afterwards. The result also has `plan`,
    the compiler's report, `save_plan(path)`, and `no_sync()`, for gradient accumulation.
    """
    if not isinstance(example_args, tuple | list):
        raise TypeError(f"example_args must be a tuple, not {type(example_args).__name__}")
    module = ExportedModule(model) if isinstance(model, ExportedProgram) else model
    if not isinstance(module, nn.Module):
        raise TypeError(f"model must be a Module or an ExportedProgram, not {type(model).__name__}")
    for name in _ADDED_ATTRIBUTES:
        if hasattr(module, name):
            raise ValueError(f"the model already has '{name}': has it been parallelized before?")
    if ignore is not None and not isinstance(ignore, str | nn.Module | torch.Tensor):
        ignore = list(ignore)

    settings = Settings(
        place or {}, tags or {}, optimizer, memory_limit, cluster, random_plan, plan, rules
    )
    runner = Runner(module, Grid(mesh), settings, batch_axis)
    program = runner.plan(
        module,
        tuple(example_args),
        kwargs or {},
        find_ignored(module, ignore) & dict(module.named_parameters(remove_duplicate=False)).keys(),
        lambda placements: materialize(module, mesh, placements, checkpoint, ignore),
    )

    # The programs are compiled already, so torch.compile has nothing to trace in here.
    run = torch.compiler.disable(runner.run)

    @functools.wraps(type(module).forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return run(self, args, kwargs)

    def extra_repr(self: nn.Module) -> str:
        return f"{program.report['summary']}\n{type(self).extra_repr(self)}".strip("\n")

    vars(module).update(
        forward=types.MethodType(forward, module),
        extra_repr=types.MethodType(extra_repr, module),
        plan=program.report,
        save_plan=functools.partial(_save_plan, program.plan_file),
        no_sync=runner.no_sync,
    )
    return module


def _save_plan(text: str, path: str | os.PathLike[str]) -> None:
    """Writes the file that `plan=` reads. It need not be called on any rank but the first."""
    if dist.get_rank() != 0:
        return
    unfinished = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
    try:
        unfinished.write_text(text, "utf-8")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)

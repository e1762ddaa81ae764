"""The one call that shards a model for training."""

import contextlib
import functools
import os
import types
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement
from torch.export import ExportedProgram

from .._compile.hardware import describe_cluster
from .._compile.planning import Settings
from .._compile.rules import Rules
from .._grid import Grid, find_grid
from .._record.exported import ExportedModule
from .._state.initialize import Ignored, find_ignored, materialize
from .._state.replacing import take_replacements
from .._state.state_dicts import check_loaded_state
from .first_plan import make_first_plan
from .runner import GATE, Gate, Options, Runner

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
    *,
    outputs: str = "whole",
    batch_dims: Mapping[str, int | None] | None = None,
    fallback: bool = True,
    record: str = "always",
    microbatches: int | str = "auto",
    pipeline: str | None = None,
    recompute: str = "auto",
    compile: bool = False,
) -> nn.Module:
    """Plans `model(*example_args, **kwargs)` for the mesh, and shards the model in place.

    Every rank must call it, and then make the same calls of the result. The parameters become
    DTensors under their old names. The result also has `plan`, the compiler's report,
    `save_plan(path)`, and `no_sync()`, for gradient accumulation.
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
    grid = find_grid(mesh)
    options = _check_options(Options(batch_axis, batch_dims or {}, outputs, fallback, record), grid)
    settings = Settings(
        place or {}, tags or {}, optimizer, memory_limit, cluster, random_plan, plan, rules
    )
    settings.microbatches, settings.recompute = microbatches, recompute
    settings.pipeline = _check_pipeline(pipeline, options, grid)
    settings.fused = compile and plan is None
    if cluster is None and plan is None:
        settings.detected_cluster = describe_cluster(mesh, grid.device)

    take_replacements(module)
    runner = Runner(module, grid, settings, options)
    runner.compiles = compile
    try:
        report, plan_file = make_first_plan(
            runner,
            tuple(example_args),
            kwargs or {},
            find_ignored(module, ignore),
            lambda placements, kept: materialize(
                module, mesh, placements, checkpoint, [*_list(ignore), *kept]
            ),
        )
    except BaseException:
        runner.remove_gates()
        raise
    _warn_of_sequence_first(module, options)
    _install(module, runner, report, plan_file)
    return module


def _list(ignore: Any) -> list[Ignored]:
    return [] if ignore is None else ignore if isinstance(ignore, list) else [ignore]


def _check_options(options: Options, grid: Grid) -> Options:
    for name, allowed in ("outputs", ("whole", "local")), ("record", ("always", "once")):
        if getattr(options, name) not in allowed:
            raise ValueError(
                f"{name} must be '{allowed[0]}' or '{allowed[1]}', not {getattr(options, name)!r}"
            )
    axis = options.batch_axis
    if options.outputs == "local" and axis is None:
        if len(grid.axes) > 1:
            raise ValueError(f"outputs='local' needs batch_axis, which is one of {list(grid.axes)}")
        (axis,) = grid.axes
    if axis is not None and axis not in grid.axes:
        raise ValueError(f"batch_axis is '{axis}', but the mesh has {list(grid.axes)}")
    if options.batch_dims and (axis is None or options.outputs == "local"):
        raise ValueError("batch_dims goes with batch_axis and outputs='whole'")
    for name, dim in options.batch_dims.items():
        if dim is not None and type(dim) is not int:
            raise TypeError(f"batch_dims must give '{name}' a dimension or None, not {dim!r}")
    return options._replace(batch_axis=axis)


def _check_pipeline(axis: str | None, options: Options, grid: Grid) -> str | None:
    if axis is None or (axis == "auto" and options.outputs == "local"):
        return None
    if axis != "auto" and axis not in grid.axes:
        raise ValueError(f"pipeline is '{axis}', but the mesh has {list(grid.axes)}")
    if axis == options.batch_axis:
        raise ValueError(f"'{axis}' cannot both split the batch and hold the pipeline's stages")
    if options.outputs == "local":
        raise NotImplementedError("a pipeline needs outputs='whole'; batch_axis still works")
    return axis


def _warn_of_sequence_first(model: nn.Module, options: Options) -> None:
    if options.batch_axis is None or options.outputs == "local" or options.batch_dims:
        return
    for path, module in model.named_modules():
        if getattr(module, "batch_first", True) is False:
            warnings.warn(
                f"the batch's dimension is ambiguous: it is taken to be 0, but '{path}' has "
                "batch_first=False; say which it is, as in batch_dims={'x': 1}",
                stacklevel=3,
            )
            return


def _install(model: nn.Module, runner: Runner, report: dict[str, Any], plan_file: str) -> None:
    """The methods find the runner through `self`, so that a deep copy finds its own."""

    @functools.wraps(type(model).forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return vars(self)[GATE].call_forward(args, kwargs, torch.compiler.is_dynamo_compiling())

    def extra_repr(self: nn.Module) -> str:
        return f"{report['summary']}\n{type(self).extra_repr(self)}".strip("\n")

    def no_sync(self: nn.Module) -> contextlib.AbstractContextManager[None]:
        """Calls made in here leave their gradients unreduced, until the next one made outside."""
        runner: Runner = vars(self)[GATE].runner
        return runner.no_sync()

    methods: dict[str, Any] = {"forward": forward, "extra_repr": extra_repr, "no_sync": no_sync}
    if callable(getattr(model, "generate", None)):
        methods["generate"] = _wrap_generate(model)
    if callable(getattr(model, "save_pretrained", None)):
        methods["save_pretrained"] = _save_pretrained
    if callable(getattr(model, "resize_token_embeddings", None)):
        methods["resize_token_embeddings"] = _resize_token_embeddings
    model._register_load_state_dict_pre_hook(check_loaded_state, with_module=True)
    Gate(model, runner).forward = forward
    vars(model).update({name: types.MethodType(method, model) for name, method in methods.items()})
    vars(model).update(
        plan=report, save_plan=functools.partial(_save_plan, plan_file, runner.grid.is_first)
    )
    # Accelerate and the trainers built on it would otherwise wrap the model in DDP.
    vars(model)["_is_accelerate_prepared"] = True


def _wrap_generate(model: nn.Module) -> Any:
    """All its calls of the model count as one, so ranks may stop at different lengths."""
    own = vars(model).get("generate")

    def generate(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        gate: Gate = vars(self)[GATE]
        method = own or _find_method(self, "generate")
        if gate.is_inside():
            return method(*args, **kwargs)
        return gate.runner.call_part("is asked to generate()", method, args, kwargs)

    return generate


def _save_pretrained(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Often only one rank calls it, so it cannot gather."""
    if kwargs.get("state_dict") is None:
        raise ValueError(
            "each rank holds only its shards of the model: call autoshard.full_state_dict(model) "
            "on every rank, and give save_pretrained its first result as state_dict="
        )
    return _find_method(self, "save_pretrained")(*args, **kwargs)


def _resize_token_embeddings(
    self: Any,
    new_num_tokens: int | None = None,
    pad_to_multiple_of: int | None = None,
    *_: Any,
    **__: Any,
) -> nn.Module:
    table: nn.Embedding = self.get_input_embeddings()
    wanted = len(table.weight) if new_num_tokens is None else new_num_tokens
    if wanted + -wanted % (pad_to_multiple_of or 1) != len(table.weight):
        raise NotImplementedError(
            "the embeddings are placed and planned for at their present size: call "
            "resize_token_embeddings before parallelize"
        )
    return table


def _find_method(module: nn.Module, name: str) -> Any:
    found = getattr(type(module), name, None)
    return module.__getattr__(name) if found is None else types.MethodType(found, module)


def _save_plan(text: str, is_first: bool, path: str | os.PathLike[str]) -> None:
    """Writes the file that `plan=` reads. It need not be called on any rank but the first."""
    if not is_first:
        return
    unfinished = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
    try:
        unfinished.write_text(text, "utf-8")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)

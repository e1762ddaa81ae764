"""Runs an emitted program under torchrun, on the weights and example inputs of its archive."""

import argparse
import importlib.util
import math
import os
import re
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.utils._pytree as pytree

from .mesh import Mesh
from .placement import merge_factors
from .sizes import SizeError, Sizes, VaryingShape, evaluate_shape


class LaunchError(Exception):
    """The program cannot run on what it was given."""


class Argument(NamedTuple):
    """A row of a program's ARGUMENTS."""

    name: str
    role: str
    input_index: int | None
    dtype: torch.dtype
    shape: VaryingShape
    placement: str


class Result(NamedTuple):
    """A row of a program's RESULTS."""

    name: str
    role: str
    output_index: int | None
    argument_index: int | None
    dtype: torch.dtype
    shape: VaryingShape
    placement: str


class Archive:
    """A `.pt2` file's graph, its state by name, and its flattened example inputs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise LaunchError(f"{path}: no such file")
        if not _is_export(path):
            raise LaunchError(f"{path}: not a .pt2 archive, or a truncated one")
        try:
            if op := _find_unknown_op(path):
                raise LookupError(f"it calls {op}: name the code that defines that with --import")
            with path.open("rb") as file:
                self.exported = torch.export.load(file)
        except Exception as error:
            raise LaunchError(f"{path}: PyTorch cannot load it: {error}") from error
        self.state = {**self.exported.constants, **self.exported.state_dict}
        self.inputs = pytree.tree_leaves(self.exported.example_inputs or ())
        if any(getattr(tensor, "is_meta", False) for tensor in self.state.values()):
            raise LaunchError(f"{path} has no weights: export a model that is not on 'meta'")
        if self.exported.example_inputs is None or any(
            getattr(tensor, "is_meta", False) for tensor in self.inputs
        ):
            raise LaunchError(f"{path} has no example inputs: export it with real tensors")

    def look_up(self, argument: Argument) -> Any:
        if argument.input_index is None:
            return self.state.get(argument.name)
        return dict(enumerate(self.inputs)).get(argument.input_index)

    def find_sizes(self, arguments: Sequence[Argument], sizes: Sizes) -> dict[str, int]:
        """Returns the sizes of a program that these inputs have, and checks all its arguments."""
        tensors = ((row, self.look_up(row)) for row in arguments)
        try:
            found = sizes.find(
                (row.name, row.shape, x.shape) for row, x in tensors if isinstance(x, torch.Tensor)
            )
        except SizeError as error:
            raise LaunchError(f"{self.path}: {error}") from error
        for argument in arguments:
            self.find(argument, found)
        return found

    def find(self, argument: Argument, sizes: Mapping[str, int] | None = None) -> torch.Tensor:
        """Returns the whole value of one of a program's arguments."""
        tensor = self.look_up(argument)
        hint = "was the program compiled from another archive?"
        if not isinstance(tensor, torch.Tensor):
            raise LaunchError(f"{self.path} has no {argument.role} '{argument.name}': {hint}")
        shape = merge_factors(evaluate_shape(argument.shape, sizes or {}))
        if (tensor.dtype, tensor.shape) != (argument.dtype, shape):
            raise LaunchError(
                f"{self.path} has '{argument.name}' as {tensor.dtype} {list(tensor.shape)}, "
                f"but the program takes {argument.dtype} {list(shape)}: {hint}"
            )
        return tensor.detach()


def _is_export(path: Path) -> bool:
    """PyTorch answers any other file, such as a checkpoint, with a page of warnings."""
    try:
        with zipfile.ZipFile(path) as file:
            return any(name.endswith("archive_format") for name in file.namelist())
    except zipfile.BadZipFile:
        return False
    except OSError as error:
        raise LaunchError(f"{path}: {error.strerror}") from error


def _find_unknown_op(path: Path) -> str | None:
    with zipfile.ZipFile(path) as file:
        graphs = [file.read(name) for name in file.namelist() if name.endswith("models/model.json")]
    for names in sorted(
        set(re.findall(rb'"target": *"torch\.ops\.(\w+)\.(\w+)', b"".join(graphs)))
    ):
        namespace, name = (part.decode() for part in names)
        if namespace != "higher_order" and not hasattr(getattr(torch.ops, namespace), name):
            return f"{namespace}::{name}"
    return None


def import_ops(sources: Sequence[str]) -> None:
    """Runs the modules, Python files and shared libraries that define a user's own ops."""
    for source in sources:
        try:
            if source.endswith(".so"):
                torch.ops.load_library(source)
            elif source.endswith(".py"):
                _import_file(Path(source))
            else:
                importlib.import_module(source)
        except Exception as error:
            raise LaunchError(f"cannot import {source}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> None:
    sys.path.append(str(path.parent))  # For its own imports.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    # An op lasts as long as its Library, so the module must stay. It hides none of its name.
    name = str(path) if path.stem in sys.modules else path.stem
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def run_program(
    mesh: Mesh, arguments: Sequence[Argument], program: Callable[..., Any], archive: Archive
) -> Sequence[torch.Tensor]:
    """Shards the archive's tensors and returns this rank's part of each result."""
    shards = [
        mesh.shard(archive.find(row, mesh.sizes), row.shape, row.placement) for row in arguments
    ]
    with torch.no_grad():
        return tuple(program(mesh, *shards))


def main(
    axes: Mapping[str, int],
    arguments: Sequence[tuple[Any, ...]],
    results: Sequence[tuple[Any, ...]],
    program: Callable[..., Any],
    only_rank: int | None = None,
    sizes: Sizes | None = None,
) -> None:
    """The command line of an emitted file, which `--rank` may have specialised to one rank."""
    ranks = math.prod(axes.values())
    command = f"torchrun --nproc-per-node {ranks} {sys.argv[0]}"
    parser = argparse.ArgumentParser(prog=command, description="Runs this program on every rank.")
    parser.add_argument("archive", type=Path, metavar="MODEL.pt2", help="weights and inputs")
    parser.add_argument("--save", type=Path, metavar="OUT.pt", help="write the whole outputs here")
    parser.add_argument(
        "--import", dest="ops", action="append", default=[], metavar="MODULE", help="defines ops"
    )
    options = parser.parse_args()
    paths = options.save, options.archive
    if options.save and all(map(os.path.exists, paths)) and os.path.samefile(*paths):
        parser.error("--save would overwrite the archive")
    inputs, outputs = [Argument(*row) for row in arguments], [Result(*row) for row in results]
    try:
        started = int(os.environ.get("WORLD_SIZE", 1))
        if started != ranks:
            raise LaunchError(f"this program needs {ranks} ranks, not {started}: use {command}")
        if only_rank not in (None, int(os.environ.get("RANK", 0))):
            raise LaunchError(f"this program is for rank {only_rank} only: compile without --rank")
        import_ops(options.ops)
        archive = Archive(options.archive)
        found = archive.find_sizes(inputs, sizes or Sizes())
        join_ranks()
        try:
            mesh = Mesh(axes).at_sizes(found)
            _share_seed(mesh)
            shards = run_program(mesh, inputs, program, archive)
            if options.save:
                _save_outputs(mesh, outputs, shards, options.save)
        except RuntimeError as error:
            # Gloo has no class of its own for a broken connection.
            if not isinstance(error, dist.DistError) and "gloo/transport" not in str(error):
                raise
            cause = str(error).partition("\n")[0]
            raise LaunchError(
                f"rank {dist.get_rank()} lost contact with another, whose log says why: {cause}"
            ) from error
        finally:
            # After a fault, NCCL would wait here for ranks that are waiting for this one.
            if sys.exc_info()[0] is None or dist.get_backend() == "gloo":
                dist.destroy_process_group()
    except LaunchError as error:
        sys.exit(f"error: {error}")


def join_ranks() -> None:
    """Uses NCCL if this node has a GPU for each of its ranks, and gloo if not."""
    backend = "gloo"
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if dist.is_nccl_available() and torch.cuda.device_count() >= local_ranks:
        backend = "nccl"
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=0, world_size=1)


def _share_seed(mesh: Mesh) -> None:
    """Random ops run whole on every rank, and must draw the same numbers on each."""
    seed = torch.randint(1 << 62, ()).to(mesh.device)
    dist.broadcast(seed, src=0)
    torch.manual_seed(int(seed))


def _save_outputs(
    mesh: Mesh, results: Sequence[Result], shards: Sequence[torch.Tensor], path: Path
) -> None:
    wholes = {}
    for result, shard in zip(results, shards, strict=True):
        if result.output_index is not None:
            whole = mesh.unshard(shard, result.shape, result.placement)
            if dist.get_rank() == 0:
                wholes[result.output_index] = whole.to("cpu", copy=True)
    if dist.get_rank() != 0:
        return
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        with draft.open("wb") as file:
            torch.save([wholes[index] for index in sorted(wholes)], file)
        draft.replace(path)
    except OSError as error:
        raise LaunchError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if draft.exists():
            draft.unlink()

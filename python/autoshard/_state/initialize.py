"""Turns a model of meta, fake and real tensors into one whose parameters are DTensors.

A tensor's values come from the first of these that has them: the tensor itself, the checkpoint, or
the modules' initialisers. The model changes only once every rank has all of its shards.
"""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from .._shards import (
    Layout,
    broadcast_from_first,
    failing_together,
    gather_objects,
    list_names,
    parse_stored,
)
from .assigning import allow_assignment
from .checkpoint_files import is_float8, match_keys, open_checkpoint
from .initializers import run_initializers
from .keywords import also_named
from .optimizers import watch_optimizers, watch_scalers
from .owners import watch_lists
from .replacing import inherit, repoint_optimizers, take_replacements
from .stored import Stored, is_deferred, list_stored

Ignored = str | nn.Module | torch.Tensor


@also_named("mesh", "device_mesh")
def materialize(
    model: nn.Module,
    mesh: DeviceMesh,
    placements: Mapping[str, str],
    checkpoint: str | os.PathLike[str] | None = None,
    ignore: Ignored | Iterable[Ignored] | None = None,
) -> None:
    """Makes each parameter a DTensor placed as `placements` says, and each buffer a real tensor.

    Every rank of the mesh must call it. Real tensors take the first rank's values. `checkpoint` is
    a safetensors file, a folder of them, or a torch.distributed.checkpoint folder. `ignore` holds
    globs, modules and tensors to leave alone. On an error, every rank raises and keeps its model.
    """
    with torch.no_grad():
        with failing_together(mesh):
            everything = list_stored(model, placements)
            ignored = find_ignored(model, ignore)
            tensors = [stored for stored in everything if ignored.isdisjoint(stored.names)]
            for stored in tensors:
                stored.layout = _find_layout(stored, mesh, placements)
        real = _agree_on_real(tensors, mesh)
        for layout in (stored.layout for stored in tensors if stored.layout):
            layout.holding_mesh()  # Here, where no rank can have failed alone.
        for stored in real:
            _shard_real(stored, mesh)
        with failing_together(mesh):
            if checkpoint is not None:
                _load(model, tensors, Path(checkpoint))
        if any(stored.local is None for stored in tensors):
            seed = gather_objects(int(torch.randint(2**32, (), device="cpu")), mesh)[0]
            with failing_together(mesh):
                run_initializers(model, everything, mesh, seed)
    for stored in tensors:
        stored.install(_finish(stored))
    take_replacements(model)
    repoint_optimizers()
    allow_assignment()
    watch_optimizers()
    watch_scalers()
    if any(stored.layout and stored.layout.holding_mesh() is not mesh for stored in tensors):
        watch_lists()


def find_ignored(model: nn.Module, ignore: Ignored | Iterable[Ignored] | None) -> set[str]:
    """Returns every name of the parameters and buffers that `ignore` selects."""
    if ignore is None:
        return set()
    tensors = list_stored(model, ())
    names: set[str] = set()
    for item in [ignore] if isinstance(ignore, str | nn.Module | torch.Tensor) else ignore:
        if isinstance(item, str):
            # A glob that names a module selects everything in it.
            glob = re.compile(".*".join(map(re.escape, item.split("*"))) + r"(\..*)?")
            found = [x for x in tensors if any(map(glob.fullmatch, x.names))]
            label = f"'{item}'"
        else:
            held = [*item.parameters(), *item.buffers()] if isinstance(item, nn.Module) else [item]
            identities = set(map(id, held))
            found = [x for x in tensors if id(x.original) in identities]
            label = f"a {type(item).__name__}"
        if not found:
            raise ValueError(f"cannot ignore {label}: it matches no tensor of the model")
        names.update(name for stored in found for name in stored.names)
    return names


def _find_layout(stored: Stored, mesh: DeviceMesh, placements: Mapping[str, str]) -> Layout:
    tensor, name = stored.original, stored.names[0]
    if isinstance(tensor, DTensor):
        raise ValueError(f"'{name}' is already a DTensor; pass the plain model, or ignore it")
    if not stored.is_parameter:
        return Layout.replicated(mesh, tensor.shape)
    given = {
        parse_stored(alias, placements[alias], mesh, tensor.ndim)
        for alias in stored.names
        if alias in placements
    }
    if not given:
        raise ValueError(f"'{name}' has no placement")
    if len(given) > 1:
        raise ValueError(f"{list_names(stored.names)} are tied, but their placements differ")
    return Layout(mesh, given.pop(), tensor.shape)


def _agree_on_real(tensors: Sequence[Stored], mesh: DeviceMesh) -> list[Stored]:
    """Checks that the ranks hold one model, and returns the tensors that are real on the first."""
    rows = [
        (x.names[0], tuple(x.names), x.original.shape, x.original.dtype, x.layout.placements)
        for x in tensors
        if x.layout is not None
    ]
    real = {x.names[0] for x in tensors if not is_deferred(x.original)}
    (first_rows, first_real), *others = gather_objects((rows, real), mesh)
    for other_rows, other_real in others:
        if other_rows != first_rows:
            names = sorted({row[0] for row in set(first_rows) ^ set(other_rows)})
            subject = list_names(names) or "the order of the tensors"
            raise ValueError(f"the ranks hold different models or placements: see {subject}")
        if names := sorted(other_real - first_real):
            raise ValueError(f"the first rank has no values for {list_names(names)}; another does")
    return [x for x in tensors if x.names[0] in first_real]


def _shard_real(stored: Stored, mesh: DeviceMesh) -> None:
    assert stored.layout is not None
    tensor = stored.original
    whole = torch.empty(tensor.shape, dtype=tensor.dtype, device=mesh.device_type)
    if not is_deferred(tensor):
        whole.copy_(tensor)
    broadcast_from_first(whole, mesh)
    stored.local = stored.layout.take(whole)


def _load(model: nn.Module, tensors: Sequence[Stored], path: Path) -> None:
    checkpoint = open_checkpoint(path)
    tensors = [stored for stored in tensors if stored.is_persistent]
    names = [name for stored in tensors for name in stored.names]
    keys = match_keys(names, checkpoint.shapes, getattr(model, "base_model_prefix", ""))
    if missing := [x.names[0] for x in tensors if x.local is None and not keys.keys() & x.names]:
        raise ValueError(
            f"{path} does not hold {list_names(missing)}; "
            "create on a real device whatever should not come from the checkpoint"
        )
    real = [stored for stored in tensors if stored.is_parameter and stored.local is not None]
    if kept := [stored.names[0] for stored in real if keys.keys() & stored.names]:
        message = f"real parameters keep their values, so {path} is not read for {list_names(kept)}"
        warnings.warn(message, stacklevel=4)
    # A model built with only its parameters on meta still needs its saved running statistics.
    real_modules = {module for stored in real for module, _ in stored.slots}
    for stored in tensors:
        key = next((keys[name] for name in stored.names if name in keys), None)
        if key is None or (stored.local is not None and stored.slots[0][0] in real_modules):
            continue
        assert stored.layout is not None
        if checkpoint.shapes[key] != stored.layout.shape:
            raise ValueError(
                f"'{stored.names[0]}' has shape {list(stored.layout.shape)}, "
                f"but {list(checkpoint.shapes[key])} in {path}"
            )
        if key in checkpoint.float8 and not is_float8(stored.original.dtype):
            raise ValueError(
                f"'{key}' is float8 in {path}, and means nothing without its scales: convert the "
                "checkpoint to a wider type first, or build the model with float8 layers"
            )
        stored.local = stored.layout.empty(stored.original.dtype)
        checkpoint.read(key, stored.layout, stored.local)


def _finish(stored: Stored) -> torch.Tensor:
    assert stored.layout is not None
    # Only a tensor with no elements can have got here without values.
    local = stored.layout.empty(stored.original.dtype) if stored.local is None else stored.local
    if not stored.is_parameter:
        return local
    sharded = stored.layout.wrap(local)
    parameter = nn.Parameter(sharded, stored.original.requires_grad)
    inherit(parameter, stored.original)
    return parameter

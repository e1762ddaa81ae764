"""Describes a call of the model: what a program for it depends on, and whether the ranks agree."""

import dataclasses
import enum
import re
import zlib
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch import nn
from torch.distributed.tensor import DTensor

from .._grid import Grid, checksum
from .._runtime.placement import AxisEntry, chunk_range

# Takes args and kwargs, and returns a name and a value for each of their leaves.
Namer = Callable[[tuple[Any, ...], dict[str, Any]], list[tuple[str, Any]]]

_PLAIN_TYPES: frozenset[type] = frozenset({bool, int, float, str, type(None)})
_CONSTANT_TYPES: tuple[type, ...] = (*_PLAIN_TYPES, complex, bytes, torch.dtype, enum.Enum)


class Input(NamedTuple):
    """A tensor that is passed to the model."""

    shape: tuple[int, ...]  # Of the whole.
    dtype: torch.dtype
    requires_grad: bool
    placement: str | None  # None if every rank has the whole, so that the plan may choose.


@dataclasses.dataclass
class Call:
    names: list[str]  # Of the flattened arguments.
    leaves: list[Any]
    tree: pytree.TreeSpec
    inputs: dict[int, Input]  # By position among the leaves.
    grad_enabled: bool
    autocast: torch.dtype | None
    seed: int = 0  # For the numbers that the call draws. It is the same on every rank.

    def numbers(self) -> dict[int, str]:
        """Returns the arguments that a program could take as tensors."""
        return {i: repr(x) for i, x in enumerate(self.leaves) if type(x) in (int, float)}

    def key(self, varying: Collection[int]) -> Hashable:
        """Is equal for calls that one program serves, if it takes `varying` as tensors."""
        leaves = (
            self.inputs.get(i) or (type(leaf).__name__ if i in varying else repr(leaf))
            for i, leaf in enumerate(self.leaves)
        )
        return self.tree, *leaves, self.grad_enabled, self.autocast

    def with_tensors_for(self, numbers: Collection[int], real: torch.dtype) -> "Call":
        leaves, inputs = list(self.leaves), dict(self.inputs)
        for i in numbers:
            dtype = real if isinstance(leaves[i], float) else torch.int64
            leaves[i] = torch.tensor(leaves[i], dtype=dtype, device="cpu")
            inputs[i] = Input((), dtype, False, None)
        return dataclasses.replace(self, leaves=leaves, inputs=dict(sorted(inputs.items())))


class ModelState:
    """The model's tensors by name, and a key that changes with anything that a trace depends on."""

    def __init__(self, model: nn.Module) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        settings = []
        for path, module in model.named_modules(remove_duplicate=False):
            prefix = f"{path}." if path else ""
            for table in module._parameters, module._buffers:
                self.tensors.update((prefix + k, v) for k, v in table.items() if v is not None)
            for name, value in vars(module).items():
                if type(value) in _PLAIN_TYPES:
                    settings.append(value)
                elif isinstance(value, torch.Tensor):
                    self.tensors[prefix + name] = value
            settings.append(type(module))
        self.layout = tuple(
            (name, x.shape, x.dtype, isinstance(x, nn.Parameter) and x.requires_grad)
            for name, x in self.tensors.items()
        )
        placements = (x.placements for x in self.tensors.values() if isinstance(x, DTensor))
        self.key = self.layout, *placements, *settings


def plain_attributes(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if type(value) in _PLAIN_TYPES}


def digest(value: Any) -> int:
    """Unlike `hash`, this is the same in every process."""
    return zlib.crc32(repr(value).encode())


class CallReader:
    """Reads the calls of one model. Every rank must read each call, and an error reaches all."""

    def __init__(self, namer: Namer, grid: Grid, batch_axis: str | None) -> None:
        if batch_axis is not None and batch_axis not in grid.axes:
            raise ValueError(f"batch_axis is '{batch_axis}', but the mesh has {list(grid.axes)}")
        self._namer = namer
        self._grid = grid
        self._batch_axis = batch_axis
        self._batch_placement = grid.place_on([batch_axis or ""], AxisEntry("S", 0))
        self._names: dict[pytree.TreeSpec, list[str]] = {}

    def read(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], model_digest: int, example: bool
    ) -> Call:
        """Of an `example`, the tensors' values need not agree."""
        try:
            call, batch = self._describe(args, dict(sorted(kwargs.items())))
        except Exception:
            self._grid.gather([-1] * 6)  # The other ranks are waiting there.
            raise
        whole = [i for i, row in call.inputs.items() if row.placement is None]
        size = len(call.leaves[batch[0]]) if batch else 0
        self._set_batch_size(call, batch, -1)
        replicas = any(size > 1 for a, size in self._grid.axes.items() if a != self._batch_axis)
        compared = [[], []] if example else [whole, batch if replicas else []]
        sums = [checksum(call.leaves[i] for i in part) for part in compared]
        seed = checksum([torch.get_rng_state()])
        table = self._grid.gather([model_digest, digest(call.key(())), *sums, size, seed])
        call.seed = int(table.flatten(0, -2)[0, -1])
        self._check(table, call, whole)
        if batch:
            self._set_batch_size(call, batch, self._find_batch_size(table))
        return call

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, list[int]]:
        leaves, tree = pytree.tree_flatten((args, kwargs))
        if tree not in self._names:
            self._names[tree] = self._name(args, kwargs, len(leaves))
        device = self._grid.device.type
        autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        call = Call(self._names[tree], leaves, tree, {}, torch.is_grad_enabled(), autocast)
        batch: list[int] = []
        for i, (name, leaf) in enumerate(zip(call.names, leaves, strict=True)):
            if isinstance(leaf, _CONSTANT_TYPES):
                continue
            if not isinstance(leaf, torch.Tensor):
                raise TypeError(
                    f"the argument '{name}' is a {type(leaf).__name__}: pass tensors, numbers, "
                    "strings and None, alone or in lists, tuples and dicts"
                )
            placement = None
            if isinstance(leaf, DTensor):
                placement = self._grid.placement_of(leaf, name)
            elif self._batch_axis and leaf.ndim and len(leaf) == len(leaves[[*batch, i][0]]):
                placement = self._batch_placement
                batch.append(i)
            needs_grad = leaf.requires_grad and call.grad_enabled
            call.inputs[i] = Input(tuple(leaf.shape), leaf.dtype, needs_grad, placement)
        return call, batch

    def _name(self, args: tuple[Any, ...], kwargs: dict[str, Any], count: int) -> list[str]:
        named = self._namer(args, kwargs)
        if len(named) != count:
            raise TypeError(f"the model does not take {len(args)} positional arguments")
        names = [re.sub(r"\W+", "_", name).rstrip("_") for name, _ in named]
        return [f"{name}_{i}" if name in names[:i] else name for i, name in enumerate(names)]

    @staticmethod
    def _set_batch_size(call: Call, batch: list[int], size: int) -> None:
        for i in batch:
            call.inputs[i] = call.inputs[i]._replace(shape=(size, *call.inputs[i].shape[1:]))

    def _check(self, table: torch.Tensor, call: Call, whole: list[int]) -> None:
        rows = table.flatten(0, -2).tolist()
        for rank, row in enumerate(rows):
            if row[0] < 0:
                raise ValueError(f"rank {rank} called the model with arguments that it cannot take")
        for rank, row in enumerate(rows):
            if row[0] != rows[0][0]:
                raise ValueError(
                    f"ranks 0 and {rank} have different models: parameters, train() or eval(), "
                    "no_sync() and changes to attributes must be the same on every rank"
                )
            if row[1] != rows[0][1]:
                raise ValueError(
                    f"ranks 0 and {rank} called the model differently: shapes, dtypes, arguments "
                    "that are not tensors, autocast and no_grad() must be the same on every rank"
                )
            if row[2] != rows[0][2]:
                names = " or ".join(f"'{call.names[i]}'" for i in whole)
                hint = (
                    "only tensors as long as the first are parts of the batch"
                    if self._batch_axis
                    else "if each rank has its own part of the batch, give parallelize batch_axis"
                )
                raise ValueError(f"ranks 0 and {rank} passed different values for {names}: {hint}")

    def _find_batch_size(self, table: torch.Tensor) -> int:
        axis = list(self._grid.axes).index(str(self._batch_axis))
        parts = table[..., 3:5].movedim(axis, 0).reshape(table.shape[axis], -1, 2)
        if not (parts == parts[:, :1]).all():
            raise ValueError(
                f"ranks at the same place on '{self._batch_axis}' passed different batches: give "
                f"the sampler rank=mesh.get_local_rank('{self._batch_axis}') and that axis's size"
            )
        sizes: list[int] = parts[:, 0, 1].tolist()
        total = sum(sizes)
        if sizes != [len(chunk_range(range(total), len(sizes), i)) for i in range(len(sizes))]:
            raise ValueError(
                f"the parts of the batch have the sizes {sizes}: make them equal, or as "
                "torch.chunk would cut them"
            )
        return total

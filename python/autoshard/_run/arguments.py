"""Reads the arguments of a call: which are parts of the batch, and whether the ranks agree."""

import collections
import math
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from .._grid import Event, Grid, checksum, to_placements
from .._record.naming import list_inputs, make_identifier
from .._record.recorder import find_recorder
from .._record.tape import digest
from .._runtime.placement import AxisEntry, chunk_range, format_placement, parse_placement
from .._shards import Layout, gather_objects, gather_whole, list_names, parse_stored
from .generators import Generators
from .replicas import find_comparer, host_checksum

_MOST_LOOKS = 4  # At batches that are the same on every rank, as an example may be.


class Input(NamedTuple):
    """A tensor that is passed to the model."""

    name: str
    path: str
    tensor: torch.Tensor
    shape: tuple[int, ...]  # Of the whole.
    placement: str | None  # None if every rank has the whole, so that the plan may choose.
    batch_dim: int | None


class Arguments(NamedTuple):
    inputs: list[Input]
    digest: int  # Of all but the values.
    generators: list[tuple[int, ...]]  # The digests of each rank's.


class ArgumentReader:
    """Every rank of the grid must read each call."""

    def __init__(
        self, grid: Grid, batch_axis: str | None, batch_dims: Mapping[str, int | None]
    ) -> None:
        self.generators, self.comparer = Generators(grid), find_comparer(grid)
        self._grid, self._batch_axis, self._batch_dims = grid, batch_axis, batch_dims
        self._has_replicas = any(n > 1 for axis, n in grid.axes.items() if axis != batch_axis)
        self._looks = collections.Counter[tuple[str, ...]]()

    def read(
        self, named: Mapping[str, Any], taken: Container[str], model_digest: int, is_example: bool
    ) -> Arguments:
        """Of an example, the tensors' values need not agree."""
        self.comparer.raise_late_error()
        inputs = self._describe(named, taken)
        whole = [x for x in inputs if x.placement is None]
        batch = [x for x in inputs if x.batch_dim is not None]
        compared = [[], []] if is_example else [whole, batch if self._has_replicas else []]
        sums = [host_checksum(x.tensor for x in part) for part in compared]
        sizes = [x.shape[x.batch_dim or 0] for x in batch]
        layout = _digest_layout([_resize(x, -1) for x in inputs], self._grid)
        rows = self._grid.exchange(
            Event.START, model_digest, layout, *sums, digest(sizes), *self.generators.describe()
        )
        self._check(rows)
        self._compare_wholes(rows, compared[0])
        self._compare_parts(rows, compared[1])
        if batch:
            totals = iter(self._add_sizes(rows, sizes))
            inputs = [x if x.batch_dim is None else _resize(x, next(totals)) for x in inputs]
            self._warn_of_guesses(batch)
        return Arguments(inputs, _digest_layout(inputs, self._grid), [row[6:] for row in rows])

    def _describe(self, named: Mapping[str, Any], taken: Container[str]) -> list[Input]:
        found = [(path, x) for (path, _), x in list_inputs(named).items() if _is_ordinary(x)]
        dims = self._find_batch_dims(found) if self._batch_axis else {}
        inputs: dict[str, Input] = {}
        for path, tensor in found:
            name, dim = (
                make_identifier(path, {*inputs, path} if path in taken else inputs),
                dims.get(path),
            )
            placement = None
            if isinstance(tensor, DTensor):
                placement = self._grid.placement_of(tensor, name)
            elif dim is not None:
                placement = self._grid.place_on([self._batch_axis or ""], AxisEntry("S", dim))
            inputs[name] = Input(name, path, tensor, tuple(tensor.shape), placement, dim)
        return list(inputs.values())

    def _find_stated(self, path: str) -> str | None:
        stated = [key for key in self._batch_dims if path == key or path.startswith(f"{key}_")]
        return max(stated, key=len, default=None)

    def _find_batch_dims(self, found: Sequence[tuple[str, torch.Tensor]]) -> dict[str, int | None]:
        """A tensor that `batch_dims` leaves out is a part if it is as long as the first part."""
        plain = [(path, x) for path, x in found if not isinstance(x, DTensor)]
        dims: dict[str, int | None] = {}
        for path, x in plain:
            if (key := self._find_stated(path)) is not None:
                dim = self._batch_dims[key]
                if dim is not None and not -x.ndim <= dim < x.ndim:
                    raise ValueError(
                        f"batch_dims gives '{key}' the dimension {dim}, but it has {x.ndim}"
                    )
                dims[path] = None if dim is None else dim % x.ndim
        sizes = [x.shape[dim] for path, x in plain if (dim := dims.get(path)) is not None]
        for path, x in plain:
            if path not in dims and x.ndim and len(x) == [*sizes, len(x)][0]:
                dims[path] = 0
                sizes.append(len(x))
        return dims

    def _check(self, rows: list[tuple[int, ...]]) -> None:
        grid, first = self._grid, self._grid.ranks[0]
        grid.check_events(rows)
        if (rank := grid.find_odd_rank(rows, 1)) is not None:
            raise grid.disagreement(
                f"ranks {first} and {rank} have different models: parameters, train() or eval() "
                "and no_sync() must be the same on every rank"
            )
        if (rank := grid.find_odd_rank(rows, 2)) is not None:
            raise grid.disagreement(
                f"rank {rank} called the model differently from rank {first}: shapes, dtypes, "
                "autocast and no_grad() must be the same; with outputs='local' they may differ "
                "along batch_axis"
            )

    def _compare_wholes(self, rows: list[tuple[int, ...]], whole: list[Input]) -> None:
        if not whole:
            return
        names = " or ".join(f"'{x.name}'" for x in whole)
        hint = (
            "give batch_dims the batch's dimension in each, or use outputs='local'"
            if self._batch_axis
            else "if each rank has its own part of the batch, give parallelize batch_axis"
        )
        complaint = f"passed different values for {names}: {hint}"
        self.comparer.confirm([x.tensor for x in whole], [row[3] for row in rows], complaint)

    def _compare_parts(self, rows: list[tuple[int, ...]], batch: list[Input]) -> None:
        if not batch:
            return
        inner, parts = self._measure_batch_axis()
        complaint = (
            f"at the same place on '{self._batch_axis}' passed different batches: give the "
            f"sampler rank=mesh.get_local_rank('{self._batch_axis}') and that axis's size"
        )
        models = [i // inner % parts * inner for i in range(len(rows))]
        if any(row[5] != rows[model][5] for row, model in zip(rows, models, strict=True)):
            raise self._grid.disagreement(f"ranks {complaint}")
        sums = [row[4] for row in rows]
        self.comparer.confirm([x.tensor for x in batch], sums, complaint, models)

    def _measure_batch_axis(self) -> tuple[int, int]:
        """Returns the distance between neighbours on it, and its size."""
        sizes, axis = self._grid.sizes, list(self._grid.axes).index(str(self._batch_axis))
        return math.prod(sizes[axis + 1 :]), sizes[axis]

    def _add_sizes(self, rows: list[tuple[int, ...]], sizes: list[int]) -> list[int]:
        grid, (inner, parts) = self._grid, self._measure_batch_axis()
        if grid.find_odd_rank(rows, 5) is None:
            return [size * parts for size in sizes]
        every = gather_objects(sizes, grid.device_mesh)[: parts * inner : inner]
        for given in map(list, zip(*every, strict=True)):
            if given != [len(chunk_range(range(sum(given)), parts, i)) for i in range(parts)]:
                raise grid.disagreement(
                    f"the parts of the batch have the sizes {given}: make them equal or as "
                    "torch.chunk would cut them, or use outputs='local'"
                )
        return list(map(sum, zip(*every, strict=True)))

    def _warn_of_guesses(self, batch: list[Input]) -> None:
        """A tensor that is the same on every rank may be a table, unless its rows are alike."""
        names = tuple(x.name for x in batch)
        if len(batch) < 2 or self._looks[names] >= _MOST_LOOKS:
            return
        if any(x.tensor.is_meta for x in batch):
            return
        self._looks[names] += 1
        every = gather_objects([checksum([x.tensor]) for x in batch], self._grid.device_mesh)
        same = [len(set(sums)) == 1 for sums in zip(*every, strict=True)]
        if all(same):
            return
        self._looks[names] = _MOST_LOOKS
        doubtful = [
            x.name
            for x, is_same in zip(batch, same, strict=True)
            if is_same and self._find_stated(x.path) is None and (x.tensor != x.tensor[:1]).any()
        ]
        if doubtful:
            warnings.warn(
                f"taking {list_names(doubtful)} for a part of the batch is ambiguous: it is as "
                "long as the batch, but the same on every rank; say which it is, as in "
                f"batch_dims={{'{doubtful[0]}': None}}",
                stacklevel=1,
            )


def _is_ordinary(x: torch.Tensor) -> bool:
    return isinstance(x, DTensor) or (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.layout == torch.strided
        and not x.is_nested
    )


def _resize(x: Input, size: int) -> Input:
    dim = x.batch_dim
    return x if dim is None else x._replace(shape=(*x.shape[:dim], size, *x.shape[dim + 1 :]))


def _digest_layout(inputs: Sequence[Input], grid: Grid) -> int:
    device, grad = grid.device.type, torch.is_grad_enabled()
    autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    rows = [(x.name, x.shape, x.tensor.dtype, x.placement, x.tensor.requires_grad) for x in inputs]
    return digest((rows, grad, autocast))


def gather_input(x: Input, grid: Grid) -> torch.Tensor:
    """Returns the whole of an input, on the grid's device."""
    if isinstance(x.tensor, DTensor):
        return gather_whole(x.tensor)
    local = x.tensor.detach().to(grid.device).contiguous()
    return local if x.placement is None else grid.mesh.unshard(local, x.shape, x.placement)


def take_part(whole: torch.Tensor, x: Input, grid: Grid) -> torch.Tensor:
    """Cuts a gradient or a new value as its input is cut. It can be differentiated."""
    if isinstance(x.tensor, DTensor):
        return distribute(whole, grid, x.placement or "")
    if x.batch_dim is not None:
        placements = parse_stored(x.name, x.placement or "", grid.device_mesh, len(x.shape))
        if whole.requires_grad:
            return distribute(whole, grid, x.placement or "").to_local()
        whole = whole[Layout(grid.device_mesh, placements, whole.shape).index()]
    return whole.to(x.tensor.device)


def distribute(whole: torch.Tensor, grid: Grid, placement: str) -> DTensor:
    """Makes a DTensor of what every rank has. It stays whole where `placement` is no shard."""
    kept = format_placement(x if x.kind == "S" else AxisEntry() for x in parse_placement(placement))
    replicated = DTensor.from_local(whole, grid.device_mesh, to_placements(grid.replicated))
    return replicated.redistribute(placements=to_placements(kept))


class Enter(torch.autograd.Function):
    """Joins an input to its stand-in. Only a call that runs eagerly sends a gradient through."""

    @staticmethod
    def forward(ctx: Any, boxed: list[torch.Tensor], x: Input, grid: Grid, real: Any) -> Any:
        ctx.input, ctx.grid = x, grid
        return boxed[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        part = None if find_recorder() else take_part(gradient, ctx.input, ctx.grid)
        return None, None, None, part

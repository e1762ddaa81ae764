"""Checks that replicas hold the same values, and keeps them so where kernels round differently.

Values on the host are compared by checksum, in a message that is sent anyway. Values on a device
are reduced there to a few numbers, which a thread reads and compares while the step goes on.
"""

import array
import collections
import functools
import warnings
import weakref
from collections.abc import Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._channel import find_host_groups, gather_bytes
from .._grid import Grid, checksum, local_part
from .._shards import broadcast_along, gather_objects, has_owner

_AT_ONCE_TAG, _LATE_TAG = (1 << 29) - 2, (1 << 29) - 3
_EARLY_CALLS = 3  # So many calls of a kind are checked before they go on, whatever the device.
_CALLS_BETWEEN_COPIES = 100


def is_on_host(x: torch.Tensor) -> bool:
    return x.is_cpu


def host_checksum(tensors: Iterable[torch.Tensor]) -> int:
    return checksum(x for x in tensors if is_on_host(x))


class Comparer:
    """Every rank of the grid must make the same calls."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._counts = collections.Counter[str]()
        self._thread = ThreadPoolExecutor(1)
        self._late_error = ""

    def confirm(
        self,
        tensors: Sequence[torch.Tensor],
        checksums: Sequence[int],
        complaint: str,
        models: Sequence[int] | None = None,
    ) -> None:
        """Raises "ranks A and B `complaint`" if the tensors differ by more than rounding.

        `checksums` has each rank's `host_checksum`. `models` has, for each rank, the position of
        the one that it must equal, which is the first by default.
        """
        models = models or [0] * len(checksums)
        if all(model == index for index, model in enumerate(models)):
            return
        on_device = [x for x in tensors if not is_on_host(x) and not x.is_meta]
        self._counts[complaint] += bool(on_device)
        differs = any(checksums[model] != own for model, own in zip(models, checksums, strict=True))
        if differs or (on_device and self._counts[complaint] <= _EARLY_CALLS):
            if error := self._compare(_summarize(tensors), models, complaint, _AT_ONCE_TAG):
                raise self._grid.disagreement(error)
        elif on_device:
            summary = _summarize(on_device)
            copy, copied = summary.to("cpu", non_blocking=True), None
            if summary.is_cuda:
                copied = torch.cuda.Event(blocking=True)
                copied.record()
            self._thread.submit(self._compare_late, copy, copied, models, complaint)

    def raise_late_error(self) -> None:
        error, self._late_error = self._late_error, ""
        if error:
            raise ValueError(error)

    def _compare_late(
        self,
        summary: torch.Tensor,
        copied: torch.cuda.Event | None,
        models: Sequence[int],
        complaint: str,
    ) -> None:
        if copied is not None:
            copied.synchronize()
        if error := self._compare(summary, models, complaint, _LATE_TAG):
            self._late_error = f"the results of an earlier call are wrong, since {error}"
            warnings.warn(self._late_error, RuntimeWarning, stacklevel=1)  # No call may follow.

    def _compare(
        self, summary: torch.Tensor, models: Sequence[int], complaint: str, tag: int
    ) -> str:
        data = array.array("d", summary.flatten().tolist()).tobytes()
        for group in reversed(find_host_groups(self._grid.device_mesh)):
            data = gather_bytes(group, data, tag)
        table = torch.frombuffer(bytearray(data), dtype=torch.float64).view(len(models), -1, 2)
        sums, slack = table.unbind(2)
        is_close = (sums - sums[list(models)]).abs() <= slack
        ranks = self._grid.ranks
        odd = [index for index, row in enumerate(is_close) if not row.all()]
        return f"ranks {ranks[models[odd[0]]]} and {ranks[odd[0]]} {complaint}" if odd else ""


@functools.cache
def find_comparer(grid: Grid) -> Comparer:
    """One thread for each grid keeps its comparisons in order."""
    return Comparer(grid)


def _summarize(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Returns a weighted sum of each tensor, and how far rounding could move that."""
    rows = []
    for x in (x.detach() for x in tensors if not x.is_meta and x.layout == torch.strided):
        x = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
        rounding = min(torch.finfo(x.dtype).eps ** 0.5 / 4, 0.02) if x.is_floating_point() else 0
        wide = x.flatten().to(torch.float32 if rounding and x.itemsize < 8 else torch.float64)
        wide = wide.nan_to_num(0.5).clamp_(-1e15, 1e15)
        weights = torch.arange(len(wide), dtype=wide.dtype, device=x.device).cos_()
        rows.append(torch.stack([(wide * weights).sum(), rounding * wide.norm()]).double())
    device = next((row.device for row in rows if not row.is_cpu), "cpu")
    return torch.stack([row.to(device) for row in rows])


class MetTensors:
    """Compares the buffers and other tensors that a model meets, unless they are as they were."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Any, int]] = {}  # By id.
        self._all: Sequence[torch.Tensor] = ()
        self._changed: list[int] = []

    def describe(self, tensors: Sequence[torch.Tensor], written: Container[int]) -> tuple[int, int]:
        """Returns two numbers for `confirm`. `written` has the ids of those that the call writes.

        On a device, those are compared once a call only reads them.
        """
        known, self._known, self._all, self._changed = self._known, {}, tensors, []
        for index, x in enumerate(tensors):
            version = object() if x.is_inference() else (x._version, x.data_ptr())
            entry = known.get(id(x))
            is_known = entry is not None and entry[0]() is x
            is_skipped = id(x) in written and not is_on_host(x)
            if entry is None or not is_known or (entry[1] != version and not is_skipped):
                entry = weakref.ref(x), version, host_checksum([x])
                self._changed += [] if is_on_host(x) else [index]
            self._known[id(x)] = entry
        return hash(tuple(entry[2] for entry in self._known.values())), hash(tuple(self._changed))

    def confirm(self, descriptions: Sequence[tuple[int, ...]], complaint: str) -> None:
        """Takes what `describe` has just returned on each rank."""
        tensors, self._all = self._all, ()
        if len(set(descriptions)) == 1:
            tensors = [tensors[index] for index in self._changed]
        find_comparer(self._grid).confirm(tensors, list(map(hash, descriptions)), complaint)


class Alignment:
    """Keeps replicated parameters together, though each rank may compute their gradients itself.

    Kernels that add atomically give other bits on each rank. A gradient that is seen to differ in
    a program's first backward passes is taken from the first rank from then on. In case one
    differs only later, the parameters and buffers are copied from that rank now and then.
    """

    def __init__(self, grid: Grid, batch_axis: int | None) -> None:
        """Along `batch_axis`, gradients are averaged and buffers are each rank's own."""
        self._grid, self._calls = grid, 0
        self._axes = [i for i, size in enumerate(grid.sizes) if size > 1 and i != batch_axis]
        self._passes = collections.Counter[object]()
        self._unsteady: dict[object, set[tuple[int, int]]] = collections.defaultdict(set)

    def align_gradients(self, program: object, gradients: Mapping[int, torch.Tensor]) -> None:
        self._passes[program] += 1
        if self._passes[program] <= _EARLY_CALLS:
            self._unsteady[program] |= self._find_unsteady(gradients)
        for slot, axis in sorted(self._unsteady[program]):
            if slot in gradients:
                broadcast_along(local_part(gradients[slot]), self._grid.device_mesh, axis)

    def count_call(self, *tables: Iterable[torch.Tensor]) -> None:
        self._calls += 1
        if self._calls % _CALLS_BETWEEN_COPIES == 0:
            for x in (x for table in tables for x in table if not x.is_meta):
                for axis in self._list_replicated(x):
                    broadcast_along(local_part(x).data, self._grid.device_mesh, axis)

    def _find_unsteady(self, gradients: Mapping[int, torch.Tensor]) -> set[tuple[int, int]]:
        axes = {slot: self._list_replicated(x) for slot, x in gradients.items()}
        sums = {slot: checksum([local_part(gradients[slot])]) for slot in axes if axes[slot]}
        every = gather_objects(sums, self._grid.device_mesh) if sums else []
        places = torch.arange(len(self._grid.ranks), device="cpu").view(self._grid.sizes)
        firsts = {
            a: places.narrow(a, 0, 1).expand_as(places).flatten().tolist() for a in self._axes
        }
        return {
            (slot, axis)
            for slot in sums
            for axis in axes[slot]
            if any(own[slot] != every[i][slot] for i, own in zip(firsts[axis], every, strict=True))
        }

    def _list_replicated(self, x: torch.Tensor) -> list[int]:
        if not isinstance(x, DTensor):
            return self._axes
        return [] if has_owner(x) else [i for i in self._axes if x.placements[i].is_replicate()]

"""Gathers the parameters of one block of the model, and averages their gradients.

Ranks that run eagerly may take different paths. So before each transfer they all say what they
need, and each takes part in every transfer that any of them asks for. No rank can then be given
the shards of another block, and one that skips a block adds zeros to its gradient.
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._grid import Event, Grid, local_part
from .._record.recorder import outside
from .._record.tape import contiguous_type, digest
from .._runtime.placement import AxisEntry, find_box, format_placement, parse_placement
from .._shards import Layout, holds_part
from . import accumulation
from .replicas import find_comparer, host_checksum

MOST_MEMBERS = 62  # A message has a bit for each, which says whether it has a gradient.
WHOLE = -1  # In place of an axis: gather along all of them.

Gradients = list[torch.Tensor | None]


class Block:
    """Parameters that travel together. `along` is WHOLE, or the one axis to gather along."""

    def __init__(self, grid: Grid, parameters: dict[str, torch.Tensor], model_number: int) -> None:
        self.grid = grid
        self.names, self.parameters = list(parameters), list(parameters.values())
        self.entries = [
            parse_placement(grid.placement_of(x, name)) for name, x in parameters.items()
        ]
        shapes = [(x.shape, x.dtype) for x in self.parameters]
        self.code = digest((model_number, self.names, self.entries, shapes))
        self.types = [contiguous_type(shape, dtype, grid.device) for shape, dtype in shapes]
        self.position = 0  # Among the model's blocks.
        self._steps = functools.cache(functools.partial(_plan_steps, grid, self.entries, shapes))

    def placement(self, index: int, along: int) -> tuple[AxisEntry, ...]:
        """Of a member once it is gathered."""
        crossed = {axis for axis, *_ in self._steps(along)[index]}
        return tuple(AxisEntry() if a in crossed else x for a, x in enumerate(self.entries[index]))

    def shape(self, index: int, along: int) -> tuple[int, ...]:
        whole, placement = tuple(self.parameters[index].shape), self.placement(index, along)
        return find_box(
            self.grid.sizes, self.grid.at, whole, format_placement(placement)
        ).local_shape

    def is_local(self, index: int, along: int) -> bool:
        return not any(sizes for _, _, sizes in self._steps(along)[index])

    def shard(self, index: int) -> torch.Tensor:
        parameter = self.parameters[index]
        if isinstance(parameter, DTensor) and not holds_part(parameter):
            return Layout.of(parameter).empty(parameter.dtype)
        return local_part(parameter).detach()

    def gather(self, along: int) -> list[torch.Tensor]:
        values = list(map(self.shard, range(len(self.parameters))))
        for axis, transport in reversed(list(enumerate(self.grid.transports))):
            waits = []
            for index, steps in enumerate(self._steps(along)):
                for _, dim, sizes in (step for step in steps if step[0] == axis and step[2]):
                    part = values[index].movedim(dim, 0).contiguous()
                    whole = part.new_empty(sum(sizes), *part.shape[1:])
                    counts = [size * math.prod(part.shape[1:]) for size in sizes]
                    waits.append((part, transport.all_gather(_flat(whole), _flat(part), counts)))
                    values[index] = whole.movedim(0, dim)
            for _, wait in waits:
                wait()
        return [value.contiguous() for value in values]

    def reduce(self, gradients: Gradients, along: int, used: int) -> Gradients:
        """Returns this rank's shards of the means. `used` has a bit for each member to reduce."""
        values = {
            index: self.shard(index).new_zeros(self.shape(index, along))
            if x is None
            else x.to_dense()
            for index, x in enumerate(gradients)
            if used >> index & 1
        }
        for axis, transport in enumerate(self.grid.transports):
            waits = []
            for index, value in values.items():
                for _, dim, sizes in (
                    step for step in self._steps(along)[index] if step[0] == axis
                ):
                    sent = value.movedim(dim, 0) if sizes else value
                    # In float16 the sum could overflow where the mean does not.
                    sent = sent / transport.size if sent.dtype == torch.float16 else sent
                    sent = sent.resolve_conj().contiguous()
                    if sizes:
                        total = sent.new_empty(sizes[transport.rank], *sent.shape[1:])
                        counts = [size * math.prod(sent.shape[1:]) for size in sizes]
                        wait = transport.reduce_scatter(_flat(total), _flat(sent), counts, "sum")
                    else:
                        total = torch.empty_like(sent)
                        wait = transport.all_reduce(_flat(total), _flat(sent), "sum")
                    waits.append((sent, total, wait))
                    values[index] = total.movedim(0, dim) if sizes else total
            for _, total, wait in waits:
                wait()
                if total.dtype != torch.float16:
                    total.div_(transport.size)
        shards = {index: self._wrap(index, x, x is gradients[index]) for index, x in values.items()}
        return list(map(shards.get, range(len(gradients))))

    def _wrap(self, index: int, local: torch.Tensor, is_borrowed: bool) -> torch.Tensor:
        parameter = self.parameters[index]
        local = (
            local.clone(memory_format=torch.contiguous_format)
            if is_borrowed
            else local.contiguous()
        )
        if not isinstance(parameter, DTensor):
            return local
        if holds_part(parameter):
            return DTensor(local, parameter._spec, requires_grad=False)
        return Layout.of(parameter).wrap(local)


def _flat(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided((x.numel(),), (1,))


# An axis that a member crosses, the dimension that it cuts, and each coordinate's size, if it does.
_Step = tuple[int, int, list[int]]


def _plan_steps(
    grid: Grid, placements: Sequence[tuple[AxisEntry, ...]], shapes: Sequence[Any], along: int
) -> list[list[_Step]]:
    plans = []
    for entries, (shape, _) in zip(placements, shapes, strict=True):
        ranges, steps = list(map(range, shape)), list[_Step]()
        for axis, (entry, parts, part) in enumerate(zip(entries, grid.sizes, grid.at, strict=True)):
            dim = entry.dim % len(shape) if entry.kind != "R" else -1
            cuts = [entry.cut(ranges[dim], parts, i) for i in range(parts)] if dim >= 0 else []
            # An axis that cuts the parts of a crossed axis again must be crossed too.
            is_nested = cuts and any(step[2] and step[1] == dim for step in steps)
            if parts > 1 and (along in (WHOLE, axis) or is_nested):
                steps.append((axis, dim, list(map(len, cuts))))
            if cuts:
                ranges[dim] = cuts[part]
        plans.append(steps)
    return plans


class Transfers:
    """This rank's side of the agreement. It keeps the one block that was gathered last."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.blocks = weakref.WeakValueDictionary[int, Block]()
        self._comparer = find_comparer(grid)
        self.calls = 0  # That are running.
        self.in_backward = False
        self._gathered: tuple[Block, int, list[torch.Tensor]] | None = None
        self._owed: dict[Block, Gradients] = {}  # From reductions that other ranks asked for.
        self._cleanups: list[Callable[[], None]] = []

    def fetch(self, block: Block, index: int, along: int) -> torch.Tensor:
        if block.is_local(index, along):
            return block.shard(index)
        gathered = self._gathered
        if gathered is None or gathered[0] is not block or gathered[1] != along:
            gathered = self._gathered = None
            self.enter_backward()
            gathered = block, along, self._ask(Event.GATHER, block.code, along)
            self._gathered = gathered if self.calls or self.in_backward else None
        return gathered[2][index]

    def reduce(self, block: Block, gradients: Gradients, along: int) -> Gradients:
        self.enter_backward()
        self._gathered = None
        used = sum(1 << index for index, x in enumerate(gradients) if x is not None)
        shards = self._ask(Event.REDUCE, block.code, along, used, gradients=gradients)
        return _add(shards, self._owed.pop(block, None))

    def write(self, block: Block, index: int, whole: torch.Tensor) -> None:
        """Keeps this rank's shard of a gathered member that has been written into."""
        parameter = block.parameters[index]
        if isinstance(parameter, DTensor) and not block.is_local(index, WHOLE):
            self._ask(Event.WRITE, block.code, index, compared=[whole])
            block.shard(index).copy_(whole[Layout.of(parameter).index()])

    def finish_forward(self, outputs: Sequence[torch.Tensor] = ()) -> None:
        """Serves the other ranks until they have finished too. Their `outputs` must be the same."""
        self._gathered = None
        self._ask(Event.FORWARD_DONE, len(outputs), compared=outputs)

    def release(self) -> None:
        self._gathered = None

    def enter_backward(self, cleanup: Callable[[], None] | None = None) -> None:
        """If a backward pass is running, has it end by serving the others, then `cleanup`."""
        self._cleanups += [cleanup] if cleanup else []
        if self.in_backward or self.calls or _torch.current_graph_task() < 0:
            return
        self.in_backward = True

        def finish() -> None:
            try:
                self._gathered = None
                self._ask(Event.BACKWARD_DONE)
                for block, shards in self._owed.items():
                    for parameter, shard in zip(block.parameters, shards, strict=True):
                        if shard is not None:
                            parameter.backward(shard)
            finally:
                leave()

        # Autograd drops its callbacks without calling them if the pass fails.
        leave = weakref.finalize(finish, self._leave_backward)
        _torch.engine.queue_callback(finish)

    def _leave_backward(self) -> None:
        self.in_backward, self._gathered, self._owed = False, None, {}
        while self._cleanups:
            self._cleanups.pop()()

    def _ask(
        self,
        event: Event,
        *numbers: int,
        gradients: Gradients | None = None,
        compared: Sequence[torch.Tensor] = (),
    ) -> Any:
        with outside():
            total = [host_checksum(compared)] if compared else []
            while True:
                rows = self.grid.exchange(event, *numbers, *total)
                events = {row[0] for row in rows}
                if Event.GATHER in events and events <= _SERVING:
                    mine = self._serve_gathers(rows, (event, *numbers))
                elif Event.REDUCE in events and events <= {Event.REDUCE, Event.BACKWARD_DONE}:
                    mine = self._serve_reduction(rows, (event, *numbers), gradients)
                else:
                    self.grid.check_events(rows)
                    end = 1 + len(numbers)
                    if len({row[:end] for row in rows}) > 1:
                        raise self.grid.disagreement(f"the ranks {_DISAGREEMENTS[event]}")
                    if compared:
                        sums = [row[end] for row in rows]
                        self._comparer.confirm(compared, sums, _DISAGREEMENTS[event])
                    return None
                if mine is not None:
                    return mine

    def _serve_gathers(self, rows: list[tuple[int, ...]], wish: tuple[int, ...]) -> Any:
        mine = None
        for _, code, along in sorted({row[:3] for row in rows if row[0] == Event.GATHER}):
            values = self._find(code).gather(along)
            mine = values if wish == (Event.GATHER, code, along) else mine
        return mine

    def _serve_reduction(
        self, rows: list[tuple[int, ...]], wish: tuple[int, ...], gradients: Gradients | None
    ) -> Gradients | None:
        """The latest block in the model goes first, so that ranks on a longer path catch up."""
        asked = [row for row in rows if row[0] == Event.REDUCE]
        chosen = max(asked, key=lambda row: (self._find(row[1]).position, row[:3]))[:3]
        used = functools.reduce(int.__or__, (row[3] for row in asked if row[:3] == chosen))
        block = self._find(chosen[1])
        accumulation.reduce_pending(block.parameters, self.grid, 0)
        if wish[:3] == chosen and gradients is not None:
            return block.reduce(gradients, chosen[2], used)
        shards = block.reduce([None] * len(block.parameters), chosen[2], used)
        self._owed[block] = _add(shards, self._owed.get(block))
        return None

    def _find(self, code: int) -> Block:
        if (block := self.blocks.get(code)) is None:
            raise RuntimeError(
                "another rank uses parameters that this one does not have: add, remove and cast "
                "parameters on every rank alike"
            )
        return block


_DISAGREEMENTS = {
    Event.WRITE: "write different values into a sharded parameter as the model runs: "
    "make it a buffer, or give it to `ignore`",
    Event.FORWARD_DONE: "computed different outputs for one batch: give the model the "
    "same attributes and generators on every rank, or use outputs='local'",
}
_SERVING = {Event.GATHER, Event.REDUCE, Event.WRITE, Event.FORWARD_DONE, Event.BACKWARD_DONE}


def _add(first: Gradients, second: Gradients | None) -> Gradients:
    if second is None:
        return first
    return [
        b if a is None else a if b is None else a + b for a, b in zip(first, second, strict=True)
    ]


@functools.cache
def find_transfers(grid: Grid) -> Transfers:
    return Transfers(grid)

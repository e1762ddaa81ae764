"""One compiled call on this rank: it turns the user's tensors into shards and back, and runs."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._compile.planning import Compiled
from .._grid import Grid, local_part, mark_final, to_placements
from .._record.lazy import Lazy
from .._record.tape import storage_id
from .._runtime.launch import Argument, Result
from .._runtime.placement import merge_factors
from .._runtime.sizes import evaluate_shape
from .._shards import Layout, gather_whole, has_owner, holds_part
from .streaming import HAND_OVER, fetch_before_kernels, hand_over_early

Values = Mapping[int, torch.Tensor]  # By slot.


class RandomStream:
    """The numbers that one call draws. They are the same on every rank, whatever its own seed."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self._states = [
            torch.Generator(generator.device).manual_seed(seed).get_state()
            for generator in self._generators
        ]

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        users = self._swap(self._states)
        try:
            yield
        finally:
            self._states = self._swap(users)

    def _swap(self, states: list[torch.Tensor]) -> list[torch.Tensor]:
        old = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)
        return old


class Program:
    def __init__(self, compiled: Compiled, grid: Grid, parts: Iterable[int], streams: bool) -> None:
        """`parts` are the slots of the plain tensors that are this rank's part, and not the whole.

        If it `streams`, its backward pass hands over each gradient as soon as that is complete.
        """
        self._code: dict[str, Any] = {"__name__": "autoshard_program"}
        source = hand_over_early(compiled.text) if streams else compiled.text
        exec(compile(source, "<autoshard program>", "exec"), self._code)
        if streams:
            fetch_before_kernels(self._code)
        self.report, self.tangents = compiled.report, compiled.tangents
        self._grid = grid
        self._mesh = grid.make_mesh(self._code["Mesh"])
        self._gradient_sources = compiled.gradient_sources

        arguments = [Argument(*row) for row in self._code["ARGUMENTS"]]
        results = [Result(*row) for row in self._code["RESULTS"]]
        self._arguments = [row for row in arguments if row.role != "tangent"]
        self._tangents = [row for row in arguments if row.role == "tangent"]
        self._returned = [row for row in results if row.role == "output"]
        self._updates = [row for row in results if row.role == "update"]
        self._gradients = [row for row in results if row.role == "gradient"]
        self.slots = [compiled.slots[row.name] for row in self._arguments]
        self.written = [self._slot_of(row) for row in self._updates]
        self.output_placements = [row.placement for row in self._returned]
        self._parts = set(parts)
        self._is_compiled = False
        self.original = self  # Unless it is a copy for other sizes.

    def at_sizes(self, sizes: Mapping[str, int], slots: Mapping[int, int]) -> "Program | None":
        """Returns it for one call, whose tape may have other `slots`. None if it would not fit."""
        try:
            self._code["SIZES"].check(sizes)
        except self._code["SizeError"]:
            return None

        def evaluate(rows: list[Any]) -> list[Any]:
            return [row._replace(shape=evaluate_shape(row.shape, sizes)) for row in rows]

        program = copy.copy(self)
        program._mesh = self._mesh.at_sizes(sizes)
        program._arguments, program._tangents = evaluate(self._arguments), evaluate(self._tangents)
        program._returned, program._updates = evaluate(self._returned), evaluate(self._updates)
        program._gradients = evaluate(self._gradients)
        program.slots = [slots.get(slot, slot) for slot in self.slots]
        program.written = [slots.get(slot, slot) for slot in self.written]
        program._parts = {slots.get(slot, slot) for slot in self._parts}
        return program

    def compile_blocks(self) -> None:
        """From now on its compute runs through Inductor."""
        if not self.original._is_compiled:
            self._code["compile_blocks"]()
            self.original._is_compiled = True

    def forward(
        self, values: Values, random: RandomStream | None
    ) -> tuple[list[torch.Tensor], Sequence[torch.Tensor], list[Any]]:
        """Returns the outputs, what `write` needs and what `backward` needs."""
        shards = [self._to_shard(values[slot], index) for index, slot in enumerate(self.slots)]
        with self._running(random):
            if self._tangents:
                results, saved = self._code["forward"](self._mesh, *shards)
            else:
                results, saved = self._code["program"](self._mesh, *shards), []
        count = len(self._returned)
        outputs = [
            x.detach() if row.placement == self._grid.replicated else self._wrap(x, row)
            for row, x in zip(self._returned, _separate(results[:count], shards), strict=True)
        ]
        return outputs, results[count:], saved

    def write(self, values: Values, updates: Sequence[torch.Tensor]) -> None:
        """Autograd counted these writes when they were recorded."""
        for slot, row, new in zip(self.written, self._updates, updates, strict=True):
            if holds_part(values[slot]):
                local_part(values[slot]).data.copy_(self._from_shard(values[slot], new, row))

    def list_gradients(self, tangents: Iterable[int]) -> dict[int, int]:
        """Returns the slots that these outputs send gradients to, by the gradients' positions."""
        rows = enumerate(zip(self._gradients, self._gradient_sources, strict=True))
        return {
            position: self._slot_of(row)
            for position, (row, sources) in rows
            if not sources or not sources.isdisjoint(tangents)
        }

    def backward(
        self,
        values: Values,
        saved: list[Any],
        tangents: Mapping[int, torch.Tensor],
        random: RandomStream | None,
        take: Callable[[int, torch.Tensor], bool] = lambda slot, gradient: False,
    ) -> dict[int, torch.Tensor]:
        """Takes tangents by the index of their output. Returns by slot what `take` leaves."""
        rows = zip(self.tangents, self._tangents, strict=True)
        shards = [self._shard_tangent(tangents.get(index), row) for index, row in rows]
        slots = self.list_gradients(tangents)
        self._code[HAND_OVER] = lambda i, x: None if i not in slots or take(slots[i], x) else x
        try:
            with self._running(random):
                results = self._code["backward"](self._mesh, saved, *shards)
        finally:
            del self._code[HAND_OVER]
        left = [position for position in slots if results[position] is not None]
        gradients = {}
        for position, local in zip(
            left, _separate([results[i] for i in left], shards), strict=True
        ):
            row, argument = self._gradients[position], values[slots[position]]
            if not isinstance(argument, DTensor):
                gradient = self._from_shard(argument, local, row).to(argument.device)
            elif (
                row.placement == self._arguments[row.argument_index or 0].placement
                and argument.is_contiguous()
                and holds_part(argument)
            ):
                gradient = DTensor(local, argument._spec, requires_grad=False)
            else:
                gradient = self._wrap(local, row)
            gradients[slots[position]] = gradient
        return gradients

    @contextlib.contextmanager
    def _running(self, random: RandomStream | None) -> Iterator[None]:
        """A program's casts are all explicit."""
        try:
            with random.use() if random else contextlib.nullcontext(), _torch.without_autocast():
                yield
        except Exception as error:
            raise (
                error if "known_to_ranks" in vars(error) else mark_final(error)
            ) from error.__cause__

    def _slot_of(self, row: Result) -> int:
        assert row.argument_index is not None
        return self.slots[row.argument_index]

    def _is_cut(self, tensor: torch.Tensor, index: int) -> bool:
        """Tells whether every rank has the whole of an argument that the plan cuts up."""
        is_placed = isinstance(tensor, DTensor | Lazy) or self.slots[index] in self._parts
        return not is_placed and self._arguments[index].placement != self._grid.replicated

    def _to_shard(self, tensor: torch.Tensor, index: int) -> torch.Tensor:
        row, local = self._arguments[index], local_part(tensor)
        if local.is_meta:
            raise ValueError(f"the {row.role} '{row.name}' is on 'meta', so it has no values")
        if isinstance(tensor, DTensor):
            return local if holds_part(tensor) else Layout.of(tensor).empty(tensor.dtype)
        if self._is_cut(tensor, index):
            return self._grid.mesh.shard(local.contiguous(), row.shape, row.placement)
        return local.to(self._grid.device, non_blocking=local.is_cpu)

    def _from_shard(self, argument: torch.Tensor, local: torch.Tensor, row: Result) -> torch.Tensor:
        """Gives an argument's gradient or new value the form that the argument came in."""
        index = row.argument_index or 0
        wanted = (
            self._grid.replicated
            if self._is_cut(argument, index)
            else self._arguments[index].placement
        )
        if row.placement == wanted:
            return local
        if wanted == self._grid.replicated:
            return self._grid.mesh.unshard(local, row.shape, row.placement)
        return self._wrap(local, row).redistribute(placements=to_placements(wanted)).to_local()

    def _shard_tangent(self, tangent: torch.Tensor | None, row: Argument) -> torch.Tensor:
        if isinstance(tangent, DTensor) and has_owner(tangent):
            tangent = gather_whole(tangent)
        if isinstance(tangent, DTensor):
            return tangent.redistribute(placements=to_placements(row.placement)).to_local()
        if tangent is None:
            zero = torch.zeros((), dtype=row.dtype, device=self._grid.device)
            tangent = zero.expand(self._shape_of(row))
        if row.placement == self._grid.replicated:
            return tangent
        return self._grid.mesh.shard(tangent, row.shape, row.placement)

    def _wrap(self, local: torch.Tensor, row: Result) -> DTensor:
        return self._grid.wrap(local, self._shape_of(row), row.placement)

    def _shape_of(self, row: Argument | Result) -> tuple[int, ...]:
        return merge_factors(evaluate_shape(row.shape, self._mesh.sizes))


def storage_of(tensor: torch.Tensor) -> int:
    return storage_id(local_part(tensor))


def _separate(
    results: Iterable[torch.Tensor], others: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Makes results contiguous, and copies those that overlap another or one of `others`.

    One value may be the gradient of two parameters, and an optimizer or a clip writes into each.
    """
    taken = set(map(storage_of, others))
    tensors = [(x.clone() if type(x) is Lazy else x).contiguous() for x in results]
    end = 0
    for start, index in sorted((x.data_ptr(), index) for index, x in enumerate(tensors)):
        tensor = tensors[index]
        if start < end or storage_of(tensor) in taken:
            tensors[index] = tensor.clone()
        else:
            end = start + tensor.nbytes
    return tensors

"""One compiled call on this rank: it turns the user's tensors into shards and back, and runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._compile.planning import Compiled
from .._grid import Grid, local_part, to_placements
from .._record.calls import Call
from .._record.capture import Outputs
from .._runtime.launch import Argument, Result
from .._runtime.placement import merge_factors
from .._shards import Layout, gather_whole, has_owner, holds_part


class Program:
    def __init__(self, compiled: Compiled, outputs: Outputs, call: Call, grid: Grid) -> None:
        self._code: dict[str, Any] = {"__name__": "autoshard_program"}
        exec(compile(compiled.text, "<autoshard program>", "exec"), self._code)
        self.report = compiled.report
        self.plan_file = compiled.plan_file
        self.outputs = outputs
        self._grid = grid
        self._mesh = self._code["Mesh"](grid.axes, grid.groups)
        self._constants = {name: x.to(grid.device) for name, x in compiled.constants.items()}
        self._gradient_sources = compiled.gradient_sources

        arguments = [Argument(*row) for row in self._code["ARGUMENTS"]]
        results = [Result(*row) for row in self._code["RESULTS"]]
        self._arguments = [row for row in arguments if row.role != "tangent"]
        self._tangents = [row for row in arguments if row.role == "tangent"]
        self._returned = [row for row in results if row.role == "output"]
        self._updates = {row.argument_index: row for row in results if row.role == "update"}
        self._gradients = [row for row in results if row.role == "gradient"]
        given = list(call.inputs.values())
        # The inputs that every rank has whole, and that the plan cuts up.
        self._cut = {
            index
            for index, row in enumerate(self._arguments)
            if row.input_index is not None
            and given[row.input_index].placement is None
            and row.placement != grid.replicated
        }

    def find_arguments(self, state: Mapping[str, torch.Tensor], call: Call) -> list[torch.Tensor]:
        inputs = [call.leaves[i] for i in call.inputs]
        tensors = {**state, **self._constants}
        return [
            tensors[row.name] if row.input_index is None else inputs[row.input_index]
            for row in self._arguments
        ]

    def copy_written(self, arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Returns the arguments, with copies for those that the model writes into."""
        return [x.clone() if i in self._updates else x for i, x in enumerate(arguments)]

    def forward(
        self, arguments: Sequence[torch.Tensor]
    ) -> tuple[list[torch.Tensor], Sequence[torch.Tensor], list[Any]]:
        """Returns the outputs, what `write` needs and what `backward` needs."""
        shards = [self._to_shard(index, tensor) for index, tensor in enumerate(arguments)]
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

    def write(self, arguments: Sequence[torch.Tensor], updates: Sequence[torch.Tensor]) -> None:
        for (index, row), new in zip(self._updates.items(), updates, strict=True):
            if index is not None and holds_part(arguments[index]):
                local_part(arguments[index]).copy_(self._from_shard(index, new, row))

    def backward(
        self,
        arguments: Sequence[torch.Tensor],
        saved: list[Any],
        tangents: Mapping[int, torch.Tensor],
    ) -> list[torch.Tensor | None]:
        """Takes tangents by the index of their output, and returns each argument's gradient."""
        rows = zip(self.outputs.with_tangent, self._tangents, strict=True)
        shards = [self._shard_tangent(tangents.get(index), row) for index, row in rows]
        results = _separate(self._code["backward"](self._mesh, saved, *shards), shards)
        gradients: list[torch.Tensor | None] = [None] * len(arguments)
        for row, local, sources in zip(
            self._gradients, results, self._gradient_sources, strict=True
        ):
            index = row.argument_index
            if index is None or (sources and sources.isdisjoint(tangents)):
                continue
            argument = arguments[index]
            if not isinstance(argument, DTensor):
                gradients[index] = self._from_shard(index, local, row).to(argument.device)
            elif (
                row.placement == self._arguments[index].placement
                and argument.is_contiguous()
                and holds_part(argument)
            ):
                gradients[index] = DTensor(local, argument._spec, requires_grad=False)
            else:
                gradients[index] = self._wrap(local, row)
        return gradients

    def _to_shard(self, index: int, tensor: torch.Tensor) -> torch.Tensor:
        row, local = self._arguments[index], local_part(tensor)
        if local.is_meta:
            raise ValueError(f"the {row.role} '{row.name}' is on 'meta', so it has no values")
        if index in self._cut:
            return self._grid.mesh.shard(local, row.shape, row.placement)
        if isinstance(tensor, DTensor) and not holds_part(tensor):
            return Layout.of(tensor).empty(tensor.dtype)
        return local.to(self._grid.device)

    def _from_shard(self, index: int, local: torch.Tensor, row: Result) -> torch.Tensor:
        """Gives an argument's gradient or new value the form that the argument came in."""
        wanted = self._grid.replicated if index in self._cut else self._arguments[index].placement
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
            tangent = zero.expand(merge_factors(row.shape))
        if row.placement == self._grid.replicated:
            return tangent
        return self._grid.mesh.shard(tangent, row.shape, row.placement)

    def _wrap(self, local: torch.Tensor, row: Result) -> DTensor:
        return self._grid.wrap(local, merge_factors(row.shape), row.placement)


def _separate(
    results: Iterable[torch.Tensor], others: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Makes results contiguous, and copies those that overlap another or one of `others`.

    One value may be the gradient of two parameters, and an optimizer or a clip writes into each.
    """
    taken = {x.untyped_storage().data_ptr() for x in others}
    tensors = [x.contiguous() for x in results]
    end = 0
    for start, index in sorted((x.data_ptr(), index) for index, x in enumerate(tensors)):
        tensor = tensors[index]
        if start < end or tensor.untyped_storage().data_ptr() in taken:
            tensors[index] = tensor.clone()
        else:
            end = start + tensor.nbytes
    return tensors

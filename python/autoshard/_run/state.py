"""A sharded model between calls: its parameters in blocks, and what its ranks have in common."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .._grid import Grid
from .._record.inventory import Inventory
from .._record.structure import substitute
from .._record.tape import digest
from .blocks import Block, find_transfers
from .weights import Weights, list_blocks


def identify(inventory: Inventory) -> Any:
    """Changes whenever the State of the model would."""
    rows = [
        (id(x), id(getattr(x, "_spec", None)), x.requires_grad, x.dtype, x.shape)
        for x in inventory.parameters.values()
    ]
    return rows, list(inventory.parameters), list(inventory.paths)


class State:
    def __init__(self, inventory: Inventory, grid: Grid, model_number: int) -> None:
        self.inventory, self.identity = inventory, identify(inventory)
        self.transfers = find_transfers(grid)
        self.blocks = list_blocks(inventory, grid, model_number)
        self.transfers.blocks.update((block.code, block) for block in self.blocks)
        places = {
            id(x): (block, i) for block in self.blocks for i, x in enumerate(block.parameters)
        }
        # Each parameter once, with its block. Its position here is its slot on a tape.
        self.parameters: list[torch.Tensor] = list(
            {id(x): x for x in inventory.parameters.values()}.values()
        )
        self.places: dict[int, tuple[Block, int]] = {
            slot: places[id(x)] for slot, x in enumerate(self.parameters)
        }
        slots = {id(x): slot for slot, x in enumerate(self.parameters)}
        self.layout = digest(
            [(name, slots[id(x)], x.requires_grad) for name, x in inventory.parameters.items()]
        )
        self.placements = digest([block.entries for block in self.blocks])
        # The lists and dicts in which modules keep parameters, beside their own tables.
        self._lists = [
            value
            for module in inventory.modules.values()
            for key, value in vars(module).items()
            if key != "_parameters"
            and isinstance(value, list | dict)
            and any(id(x) in slots for x in (value.values() if isinstance(value, dict) else value))
        ]
        self.is_standing_in = False

    @contextlib.contextmanager
    def standing_in(self, weights: Weights) -> Iterator[None]:
        before, self.is_standing_in = self.is_standing_in, True
        substitute(self._lists, weights.stand_ins)
        try:
            with self.inventory.standing_in(weights.stand_ins):
                yield
        finally:
            self.is_standing_in = before
            if self._lists:
                substitute(self._lists, {id(weights.stand_ins[id(x)]): x for x in self.parameters})

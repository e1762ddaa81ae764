"""The stand-ins that take the places of a model's parameters during a call.

Each has the parameter's whole shape. If an op really runs on one, its block is gathered, and its
gradient goes back to the shards through one autograd node for the block.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from .._grid import Grid
from .._record.draws import find_region
from .._record.inventory import Inventory
from .._record.lazy import Cast, Derived, Lazy, keep_casts
from .._record.recorder import find_recorder
from .blocks import MOST_MEMBERS, WHOLE, Block, Gradients, Transfers

_LISTS = nn.ModuleList, nn.ModuleDict, nn.Sequential
_AS_SOON_AS_READY = (1 << 63) - 1  # Of the nodes that are ready, autograd runs the highest number.


def list_blocks(inventory: Inventory, grid: Grid, model_number: int) -> list[Block]:
    """A block is a member of a list of modules, or else the parameters of one module."""
    seen: set[int] = set()
    blocks: list[Block] = []
    for group in _list_groups(inventory.modules[""], "", False):
        members = [(name, x) for name, x in group if id(x) not in seen and not seen.add(id(x))]  # type: ignore[func-returns-value]
        for start in range(0, len(members), MOST_MEMBERS):
            blocks.append(Block(grid, dict(members[start : start + MOST_MEMBERS]), model_number))
            blocks[-1].position = len(blocks)
    return blocks


def _list_groups(module: nn.Module, path: str, is_member: bool) -> Iterator[list[Any]]:
    everything = list(module.named_parameters(path)) if is_member else []
    if is_member and len(everything) <= MOST_MEMBERS and not _holds_layers(module):
        yield everything
        return
    yield list(module.named_parameters(path, recurse=False))
    for key, child in module.named_children():
        yield from _list_groups(child, f"{path}.{key}" if path else key, isinstance(module, _LISTS))


def _holds_layers(module: nn.Module) -> bool:
    """Tells whether it has a list of alike modules that have parts, as a stage of a network has."""
    for inner in module.modules():
        members = list(inner.children()) if isinstance(inner, _LISTS) else []
        if len(members) > 1 and len(set(map(type, members))) == 1 and members[0]._modules:
            return True
    return False


class Member(Derived):
    """The source of a stand-in's values."""

    def __init__(self, transfers: Transfers, block: Block, index: int, along: int) -> None:
        self.transfers, self.block, self.index, self.along = transfers, block, index, along
        self.was_checkpointed = False
        self._casts: weakref.WeakSet[Cast] | None = None
        self._written: torch.Tensor | None = None

    @property
    def casts(self) -> weakref.WeakSet[Cast]:
        if self._casts is None:
            self._casts = weakref.WeakSet()
        return self._casts

    def fetch(self) -> torch.Tensor:
        if self._written is not None:
            return self._written
        self.was_checkpointed = self.was_checkpointed or find_region() is not None
        return self.transfers.fetch(self.block, self.index, self.along)

    def write(self, change: Callable[[], Any]) -> Any:
        keep_casts(self)
        whole = self._written = self.fetch()
        try:
            result = change()
        finally:
            self._written = None
        self.transfers.write(self.block, self.index, whole)
        return result

    def set_trained(self, stand_in: Lazy, is_trained: bool) -> None:
        """Freezes or unfreezes the parameter, for the rest of the call and after it."""
        parameter = self.block.parameters[self.index]
        if parameter.requires_grad == is_trained:
            return
        if recorder := find_recorder():
            recorder.host.give_up("freezes or unfreezes a parameter as it runs")
        parameter.requires_grad_(is_trained)
        stand_in.detach_()
        if is_trained:
            with torch.set_grad_enabled(not torch.is_inference_mode_enabled()):
                _Gather.apply(self.transfers, self.block, [stand_in], parameter)


class Weights:
    """One call's stand-ins, by the id of their parameters."""

    def __init__(self, transfers: Transfers, blocks: Sequence[Block]) -> None:
        self.stand_ins: dict[int, Lazy] = {}
        self.members: dict[int, Member] = {}
        with torch.set_grad_enabled(not torch.is_inference_mode_enabled()):
            for block in blocks:
                self._add(transfers, block)

    def _add(self, transfers: Transfers, block: Block) -> None:
        members = [Member(transfers, block, i, WHOLE) for i in range(len(block.parameters))]
        made = list(map(Lazy.make, block.types, members))
        trained = [x.requires_grad for x in block.parameters]
        if any(trained):
            outputs = _Gather.apply(
                transfers,
                block,
                [*itertools.compress(made, trained)],
                *itertools.compress(block.parameters, trained),
            )
            if outputs[0].grad_fn is not None:
                outputs[0].grad_fn._set_sequence_nr(_AS_SOON_AS_READY)
        for parameter, stand_in, member in zip(block.parameters, made, members, strict=True):
            vars(stand_in).update(vars(parameter), _is_param=True)
            self.stand_ins[id(parameter)], self.members[id(parameter)] = stand_in, member

    def keep_assignments(self) -> None:
        """Writes what the model has assigned to `.data` into the shards."""
        for stand_in, member in zip(self.stand_ins.values(), self.members.values(), strict=True):
            if stand_in.source is not member:
                value = stand_in.source.fetch()
                member.write(lambda m=member, v=value: m.fetch().copy_(v))  # type: ignore[misc]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, transfers: Transfers, block: Block, made: list[Lazy], *_: Any) -> Any:
        ctx.transfers, ctx.block = transfers, block
        ctx.indices = [stand_in.source.index for stand_in in made]  # type: ignore[attr-defined]
        ctx.set_materialize_grads(False)
        return tuple(made)

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> Any:
        if find_recorder():
            return (None,) * (3 + len(given))
        gradients: Gradients = [None] * len(ctx.block.parameters)
        for index, gradient in zip(ctx.indices, given, strict=True):
            gradients[index] = gradient
        shards = reduce_gradients(ctx.transfers, ctx.block, gradients)
        return None, None, None, *(shards[index] for index in ctx.indices)


def reduce_gradients(transfers: Transfers, block: Block, gradients: Gradients) -> Gradients:
    plain = [x.clone() if type(x) is Lazy else x for x in gradients]
    shards = transfers.reduce(block, [x if x is None else x.detach() for x in plain], WHOLE)
    parents = [x for x in plain if x is not None and x.requires_grad]
    if not parents or not torch.is_grad_enabled():
        return shards
    return [x if x is None else _Final.apply([x], *parents) for x in shards]


class _Final(torch.autograd.Function):
    """Refuses to be differentiated."""

    @staticmethod
    def forward(ctx: Any, boxed: list[torch.Tensor], *parents: torch.Tensor) -> torch.Tensor:
        return boxed[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise NotImplementedError(
            "the gradient of a sharded parameter cannot be differentiated again: take it with "
            "torch.autograd.grad inside the model's forward"
        )

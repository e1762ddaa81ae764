"""Feeds a program that is planned without the batch axis, one block of parameters at a time.

Such a program sees each parameter whole along that axis. So its arguments gather themselves when
they are used, and its gradients are averaged and freed as it finishes them.
"""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from .._record.lazy import Lazy, fetch_values
from .._record.tape import contiguous_type
from .blocks import Block, Gradients, Transfers
from .weights import Member

HAND_OVER = "_hand_over"


def hand_over_early(text: str) -> ast.Module:
    """Makes `backward` pass each result through HAND_OVER(position, result) after its last use."""
    module = ast.parse(text)
    for function in module.body:
        if not isinstance(function, ast.FunctionDef) or function.name != "backward":
            continue
        *body, last = function.body
        assert isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple | ast.List)
        last_use = {
            x.id: i
            for i, line in enumerate(body)
            for x in ast.walk(line)
            if isinstance(x, ast.Name)
        }
        after: list[list[str]] = [[] for _ in body]
        released: dict[str, int] = {}
        for position, result in enumerate(last.value.elts):
            index = last_use.get(result.id, -1) if isinstance(result, ast.Name) else -1
            after[index].append(
                f"_result{position} = {HAND_OVER}({position}, {ast.unparse(result)})"
            )
            released.update({result.id: index} if isinstance(result, ast.Name) else {})
        if all(isinstance(result, ast.Name) for result in last.value.elts):
            for name, index in released.items():
                after[index].append(f"del {name}")
        results = "".join(f"_result{position}, " for position in range(len(last.value.elts)))
        after[-1].append(f"return ({results})")
        function.body = [
            x
            for line, added in zip(body, after, strict=True)
            for x in (line, *ast.parse("\n".join(added)).body)
        ]
    return module


def fetch_before_kernels(names: dict[str, Any]) -> None:
    """Makes the kernels that a program calls gather their operands first.

    A kernel may skip an operand where its shard is empty, but that rank's peers wait for it.
    """

    def wrap(kernel: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: kernel(
            *map(fetch_values, args), **{key: fetch_values(x) for key, x in kwargs.items()}
        )

    codes = {name: x.__code__ for name, x in names.items() if inspect.isfunction(x)}
    own = {name for name, code in codes.items() if code.co_varnames[:1] == ("mesh",)}
    called = {name for caller in own for name in codes[caller].co_names if name in codes}
    names.update((name, wrap(names[name])) for name in called - own - {"take"})


class Stream:
    """`places` has the block and the index in it of each parameter, by its slot."""

    def __init__(
        self, transfers: Transfers, places: Mapping[int, tuple[Block, int]], axis: int
    ) -> None:
        self._transfers, self._places, self._axis = transfers, places, axis
        self._waiting: dict[Block, set[int]] = {}
        self._ready: dict[Block, Gradients] = {}
        self._slots = {place: slot for slot, place in places.items()}
        self.shards: dict[int, torch.Tensor] = {}  # The averaged gradients, by slot.

    def make_arguments(self) -> dict[int, torch.Tensor]:
        arguments: dict[int, torch.Tensor] = {}
        for slot, (block, index) in self._places.items():
            whole = block.types[index]
            kind = contiguous_type(block.shape(index, self._axis), whole.dtype, whole.device)
            arguments[slot] = Lazy.make(kind, Member(self._transfers, block, index, self._axis))
        return arguments

    def expect(self, slots: Iterable[int]) -> None:
        self._waiting, self._ready, self.shards = {}, {}, {}
        for block, index in (self._places[slot] for slot in slots if slot in self._places):
            self._waiting.setdefault(block, set()).add(index)

    def take(self, slot: int, gradient: torch.Tensor) -> bool:
        if slot not in self._places:
            return False
        block, index = self._places[slot]
        ready = self._ready.setdefault(block, [None] * len(block.parameters))
        ready[index] = gradient.clone() if type(gradient) is Lazy else gradient
        self._waiting[block].remove(index)
        if not self._waiting[block]:
            shards = self._transfers.reduce(block, self._ready.pop(block), self._axis)
            self.shards.update(
                (self._slots[block, i], x) for i, x in enumerate(shards) if x is not None
            )
        return True

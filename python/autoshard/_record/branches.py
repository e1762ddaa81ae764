"""Lets a traced model branch on the values of tensors.

A trace has no values, so it assumes an outcome for each condition, and the graph returns the
conditions with its outputs. A run that finds other outcomes is thrown away, and the program for
those takes over.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar
from unittest import mock

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

T = TypeVar("T")

Path = tuple[bool, ...]  # The outcome of each condition, in the order in which they are met.

_MOST_CONDITIONS = 4096


class WrongPath(Exception):
    """A run met an outcome that its trace did not assume. `path` ends with that outcome."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path


class Branches:
    """Answers a model's conditions from `assumed`, and with False once that has run out."""

    def __init__(self, assumed: Path) -> None:
        self.assumed = assumed
        self.conditions: list[torch.Tensor] = []

    @property
    def path(self) -> Path:
        count = len(self.conditions)
        return self.assumed[:count] + (False,) * (count - len(self.assumed))

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        self.conditions = []
        evaluate = torch.SymBool.__bool__

        def of_number(condition: torch.SymBool) -> bool:
            # PyTorch also tests sizes while it works out shapes, where no op can be recorded.
            in_torch = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
            if in_torch or not has_free_unbacked_symbols(condition):
                return bool(evaluate(condition))
            return self._answer(torch.scalar_tensor(condition, dtype=torch.bool))

        def of_tensor(condition: torch.Tensor) -> bool:
            if isinstance(value := condition.item(), bool | int | float):
                return bool(value)  # It was computed from constants.
            return self._answer(condition.detach().reshape(()).bool())

        with (
            mock.patch.object(torch.SymBool, "__bool__", of_number),
            mock.patch.object(FunctionalTensor, "__bool__", of_tensor),
        ):
            yield

    def _answer(self, condition: torch.Tensor) -> bool:
        if len(self.conditions) == _MOST_CONDITIONS:
            raise RuntimeError(
                f"the model branches on the values of tensors over {_MOST_CONDITIONS} times: "
                "give its loop a fixed length"
            )
        self.conditions.append(condition)
        return self.path[-1]


def trace_path(known: Path, trace: Callable[[Branches], T]) -> T:
    """Traces a path that starts with `known`. A guess that makes the model raise is reversed."""
    assumed, guess_error = known, None
    while True:
        branches = Branches(assumed)
        try:
            return trace(branches)
        except Exception as error:
            if len(branches.conditions) <= len(assumed):
                if guess_error is None:
                    raise
                raise guess_error from None
            assumed, guess_error = (*branches.path[:-1], True), error

"""Finds and checks the sizes of one run, for a program whose sizes vary.

In a shape, such a size is a formula over names: "s0", or "4*s0*(s1 - 1)".
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

from .placement import Shape, merge_factors

Size = int | str
VaryingShape = tuple[Size | tuple[Size, ...], ...]


class SizeError(ValueError):
    """The program is not for these sizes."""


@functools.cache
def _compile_formula(formula: str) -> CodeType:
    return compile(formula, "<size>", "eval")


def evaluate_size(size: Size, sizes: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    return int(eval(_compile_formula(size), {"__builtins__": {"min": min, "max": max}}, sizes))


def evaluate_shape(shape: VaryingShape, sizes: Mapping[str, int]) -> Shape:
    return tuple(
        tuple(evaluate_size(factor, sizes) for factor in size)
        if isinstance(size, tuple)
        else evaluate_size(size, sizes)
        for size in shape
    )


class Sizes(NamedTuple):
    """A program's SIZES."""

    example: Mapping[str, int] = {}  # At which it was planned.
    largest: Mapping[str, int] = {}  # Up to which it fits in memory.
    conditions: Sequence[str] = ()  # That the model asks of them.

    def find(self, tensors: Iterable[tuple[str, VaryingShape, Sequence[int]]]) -> dict[str, int]:
        """Takes each argument's name, its shape in the program, and the whole shape that it has."""
        tensors = [each for each in tensors if "'" in repr(each[1])]
        sizes: dict[str, int] = {}
        for _ in self.example:
            for _, shape, actual in tensors:
                for size, value in zip(shape, actual, strict=False):
                    self._solve(size if isinstance(size, tuple) else (size,), value, sizes)
        sizes = {**self.example, **sizes}
        for name, shape, actual in tensors:
            if merge_factors(evaluate_shape(shape, sizes)) != tuple(actual):
                raise SizeError(f"'{name}' has the shape {list(actual)}, not {list(shape)}")
        self.check(sizes)
        return sizes

    def _solve(self, factors: Sequence[Size], value: int, sizes: dict[str, int]) -> None:
        """Finds the one name that a dimension still lacks. An input's sizes are linear in each."""
        formula = "*".join(f"({factor})" for factor in factors)
        unknown = (set(_compile_formula(formula).co_names) & set(self.example)) - set(sizes)
        if len(unknown) == 1:
            name = unknown.pop()
            base, step = (evaluate_size(formula, {**sizes, name: at}) for at in (0, 1))
            if step != base:
                sizes[name] = (value - base) // (step - base)

    def check(self, sizes: Mapping[str, int]) -> None:
        given = ", ".join(f"{name} = {value}" for name, value in sizes.items())
        for condition in *(f"{name} >= 1" for name in self.example), *self.conditions:
            if not evaluate_size(condition, sizes):
                raise SizeError(f"the program needs {condition}, but {given}")
        for name, most in self.largest.items():
            if sizes[name] > most:
                raise SizeError(
                    f"the plan fits in memory up to {name} = {most}, but {given}: "
                    "plan it again at these sizes, with --sizes"
                )

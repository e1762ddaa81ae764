"""Turns calls at one size into calls whose sizes vary, with the same calls at other sizes.

A size is taken to vary if it is a multiple of a name's example. The results' formulas are fitted to
what PyTorch gives at each size, so they owe nothing to the compiler.
"""

import dataclasses
import itertools
import math
import re
from typing import NamedTuple

import torch
from calls import find_op

_SIZE_ARGUMENTS = {"size", "shape", "sizes", "input_sizes", "input_size", "normalized_shape"}
_SIZE_ARGUMENTS |= {"end", "num_weights", "N", "HxW", "ignore_index"}


class Formula(NamedTuple):
    scale: int
    names: tuple = ()
    offset: int = 0

    def at(self, sizes):
        return self.scale * math.prod(sizes[name] for name in self.names) + self.offset

    def __str__(self):
        return f"{'*'.join([str(self.scale), *self.names])} + {self.offset}"


class Number(int):
    """An argument that is written as a formula."""

    formula: Formula


class Varying:
    """`example` names some sizes, and each of `runs` gives them other values."""

    def __init__(self, example, runs, multiples=True, clamps=True):
        """With `clamps`, integers are taken for indices, and kept under a size that shrinks."""
        self.example, self.runs = example, runs
        self._multiples, self._clamps = multiples, clamps
        self.tensors = {}  # For each tensor of the example, its value in each run.

    def _guess(self, size, known):
        if size in known:
            return known[size]
        names = []
        for name, value in self.example.items():
            while size > 0 and size % value == 0 and (self._multiples or size == value):
                size //= value
                names.append(name)
        return Formula(size, tuple(names))

    def _fit(self, size, others):
        for count in range(4):
            for names in itertools.combinations_with_replacement(self.example, count):
                unit = Formula(1, names)
                spread = unit.at(self.runs[0]) - unit.at(self.example)
                scale = (others[0] - size) // spread if spread else size * (not names)
                formula = Formula(scale, names, size - scale * unit.at(self.example))
                if scale >= 0 and [formula.at(run) for run in self.runs] == others:
                    return formula
        raise ValueError("the size is no polynomial")

    def _resize(self, x, formulas, sizes):
        for dim, formula in enumerate(formulas):
            if formula.names:
                x = x.index_select(dim, torch.arange(formula.at(sizes)) % x.shape[dim])
        if x.is_floating_point() and x.dim() > 0:  # Or rows would repeat.
            return x * torch.linspace(0.8, 1, x.numel()).view(x.shape).to(x.dtype)
        if self._clamps and x.dtype in (torch.int64, torch.int32):
            shrunk = [size for name, size in sizes.items() if size < self.example[name]]
            return x % min(shrunk) if shrunk else x
        return x

    def _vary_argument(self, value, is_size, known, new):
        """Returns the argument in the example, and then in each run."""
        if isinstance(value, torch.Tensor):
            if value not in self.tensors and value not in new:
                value.formulas = [self._guess(size, known) for size in value.shape]
                new[value] = [self._resize(value, value.formulas, run) for run in self.runs]
            return [value, *(self.tensors.get(value) or new[value])]
        if isinstance(value, list | tuple) and value:
            items = (self._vary_argument(item, is_size, known, new) for item in value)
            return list(map(list, zip(*items, strict=True)))
        if is_size and type(value) is int and (formula := self._guess(value, known)).names:
            number = Number(value)
            number.formula = formula
            return [number, *map(formula.at, self.runs)]
        return [value] * (1 + len(self.runs))

    def vary(self, call):
        """Returns the call with formulas, and then as each run has it. None if it cannot vary."""
        known, new = {}, {}
        for x in call.operands:
            if x in self.tensors:
                known = dict(zip(x.shape, x.formulas, strict=True)) | known
        names = [argument.name for argument in find_op(call.name)._schema.arguments]
        try:
            args = [
                self._vary_argument(value, name in _SIZE_ARGUMENTS, known, new)
                for name, value in zip(names, call.args, strict=False)
            ]
            kwargs = {
                name: self._vary_argument(value, name in _SIZE_ARGUMENTS, known, new)
                for name, value in call.kwargs.items()
            }
            first, *others = (
                dataclasses.replace(
                    call,
                    args=tuple(each[i] for each in args),
                    kwargs={name: each[i] for name, each in kwargs.items()},
                    results=None,
                )
                for i in range(1 + len(self.runs))
            )
            first.results = [x.detach() for x in first.results]
            for x, *values in zip(first.results, *(run.results for run in others), strict=True):
                shapes = zip(x.shape, *(value.shape for value in values), strict=True)
                x.formulas = [self._fit(size, list(rest)) for size, *rest in shapes]
                new[x] = [value.detach() for value in values]
        except (IndexError, NotImplementedError, RuntimeError, ValueError):
            return None
        if any(f.names and f.at(self.example) < 1 for x in new for f in x.formulas):
            return None
        self.tensors |= new
        return [first, *others]


def _copy_tensors(call):
    """Samples share tensors, and each way to vary one gives it other formulas."""

    def copy(value):
        if isinstance(value, list | tuple):
            return [copy(item) for item in value]
        return value.detach() if isinstance(value, torch.Tensor) else value

    kwargs = {name: copy(value) for name, value in call.kwargs.items()}
    return dataclasses.replace(call, args=tuple(copy(call.args)), kwargs=kwargs)


def _find_trusted_sizes(call, other_size):
    """Kernels do not check these, and crash or give noise if they change alone."""
    if re.search("pool.*backward|unpool|bag|grouped", call.name):
        indices = [x for x in call.operands if not x.is_floating_point()]
        rows = [x.shape[0] for x in (*call.operands, *call.results) if indices and x.dim() > 0]
        return {size for x in indices for size in x.shape} | set(rows)
    if re.search("lstm|gru|rnn", call.name):
        return {size for x in call.operands if x.dim() < 3 for size in x.shape}
    if "attention" in call.name:
        return {x.shape[1] for x in call.operands if x.dim() == 4}
    if "batch_norm" in call.name and call.operands[0].dim() == 2 and other_size(2) < 2:
        return {call.operands[0].shape[0]}  # One sample has no variance.
    return set()


def vary_each_size(call, other_size):
    """Yields the call once for each of its sizes that can vary, as it is at `other_size(size)`.

    Its types and arguments are written as formulas of "n4", whose example is 4, and so on.
    """
    tensors = [*call.operands, *call.results]
    sizes = {size for x in tensors for size in x.shape if size > 1}
    for size in sorted(sizes - _find_trusted_sizes(call, other_size)):
        name = f"n{size}"
        for multiples in False, True:
            runs = [{name: other_size(size)}, {name: 2 * size + 1}]
            if calls := Varying(
                {name: size}, runs, multiples, not re.search("bag|grouped", call.name)
            ).vary(_copy_tensors(call)):
                break
        else:
            continue
        written, ran, _ = calls
        pairs = zip(written.operands + written.results, ran.operands + ran.results, strict=True)
        for x, other in pairs:
            other.formulas = x.formulas
        ran.attributes = written.attributes
        if any(formula.names for x in ran.operands + ran.results for formula in x.formulas):
            yield ran

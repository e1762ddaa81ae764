"""Joins a program's forward and backward functions in one node of PyTorch's autograd graph."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._grid import Grid, checksum, local_part
from .._record.branches import WrongPath
from .._record.capture import Outputs
from .program import Program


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
        self.drew = False  # In the last use.

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        before = self._states
        users = self._swap(before)
        try:
            yield
        finally:
            self._states = self._swap(users)
            self.drew = not all(map(torch.equal, before, self._states))

    def _swap(self, states: list[torch.Tensor]) -> list[torch.Tensor]:
        old = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)
        return old


@dataclasses.dataclass
class Step:
    """One run of a program."""

    program: Program
    settled: int  # How many of the model's conditions an earlier run of this call has answered.
    grid: Grid
    random: RandomStream
    add_tangents: Callable[[Collection[int]], Program]  # Compiles the call again, with these too.
    before_backward: Callable[[], None]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A program's casts are all explicit."""
        with self.random.use(), torch.autocast(self.grid.device.type, enabled=False):
            yield


class StepFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, *arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
        program = step.program
        originals = program.copy_written(arguments)
        with step.running():
            outputs, updates, ctx.saved = program.forward(originals)
        _check_path(program.outputs, outputs, step.settled)
        program.write(arguments, updates)
        if step.random.drew:
            torch.rand((), device="cpu")  # The next call's seed comes from this generator.
        ctx.step, ctx.drew, ctx.count = step, step.random.drew, len(arguments)
        ctx.set_materialize_grads(False)
        differentiable = program.outputs.differentiable
        ctx.mark_non_differentiable(*(x for i, x in enumerate(outputs) if i not in differentiable))
        # So that autograd refuses the backward pass if what it reads has been written into.
        held = {_storage(x) for x in ctx.saved if isinstance(x, torch.Tensor)}
        ctx.save_for_backward(*originals, *(x for x in outputs if _storage(x) in held))
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        step: Step = ctx.step
        program, arguments = step.program, ctx.saved_tensors[: ctx.count]
        tangents = {index: x for index, x in enumerate(gradients) if x is not None}
        _check_agreement(tangents, step.grid)
        saved = list(ctx.saved)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.saved.clear()
        if not tangents.keys() <= set(program.outputs.with_tangent):
            if ctx.drew:
                raise NotImplementedError(
                    "a gradient reached an output other than the model's loss, which needs the "
                    "forward pass to run again, and that would draw other random numbers: compute "
                    "the whole loss inside the model, or all of it outside"
                )
            saved.clear()
            program = step.add_tangents(tangents)
            with step.running():
                saved = program.forward(arguments)[2]
        step.before_backward()
        with step.running():
            return None, *program.backward(arguments, saved, tangents)


def _check_path(traced: Outputs, outputs: list[torch.Tensor], settled: int) -> None:
    for i, assumed in list(enumerate(traced.path))[settled:]:
        if bool(outputs[traced.conditions[i]]) != assumed:
            raise WrongPath((*traced.path[:i], not assumed))


def _storage(tensor: torch.Tensor) -> int:
    return local_part(tensor).untyped_storage().data_ptr()


def _check_agreement(tangents: dict[int, torch.Tensor], grid: Grid) -> None:
    whole = (x for x in tangents.values() if not isinstance(x, DTensor))
    rows = grid.gather([hash(tuple(tangents)), checksum(whole)]).flatten(0, -2).tolist()
    for rank, row in enumerate(rows):
        if row != rows[0]:
            raise ValueError(
                f"ranks 0 and {rank} have different gradients for the model's outputs: a plain "
                "output is that of the whole batch, so every rank must do the same with it"
            )

"""What a call of any op may need, and stand-ins for a few ops that PyTorch cannot run on a shard.

The kernels_*.py files beside this one hold the local forms of other ops. A program gets only the
files whose public functions it calls. Arguments are named as in the ATen schemas.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

aten = torch.ops.aten

Tensors = tuple[torch.Tensor, ...]

_OPERATORS = "eq ne le ge lt gt neg pos add sub mul truediv floordiv mod pow and_ or_ lshift rshift"
_SYMBOLIC = "sym_not sym_int sym_float sym_ite sym_max sym_min _sym_sqrt"
_NUMBER_OPS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC.split()},
    "math.trunc": math.trunc,
}


def unless_empty(
    size: int,
    results: Sequence[tuple[Sequence[int], torch.dtype, str]],
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Calls `function`, or if `size` is 0 builds its results from (shape, dtype, fill)."""
    if size:
        return function(*args, **kwargs)
    device = kwargs.get("device") or _first_device([*args, *kwargs.values()])
    filled = tuple(
        torch.full(shape, _fill_value(fill, dtype), dtype=dtype, device=device)
        for shape, dtype, fill in results
    )
    return filled[0] if len(filled) == 1 else filled


def draw_seed() -> int:
    return int(torch.randint(1 << 62, (), device="cpu"))


def seeded(
    position: Sequence[int], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Calls a random `function` for the shard at `position`, under a seed of its own.

    Every rank takes one number from the CPU generator and nothing more, whatever the size of its
    shard. So generators that start in the same state stay in the same state.
    """
    with repeatable(draw_seed(), *position):
        return function(*args, **kwargs)


@contextlib.contextmanager
def repeatable(*key: int) -> Iterator[None]:
    """Within it, what is drawn depends on `key` alone. It leaves the generators as they were."""
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(hash(key) % (1 << 63))
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def collect(
    stack: torch.Tensor | None, x: torch.Tensor, dim: int, trip: int, trips: int
) -> torch.Tensor:
    """Writes `x` at index `trip` of a new dimension, in a stack that the first trip makes."""
    if stack is None:
        stack = x.new_empty((*x.shape[:dim], trips, *x.shape[dim:]))
    stack.select(dim, trip).copy_(x)
    return stack


def tensors(results: Any, positions: Sequence[int] | None = None) -> list[Any]:
    """The tensors and numbers among what an op returned, or just those at `positions`."""
    if isinstance(results, torch.Tensor | int | float | complex):
        return [results]
    if positions is not None:
        # A guard that skips the kernel makes only the wanted results.
        results = [results[i] for i in positions] if len(results) > len(positions) else results
    return [tensor for result in results if result is not None for tensor in tensors(result)]


def _first_device(values: Sequence[Any]) -> torch.device | None:
    for value in values:
        if isinstance(value, torch.Tensor):
            return value.device
        if isinstance(value, list | tuple) and (device := _first_device(value)):
            return device
    return None


def _fill_value(fill: str, dtype: torch.dtype) -> float:
    if fill == "zero":
        return 0
    if dtype == torch.bool:
        return {"lowest": False, "highest": True}[fill]
    if dtype.is_floating_point:
        return {"lowest": -math.inf, "highest": math.inf}[fill]
    return {"lowest": torch.iinfo(dtype).min, "highest": torch.iinfo(dtype).max}[fill]


def number_op(name: str, numbers: Sequence[Any]) -> Any:
    """Python's arithmetic, on sizes and values that were read from tensors."""
    return _NUMBER_OPS[name](*numbers)


def wide_dtype(x: torch.Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def view_as_complex(self: torch.Tensor) -> torch.Tensor:
    """The view needs strides and an offset that a shard may lack."""
    return torch.view_as_complex(self.clone(memory_format=torch.contiguous_format))


def view_as_real(self: torch.Tensor) -> torch.Tensor:
    """A reshard resolves a lazy conjugate, so one that was to cancel it may be left over."""
    return torch.view_as_real(self.resolve_conj())


def log_sigmoid_forward(x: torch.Tensor, *, buffer_shape: Sequence[int]) -> Tensors:
    """Devices differ in the buffer that they keep for the backward op, so it goes unused."""
    return aten.log_sigmoid(x), x.new_zeros(buffer_shape)


def log_sigmoid_backward(grad: torch.Tensor, x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    return grad * torch.sigmoid(-x)


def convolution_backward(
    grad_output: torch.Tensor, input: torch.Tensor, weight: torch.Tensor, **options: Any
) -> Tensors:
    """A rank with no input channels still owes the gradient of the bias."""
    if grad_output.numel() and input.numel():
        options["bias_sizes"] = [grad_output.shape[1]]
        return tuple(aten.convolution_backward(grad_output, input, weight, **options))
    grad_bias = grad_output.sum([0, *range(2, grad_output.dim())])
    return input.new_zeros(input.shape), weight.new_zeros(weight.shape), grad_bias

"""Predicted optimizer bytes against the state that torch.optim really holds after one step."""

import functools
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
import torch

PROBE = Path(__file__).resolve().parents[2] / "build/bin/hardware-probe"
SHAPES = [(), (1,), (7,), (5, 7), (1, 7), (3, 5, 7), (2, 3, 5, 7)]
OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "adafactor": torch.optim.Adafactor,
    "rmsprop": torch.optim.RMSprop,
    "adadelta": torch.optim.Adadelta,
    "adamax": torch.optim.Adamax,
    "asgd": torch.optim.ASGD,
    "nadam": torch.optim.NAdam,
    "radam": torch.optim.RAdam,
    "rprop": torch.optim.Rprop,
}


def predicted_bytes(names: str, dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    command = [str(PROBE), "optimizer", names, str(dtype).removeprefix("torch."), *map(str, shape)]
    return int(subprocess.check_output(command))


def real_bytes(name: str, dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    parameter = torch.ones(shape, dtype=dtype, requires_grad=True)
    parameter.grad = torch.ones_like(parameter)
    optimizer = OPTIMIZERS[name]([parameter])
    optimizer.step()
    return sum(tensor.nbytes for tensor in optimizer.state[parameter].values())


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_state_equals_pytorchs(name: str, dtype: torch.dtype) -> None:
    predicted = {shape: predicted_bytes(name, dtype, shape) for shape in SHAPES}
    assert predicted == {shape: real_bytes(name, dtype, shape) for shape in SHAPES}


def test_muon_keeps_one_buffer_and_leaves_other_shapes_to_adamw() -> None:
    matrix = torch.ones(5, 7, requires_grad=True)
    matrix.grad = torch.ones_like(matrix)
    optimizer = torch.optim.Muon([matrix])
    optimizer.step()
    state = sum(tensor.nbytes for tensor in optimizer.state[matrix].values())
    assert predicted_bytes("muon", torch.float32, (5, 7)) == state
    assert predicted_bytes("muon", torch.float32, (5,)) == real_bytes("adamw", torch.float32, (5,))


@pytest.mark.parametrize("name", ["momentum", "adam", "adagrad", "rmsprop"])
def test_an_empty_shard_keeps_only_its_step(name: str) -> None:
    assert predicted_bytes(name, torch.float32, (0, 7)) == real_bytes(name, torch.float32, (0, 7))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_master_is_the_optimizer_on_a_float32_copy(name: str) -> None:
    shape = (5, 7)
    state = real_bytes(name, torch.float32, shape)
    copy = torch.ones(shape, dtype=torch.float32).nbytes
    assert predicted_bytes(f"{name}+fp32", torch.bfloat16, shape) == state
    assert predicted_bytes(f"{name}+master", torch.bfloat16, shape) == state + copy

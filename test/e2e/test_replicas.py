"""Ranks agree without stalling a device, and stay together where kernels round differently."""

import socket
import warnings

import models
import pytest
import torch
import torch.distributed as dist
from sharding import count_calls, on_mesh, shard
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from autoshard import _grid
from autoshard._channel import Channel
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._compile.hardware import _GENERATIONS, _PRESETS, find_preset
from autoshard._run import replicas


def assert_same_on_ranks(tensors):
    mine = [_grid.local_part(x).detach() for x in tensors]
    every = [None, None]
    dist.all_gather_object(every, mine)
    torch.testing.assert_close(*every, rtol=0, atol=0)


class Reordering(TorchDispatchMode):
    """Adds in another order on each rank, as CUDA's atomics may."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.index_add.default and dist.get_rank():
            args = args[0], args[1], args[2].flip(0), args[3].flip(0)
        return func(*args, **kwargs or {})


class Pooling(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("mean", torch.zeros(3, 4))

    def forward(self, x, bins):
        pooled = x.new_zeros(3, 4).index_add(0, bins, super().forward(x))
        self.mean.lerp_(pooled.detach(), 0.1)
        return pooled - self.mean


@on_mesh(tp=2)
def test_kernels_that_round_differently_neither_raise_nor_drift(mesh):
    args = torch.randn(64, 4), torch.randint(3, (64,))
    model = shard(Pooling(), args, mesh, place={"*": "R"})
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(5):
        with Reordering():
            output = model(*args)
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        assert_same_on_ranks(model.parameters())
    with pytest.raises(AssertionError):
        assert_same_on_ranks([output])

    replicas._CALLS_BETWEEN_COPIES = 6
    model.weight.to_local().data += 1e-7 * dist.get_rank()
    model(*args)
    assert_same_on_ranks([*model.parameters(), model.mean])


@on_mesh(tp=2)
def test_values_on_a_device_are_compared_behind_the_step(mesh):
    replicas.is_on_host = lambda x: False
    plain, (x, y) = models.build("mlp.train")
    model, other = shard(plain, (x, y), mesh), x + dist.get_rank()
    comparer = replicas.find_comparer(_grid.find_grid(mesh))
    with pytest.raises(ValueError, match="passed different values"):
        model(other, y)
    for _ in range(3):
        model(x, y).backward()

    compared = count_calls(comparer, "_compare")
    model(x, y).backward()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(other, y)
        comparer._thread.submit(int).result()
    assert {args[-1] for args in compared} == {replicas._LATE_TAG}
    assert "passed different values" in str(caught[-1].message)
    with pytest.raises(ValueError, match=r"earlier call are wrong.*passed different values"):
        model(x, y)
    model(x, y).backward()


@on_mesh(dp=2)
def test_a_steady_step_sends_no_generators(mesh):
    model = shard(
        nn.Sequential(nn.Linear(4, 64), nn.Dropout()), (torch.ones(4),), mesh, place={"*": "R"}
    )
    torch.manual_seed(dist.get_rank())
    outputs, sends = [model(torch.ones(4))], count_calls(_grid.Grid, "from_first_rank")
    outputs += [model(torch.ones(4)) for _ in range(2)]
    assert not sends
    torch.manual_seed(dist.get_rank())
    outputs.append(model(torch.ones(4)))
    assert_same_on_ranks(outputs)
    assert outputs[3].equal(outputs[0])
    assert not outputs[2].equal(outputs[1])


@on_mesh(dp=3)
def test_ranks_on_other_machines_use_the_group(mesh):
    near = Channel(mesh.get_group())
    if dist.get_rank() == 2:
        socket.socket.connect_ex = lambda *_: 2
    far = Channel(mesh.get_group())
    assert (len(near._sockets), len(far._sockets)) == (2, 0)
    for channel in near, far:
        assert channel.gather(bytes([dist.get_rank(), 7])) == bytes([0, 7, 1, 7, 2, 7])


@on_mesh(dp=2)
def test_the_plan_is_for_the_device_that_runs_it(mesh):
    model, args = models.build("mlp.train")
    with warnings.catch_warnings(action="error"):
        own = shard(model, args, mesh).plan
    with pytest.raises(CompilerError, match=r"^(?!.*cluster\.xml)"):
        shard(model, args, mesh, place={"nothing": "R"})
    named = shard(model, args, mesh, cluster="cpu").plan
    assert own["step_seconds"] == named["step_seconds"]
    assert own["step_seconds"] != shard(model, args, mesh, cluster="h100").plan["step_seconds"]
    assert own["limit_bytes"] != named["limit_bytes"]


def test_a_gpu_has_the_preset_of_its_name(archive):
    names = {
        "NVIDIA H100 80GB HBM3": "h100",
        "NVIDIA H100 PCIe": "h100-pcie",
        "NVIDIA GH200 480GB": "gh200",
        "NVIDIA A100-SXM4-40GB": "a100-40gb",
        "NVIDIA A100 80GB PCIe": "a100-pcie",
        "Tesla V100-SXM2-16GB": "v100",
        "AMD Instinct MI300X": "mi300x",
    }
    assert {name: find_preset(name, (0, 0)) for name in names} == names
    with pytest.warns(UserWarning, match="no preset describes 'NVIDIA RTX A1000'"):
        assert find_preset("NVIDIA RTX A1000", (8, 6)) == "rtx3090"
    for preset in {*_PRESETS.values(), *_GENERATIONS.values()}:
        run_compiler(archive("mlp"), ["--mesh", "x=1", "--cluster", preset])

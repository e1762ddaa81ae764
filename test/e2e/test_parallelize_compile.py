"""`compile=True` and `torch.compile` run a sharded model's compute through Inductor."""

import copy

import pytest
import torch
import torch.distributed as dist
from sharding import assert_same_gradients, count_calls, on_mesh, shard
from test_local_outputs import measure_peak
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import autoshard
from autoshard._run.program import Program

pytestmark = pytest.mark.filterwarnings("error:.*uncompiled")


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 128), nn.Linear(64, 16)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return x + self.down(functional.silu(gate) * value.tanh())


class Model(nn.Sequential):
    def forward(self, x):
        return functional.cross_entropy(super().forward(x), x.argmax(-1))


class Total(nn.Linear):
    def forward(self, x):
        return super().forward(x).sum()


@on_mesh(900, dp=2)
def test_losses_follow_one_process_in_less_memory(mesh):
    plain, batches = Model(Gated(), Gated(), nn.Linear(16, 256)), torch.randn(20, 2, 4096, 16)
    mine = batches[:, dist.get_rank()]
    options = {"batch_axis": "dp", "place": {"*.weight": "R", "*.bias": "R"}}
    eager = shard(plain, (mine[0],), mesh, **options)
    compiled = shard(plain, (mine[0],), mesh, compile=True, **options)

    def train(model, batches):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        for x in batches:
            loss = model(x)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    expected = list(train(plain, batches.flatten(1, 2)))
    assert_close(list(train(compiled, mine)), expected, rtol=1e-4, atol=0)
    assert expected[-1] < 0.9 * expected[0]
    peaks = [measure_peak(lambda m=m: m(mine[0]).backward()) for m in (compiled, eager)]
    assert peaks[0] < peaks[1]


@on_mesh(900, dp=2)
def test_torch_compile_means_the_same(mesh):
    compiles = count_calls(Program, "compile_blocks")
    for outputs in "whole", "local":
        plain, x = Total(4, 4), torch.randn(6, 4)
        model = autoshard.parallelize(
            copy.deepcopy(plain),
            (x,),
            mesh,
            place={"weight": "S(0)"},
            outputs=outputs,
            fallback=False,
        )
        compiles.clear()
        for call in model, torch.compile(model):
            assert not compiles
            (call(x) + plain(x)).backward()
        assert compiles
        assert_same_gradients(model, plain)

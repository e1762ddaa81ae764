"""With outputs="local" each rank's call is its own, and `batch_dims` says what a whole batch is."""

import copy
import gc
import itertools

import models
import pytest
import torch
import torch.distributed as dist
from sharding import assert_same_gradients, on_mesh, shard, whole
from torch import nn
from torch.testing import assert_close

from autoshard._shards import gather_whole


def assert_averages(sharded, model, calls, index):
    """`calls` has the arguments of each place on the batch axis, and this rank is at `index`."""
    sharded.zero_grad(), model.zero_grad()
    loss, expected = sharded(*calls[index]), [model(*args) for args in calls]
    assert type(loss) is torch.Tensor
    assert_close(loss, expected[index])
    loss.backward()
    (sum(expected) / len(calls)).backward()
    assert_same_gradients(sharded, model)


class Routed(nn.Module):
    def __init__(self, width=5):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x, route):
        for index in route:
            x = self.layers[index](x).tanh()
        return x.square().mean()


@on_mesh(dp=3)
def test_ranks_on_different_paths_get_the_mean_gradient(mesh):
    model, rows = Routed(), torch.randn(9, 5)
    place = {"*.weight": "S(0)", "layers.1.weight": "S(1)", "layers.2.*": "O(1)"}
    sharded = shard(model, (rows, [0]), mesh, place=place, outputs="local")
    for routes in ([0, 1], [1], [1, 0, 1]), ([0], [1], [2]):
        calls = [(rows[: 2 + 3 * i], route) for i, route in enumerate(routes)]
        sharded.zero_grad(), model.zero_grad()
        sharded(*calls[dist.get_rank()]).backward()
        (sum(model(*args) for args in calls) / 3).backward()
        for ours, theirs in zip(sharded.parameters(), model.parameters(), strict=True):
            assert (ours.grad is None) == (theirs.grad is None)
            if ours.grad is not None:
                assert_close(gather_whole(ours.grad), theirs.grad)


@on_mesh(dp=2)
def test_a_rank_that_skips_backward_or_fails_gives_all_an_error(mesh):
    model, x = Routed(), torch.randn(3, 5)
    sharded = shard(model, (x, [0]), mesh, place={"*.weight": "S(0)"}, outputs="local")
    loss = sharded(x, [0, 1])
    with pytest.raises(ValueError, match=r"rank 0 is in backward\(\), while rank 1 is inside"):
        sharded(x, [0]) if dist.get_rank() else loss.backward()
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        sharded(x, [0, 1, 2 + 9 * dist.get_rank()])
    assert_averages(sharded, model, [(x, [0, 1]), (-x, [3])], dist.get_rank())


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
@on_mesh(dp=2, tp=2)
def test_the_other_axes_are_planned(mesh):
    model, (ids, labels) = models.build("causal.train")
    dp = mesh.get_local_rank("dp")
    calls = [(ids[:1, :7].clone(), labels[1:2, :7].clone()), (ids[1:], labels[1:])]
    places = {"*.wq.weight": "S(1),S(0)", "*.wo.weight": "S(0),S(1)", "head.weight": "S(0),S(0)"}
    for options in {"place": places, "fallback": True}, {"random_plan": 1}:
        sharded = shard(model, calls[dp], mesh, batch_axis="dp", outputs="local", **options)
        for index in dp, 1 - dp:
            assert_averages(sharded, model, calls, index)
        if "place" in options:  # One place on the axis runs eagerly, and the other does not.
            sharded.blocks[1].register_forward_pre_hook(
                lambda m, x: x if dp else x[0].data_ptr() and x
            )
            assert_averages(sharded, model, calls, dp)
    with pytest.raises(ValueError, match="passed different values"):
        sharded(ids + dist.get_rank() % 2 * (ids < 50), labels)


def measure_peak(function):
    gc.collect()
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(x.nbytes() for x in events if x.name() == "[memory]"))


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
@on_mesh(dp=2)
def test_one_block_is_gathered_at_a_time(mesh):
    model, x = nn.Sequential(*(nn.Linear(256, 256, False) for _ in range(16))), torch.ones(1, 256)
    block = model[0].weight.nbytes
    eager = copy.deepcopy(model)
    eager[12].register_forward_pre_hook(lambda module, args: args[0].data_ptr() and None)
    ways = [
        (eager, {"fallback": True}),
        (model, {"outputs": "local"}),
        (model, {"outputs": "local", "tags": {"": "recompute"}}),
    ]
    for each, options in ways:
        sharded = shard(each, (x,), mesh, place={"*.weight": "S(0)"}, **options)

        def step(sharded=sharded):
            with torch.autocast("cpu", torch.bfloat16):
                output = sharded(x)
            output.sum().backward()
            sharded.zero_grad()

        step()
        assert measure_peak(step) < (8 + 4) * block, options  # The gradients' shards make 8.


class Weighted(nn.Linear):
    def forward(self, table, x, lengths):
        return (super().forward(x).sin().sum(0) * lengths[:, None] @ table).mean()


@on_mesh(dp=2)
def test_batch_dims_name_the_batch(mesh):
    model, table, x, lengths = Weighted(3, 3), torch.randn(3), torch.randn(5, 6, 3), torch.rand(6)
    mine = {"lengths": lengths.chunk(2)[dist.get_rank()], "x": x.chunk(2, 1)[dist.get_rank()]}
    options = {"kwargs": {**mine, "table": table}, "batch_axis": "dp"}
    sharded = shard(model, (), mesh, batch_dims={"x": 1, "table": None}, **options)
    assert_close(sharded(table, **mine), model(table, x, lengths))
    assert_close(sharded(table, mine["x"], mine["lengths"]), model(table, x, lengths))
    with pytest.raises(ValueError, match="names 'y'"):
        shard(model, (), mesh, batch_dims={"y": 0}, **options)

    class Shifted(nn.Linear):
        def forward(self, x, table):
            return super().forward(x) + table.sum()

    with pytest.warns(UserWarning, match="'table' for a part of the batch is ambiguous"):
        shard(Shifted(3, 3), (mine["x"][0], table), mesh, batch_axis="dp")
    with pytest.warns(UserWarning, match="batch_first=False"):
        shard(nn.GRU(3, 3), (mine["x"],), mesh, batch_axis="dp")


@on_mesh(dp=2)
def test_a_collective_inside_the_model_needs_local_outputs(mesh):
    class Centred(nn.Linear):
        def forward(self, x):
            total = x.sum(0)
            dist.all_reduce(total)
            return super().forward(x - total)

    model, x = Centred(3, 3), torch.full((2, 3), 1.0 + dist.get_rank())
    with pytest.raises(NotImplementedError, match="outputs='local'"):
        shard(model, (x,), mesh, batch_axis="dp", fallback=True)
    with pytest.warns(UserWarning, match="collective of its own"):
        sharded = shard(model, (x,), mesh, outputs="local", fallback=True)
    assert_close(whole(sharded(x)), model(x))

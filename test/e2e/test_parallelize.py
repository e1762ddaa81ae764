"""`parallelize` on forked ranks, against the same training in one process."""

import contextlib
import copy
import dataclasses

import models
import pytest
import torch
import torch.distributed as dist
from sharding import (
    assert_same_gradients,
    assert_same_step,
    count_collectives,
    count_compiles,
    on_mesh,
    shard,
    whole,
)
from torch import nn
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn import functional
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import CompilerError

SPLIT = {"layers.0.weight": "S(0)", "layers.2.weight": "S(1)", "layers.4.*": "R"}


@dataclasses.dataclass
class Prediction:
    loss: torch.Tensor
    y: torch.Tensor
    note: str


class Awkward(nn.Module):
    """Has tied, frozen and unused parameters, and every kind of state and input."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.frozen, self.unused = (nn.Linear(3, 3) for _ in range(4))
        self.second.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("decay", torch.ones(3))
        self.register_buffer("calls", torch.zeros(()))
        self.gain = torch.randn(3)

    def forward(self, pair, *, target):
        self.calls = self.calls + 1
        x = self.norm(self.frozen(self.first(pair[0]))) * self.gain * self.decay.clone()
        self.decay.mul_(0.5)
        y = self.second(x) * pair[1] + torch.tensor([1.0, 2.0, 3.0]) * self.calls
        return Prediction((y - target).pow(2).mean(), y, "ok")


@on_mesh(dp=2)
def test_every_kind_of_state_input_and_output(mesh):
    model, x, target = Awkward(), torch.randn(5, 3), torch.randn(5, 3)
    place = {"second.weight": "S(1)", "target": "S(0)", "out1": "S(0)"}
    example = {"target": target.clone().requires_grad_()}
    sharded = shard(model, ([x, x],), mesh, kwargs=example, place=place)
    assert sharded.second.weight is sharded.first.weight
    assert sharded.first.weight.placements == (Shard(1),)
    assert sharded.state_dict().keys() == model.state_dict().keys()
    for _ in range(2):
        targets = [target.clone().requires_grad_() for _ in range(2)]
        actual, expected = sharded([x, -x], target=targets[0]), model([x, -x], target=targets[1])
        assert (type(actual.loss), actual.y.placements, actual.note) == (
            torch.Tensor,
            (Shard(0),),
            "ok",
        )
        assert_close([actual.loss, whole(actual.y)], [expected.loss, expected.y])
        for output in actual, expected:
            output.loss /= 4
            output.loss.backward()
        assert_same_gradients(sharded, model)
        assert_close(targets[0].grad, targets[1].grad)
        assert_close(dict(sharded.named_buffers()), dict(model.named_buffers()))

    # The first program has no tangent for y.
    for m in sharded, model:
        output = m([x, -x], target=targets[0])
        (output.loss + whole(output.y).sin().sum()).backward()
    assert_same_gradients(sharded, model)
    assert_close(dict(sharded.named_buffers()), dict(model.named_buffers()))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.lookup, self.logits = nn.Embedding(8, 4), nn.Linear(4, 8, bias=False)
        self.logits.weight = self.lookup.weight

    def forward(self, tokens):
        return functional.cross_entropy(self.logits(self.lookup(tokens)), tokens.flip(0))


@on_mesh(dp=2)
def test_tied_weights_stay_one_tensor(mesh):
    model, tokens = Tied(), torch.tensor([0, 7, 3, 3, 5])
    sharded = shard(model, (tokens,), mesh, place={"logits.weight": "S(0)"})
    assert sharded.plan["placements"]["lookup.weight"] == "S(0)"
    for m in sharded, model:
        optimizer = torch.optim.SGD(m.parameters(), lr=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            m(tokens).backward()
            optimizer.step()
    assert sharded.logits.weight is sharded.lookup.weight
    assert_close(whole(sharded.logits.weight), model.logits.weight)


@on_mesh(dp=2)
def test_each_kind_of_call_compiles_once(mesh):
    model, (x, y) = models.build("mlp.train")
    compiles = count_compiles()
    sharded = shard(model, (x, y), mesh, place=SPLIT)
    parameters = list(sharded.parameters())
    for _ in range(2):
        assert_same_step(sharded, model, x, y)
        assert_same_step(sharded, model, x[:7], target=y[:7])
        with torch.no_grad():
            output = sharded.eval()(x)
            assert not output.requires_grad
            assert_close(whole(output), model(x))
        sharded.train()
        assert compiles() == 3
    assert list(map(id, sharded.parameters())) == list(map(id, parameters))


@on_mesh(dp=2)
def test_loss_outside_the_model(mesh):
    model, (x,) = models.build("mlp")
    sharded = shard(model, (x,), mesh, place={**SPLIT, "out0": "S(1)"})
    for m in sharded, model:
        loss = whole(m(x).square().sum())
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
    assert_same_gradients(sharded, model)


@on_mesh(dp=2, tp=2)
def test_each_rank_has_its_part_of_the_batch(mesh):
    model, (x, y) = models.build("mlp.train")
    dp = mesh.get_local_rank("dp")
    mine = x.chunk(2)[dp], y.chunk(2)[dp]
    sharded = shard(model, mine, mesh, batch_axis="dp", place={"layers.0.weight": "S(0),S(0)"})
    for size in 10, 7:
        loss, expected = (
            sharded(x[:size].chunk(2)[dp], y[:size].chunk(2)[dp]),
            model(x[:size], y[:size]),
        )
        assert_close(loss, expected)
        (loss + expected).backward()
        assert_same_gradients(sharded, model)
    with pytest.raises(ValueError, match="same place on 'dp' passed different batches"):
        sharded(mine[0] + dist.get_rank(), mine[1])
    with pytest.raises(ValueError, match=r"sizes \[2, 5\]"):
        sharded(x[: 2 + 3 * dp], y[: 2 + 3 * dp])
    placed = [distribute_tensor(t, mesh, [Replicate(), Shard(1)]) for t in (x, y)]
    assert_close(sharded(*placed), model(x, y))


@on_mesh(dp=2)
def test_ranks_that_disagree_all_get_an_error(mesh):
    model, (x, y) = models.build("mlp.train")
    sharded, rank = shard(model, (x, y), mesh), dist.get_rank()
    with pytest.raises(ValueError, match=r"different values.*batch_axis"):
        sharded(x.roll(rank, 0), y)
    with pytest.raises(ValueError, match="called the model differently"):
        sharded(x[rank:], y[rank:])
    with pytest.raises((TypeError, ValueError), match=r"is a object|rank 1 called"):
        sharded(x, object() if rank else y)
    with pytest.raises(ValueError, match="different gradients"):
        (sharded(x, y) * rank).backward()
    assert_same_step(sharded, model, x, y)
    with pytest.raises(ValueError, match="different models"):
        sharded.train(rank == 0)(x, y)


@on_mesh(dp=2)
def test_planning_errors_reach_every_rank(mesh):
    model, args = models.build("mlp.train")
    with pytest.raises(CompilerError, match=r"nearest name is 'layers.0.weight'"):
        autoshard.parallelize(model, args, mesh, place={"layers.0.wieght": "S(0)"})
    with pytest.raises(CompilerError) as caught:
        autoshard.parallelize(model, args, mesh, memory_limit="1KiB")
    assert caught.value.status == 3
    with pytest.raises(RuntimeError, match="same reduction dim"):
        autoshard.parallelize(model, (args[1], args[1]), mesh)
    with pytest.raises(ValueError, match="batch_axis is 'data'"):
        autoshard.parallelize(model, args, mesh, batch_axis="data")
    with pytest.raises(CompilerError, match=r"absent\.rules"):
        autoshard.parallelize(model, args, mesh, rules="absent.rules")
    sharded = autoshard.parallelize(model, args, mesh)
    with pytest.raises(ValueError, match="parallelized before"):
        autoshard.parallelize(sharded, args, mesh)


@on_mesh(dp=2)
def test_accumulation_reduces_once(mesh):
    model, (x, y) = models.build("mlp.train")
    x, y, rank = torch.randn(4, 2, 64, 14), torch.randn(4, 2, 64, 5), dist.get_rank()
    reductions = count_collectives("all_reduce")
    sharded = shard(model, (x[0, rank], y[0, rank]), mesh, place={"layers.*": "R"}, batch_axis="dp")
    for set_to_none in False, True, True:
        for i in range(4):
            reductions.clear()
            with sharded.no_sync() if i < 3 else contextlib.nullcontext():
                sharded(x[i, rank], y[i, rank]).backward()
            model(x[i].flatten(0, 1), y[i].flatten(0, 1)).backward()
            assert any(sent.numel() > 1 for sent in reductions) == (i == 3)
            if i % 2:
                assert_same_gradients(sharded, model)
        assert all(p.grad.placements == p.placements for p in sharded.parameters())
        for m in sharded, model:
            m.zero_grad(set_to_none)
    reductions.clear()
    for i in range(2):
        with sharded.no_sync() if i == 0 else contextlib.nullcontext():
            sharded(x[i, rank], y[i, rank]).backward()
    plan = sharded.plan["no_sync"]
    listed = 2 * plan["collectives"] + plan["final_collectives"]
    expected = [row["bytes"] for row in listed if row["kind"] == "all_reduce"]
    assert [sent.nbytes for sent in reductions] == expected


class Scaled(models.Mlp):
    def __init__(self):
        super().__init__()
        self.offset = 0.0

    def forward(self, x, scale, count, threshold):
        y = (self.layers(x) * scale + self.offset).square().sum() / count
        return y if threshold > 1 else -y


@on_mesh(dp=2)
def test_numbers_change_between_steps(mesh):
    model, x = Scaled(), torch.randn(6, 14)
    compiles = count_compiles()
    sharded = shard(model, (x, 0.5, 1, 2.0), mesh, place=SPLIT)
    for step in range(1, 6):
        assert_same_step(sharded, model, x, 0.5 * step, step, 2.0)
    assert compiles() == 2
    assert_same_step(sharded, model, x, 0.1, 3, 0.5)
    sharded.offset = model.offset = 0.25
    assert_same_step(sharded, model, x, 0.1, 3, 0.5)


@on_mesh(dp=2)
def test_autocast_keeps_float32_weights_and_gradients(mesh):
    model, args = models.build("mlp.train")
    with torch.autocast("cpu", torch.bfloat16):
        sharded = shard(model, args, mesh, place=SPLIT)
        losses = [m(*args) for m in (sharded, model)]
        assert sharded(args[0]).dtype == torch.bfloat16
    assert_close(*losses, rtol=1e-2, atol=0)
    sum(losses).backward()
    assert_same_gradients(sharded, model, rtol=0.05, atol=2e-3)
    assert_close(sharded(*args), model(*args))


@on_mesh(dp=2, tp=2)
def test_dropout_is_equal_on_replicas_and_differs_between_shards(mesh):
    x = distribute_tensor(torch.ones(4, 256), mesh, [Shard(0), Replicate()])
    for plan in None, 1:
        torch.manual_seed(dist.get_rank())
        sharded = shard(nn.Dropout(0.5), (x,), mesh, place={"out0": "S(0),R"}, random_plan=plan)
        masks = [None] * 4
        dist.all_gather_object(masks, sharded(x).to_local().tolist())
        assert masks[0] == masks[1] != masks[2] == masks[3]
        assert 0.9 < torch.tensor(masks).mean() < 1.1


@on_mesh(dp=2)
def test_dropout_follows_the_first_ranks_seed(mesh):
    model = nn.Sequential(nn.Linear(4, 256), nn.Dropout(0.5))
    x = torch.ones(4, 4)
    sharded = shard(model, (x,), mesh, place={"0.*": "R", "out0": "R"}, tags={"": "recompute"})
    torch.manual_seed(dist.get_rank())
    first, second = sharded(x), sharded(x)
    second.sum().backward()
    assert not torch.equal(first, second)
    assert_close(whole(sharded[0].bias.grad), 2.0 * (second != 0).sum(0))
    torch.manual_seed(0)
    assert torch.equal(sharded(x), first)
    state = torch.get_rng_state()
    assert_close(sharded.eval()(x), model.eval()(x))
    assert torch.equal(torch.get_rng_state(), state)


class Summed(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Parameter(torch.randn(6)) for _ in range(3))

    def forward(self, x):
        return ((self.a + self.b) * x).sigmoid(), self.c * 2


@on_mesh(dp=2)
def test_gradients_and_outputs_can_be_written_into(mesh):
    model, x = Summed(), torch.randn(6)
    sharded = shard(model, (x,), mesh, place={"*": "S(0)"})
    for m in sharded, model:
        whole(m(x)[0]).sum().backward()
        torch.nn.utils.clip_grad_norm_(m.parameters(), 0.01)
    assert sharded.c.grad is None
    assert_same_gradients(sharded, model)
    output = sharded(x)[0]
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        whole(output.mul_(2)).sum().backward()


@on_mesh(dp=2)
def test_exported_programs(mesh):
    model, args = models.build("mlp.train")
    for program in torch.export.export(model, args), autoshard.trace(model, args):
        model.zero_grad()
        sharded = autoshard.parallelize(program, args, mesh, place={**SPLIT, "x": "S(0)"})
        (3 * sharded(*args) + 3 * model(*args)).backward()
        assert_same_gradients(sharded, model)
        with pytest.raises(ValueError, match="exported with 'x'"):
            sharded(args[0][:4], args[1][:4])


@on_mesh(dp=2)
def test_meta_model_with_an_ignored_parameter(mesh):
    model, args = models.build("mlp.train")
    with torch.device("meta"):
        deferred = models.Mlp()
    deferred.layers[4] = kept = copy.deepcopy(model.layers[4])
    weight = kept.weight
    sharded = autoshard.parallelize(deferred, args, mesh, place=SPLIT, ignore=[kept])
    assert sharded.layers[4].weight is weight
    model.load_state_dict({name: whole(x) for name, x in sharded.state_dict().items()})
    assert_same_step(sharded, model, *args)

"""A call that is cut into microbatches gives what the whole call would."""

import pytest
import torch
from sharding import on_mesh, shard, whole
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from autoshard._compile.compiler import CompilerError


class Tagger(nn.Module):
    def __init__(self, returns_logits=False):
        super().__init__()
        self.table, self.returns_logits = nn.Embedding(16, 8), returns_logits
        self.layers = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 16))

    def forward(self, ids, labels):
        logits = self.layers(self.table(ids))
        loss = functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return (loss, logits) if self.returns_logits else (loss,)


def batch(rows, length=5):
    ids, labels = torch.randint(16, (2, rows, length))
    labels[0] = labels[-1, 1:] = -100
    return ids, labels


def assert_same_step(model, sharded, args, weigh=lambda loss, *_: 3 * loss):
    for each in model, sharded:
        each.zero_grad()
    expected, found = model(*args), [whole(x) for x in sharded(*args)]
    assert_close(found, list(expected))
    weigh(*expected).backward()
    weigh(*found).backward()
    assert_close(
        [whole(p.grad) for p in sharded.parameters()], [p.grad for p in model.parameters()]
    )


@on_mesh(dp=2)
def test_a_cut_call_has_the_whole_batchs_loss_and_gradients(mesh):
    model, args = Tagger(), batch(8)
    sharded = shard(model, args, mesh, microbatches=3, random_plan=1)
    assert sharded.plan["microbatches"] == 3
    assert_same_step(model, sharded, args)
    assert_same_step(model, sharded, batch(2))
    sharded.zero_grad()
    sharded(*args)
    with torch.no_grad():
        assert_close(whole(sharded(*args)[0]), model(*args)[0])
    assert all(p.grad is None for p in sharded.parameters())


@on_mesh(dp=2)
def test_a_gradient_may_arrive_through_the_logits(mesh):
    model, args = Tagger(returns_logits=True), batch(8)
    sharded = shard(model, args, mesh, microbatches=4)
    assert_same_step(model, sharded, args)
    assert_same_step(model, sharded, args, lambda loss, logits: loss + logits.square().mean())


@on_mesh(dp=2)
def test_by_default_a_call_is_cut_only_to_fit(mesh):
    model, args = Tagger(), batch(32, 64)
    roomy = shard(model, args, mesh, cluster="cpu").plan
    assert roomy["microbatches"] == 1
    options = {"cluster": "cpu", "memory_limit": roomy["peak_bytes"] // 3, "recompute": "never"}
    sharded = shard(model, args, mesh, **options)
    assert sharded.plan["microbatches"] > 1
    assert sharded.plan["recomputed_seconds"] == 0
    assert_same_step(model, sharded, args)
    with pytest.raises(CompilerError, match="no plan fits"):
        shard(model, args, mesh, microbatches=1, **options)


@on_mesh(dp=2)
def test_each_ranks_own_call_may_be_cut(mesh):
    model = Tagger()
    batches = [batch(4), batch(4)]
    own = batches[mesh.get_local_rank()]
    sharded = shard(model, own, mesh, outputs="local", microbatches=2)
    assert sharded.plan["microbatches"] == 2
    sharded(*own)[0].backward()
    (sum(model(*args)[0] for args in batches) / 2).backward()
    assert_close(
        [whole(p.grad) for p in sharded.parameters()], [p.grad for p in model.parameters()]
    )

"""Twenty AdamW steps of Transformers models follow the loss curve of one process.

Set AUTOSHARD_TEST_ALL=1 for every model on every mesh with every tag.
"""

import copy
import functools
import itertools
import math
import os

import models
import pytest
import torch
from sharding import import_tracer, whole
from torch.distributed.device_mesh import init_device_mesh
from torch.testing import assert_close

import autoshard
from autoshard._verify.ranks import run_on_ranks

MESHES = {"dp2-tp2": {"dp": 2, "tp": 2}, "dp3": {"dp": 3}}
TAGS = ["none", "fully_shard", "replicate", "manual", "recompute"]
BLOCKS = {"gpt2": "GPT2Block", "llama": "LlamaDecoderLayer"}
QUICK = [
    ("gpt2", "dp2-tp2", "recompute"),
    ("llama", "dp3", "fully_shard"),
]
EVERY = list(itertools.product(BLOCKS, MESHES, TAGS))


def build(name):
    """Returns the model as Transformers makes it, with its cache on, and four batches."""
    model = models.build(f"{name}.train")[0].net
    tokens = torch.randint(models.VOCABULARY, (4, 6, 8), generator=torch.Generator().manual_seed(1))
    return model, [{"input_ids": ids, "labels": ids} for ids in tokens]


def train(model, batches):
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
    for batch in batches * 5:
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@functools.cache
def expected_losses(name):
    import_tracer()
    return train(*build(name))


def choose_tags(name, tag):
    if tag == "none":
        return None
    return {BLOCKS[name] if tag in ("fully_shard", "recompute") else "*.1.mlp": tag}


@pytest.mark.parametrize(
    ("name", "mesh_name", "tag"), EVERY if os.environ.get("AUTOSHARD_TEST_ALL") else QUICK
)
def test_follows_the_loss_curve(name, mesh_name, tag):
    expected, axes = expected_losses(name), MESHES[mesh_name]
    model, batches = build(name)
    # Replicas of the weights, the gradients and AdamW's two moments alone would be over this.
    limit = int(0.9 * 4 * sum(p.nbytes for p in model.parameters()))

    def rank():
        mesh = init_device_mesh("cpu", tuple(axes.values()), mesh_dim_names=tuple(axes))
        tags = choose_tags(name, tag)
        sharded = autoshard.parallelize(
            model, (), mesh, batches[0], tags=tags, optimizer="adamw", memory_limit=limit
        )
        assert sharded.plan["peak_bytes"] <= limit
        assert any(entry.is_shard() for p in sharded.parameters() for entry in p.placements)
        return train(sharded, batches)

    assert expected[-1] < expected[0] - 1
    for losses in run_on_ranks(math.prod(axes.values()), rank):
        assert_close(losses, expected, rtol=1e-4, atol=0)


def test_output_object_of_a_padded_batch():
    model, batches = build("gpt2")
    batch = {**batches[0], "attention_mask": (torch.arange(8) < torch.arange(3, 9)[:, None]).long()}
    expected = model(**batch)

    def rank():
        mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("dp",))
        mine = {key: value.chunk(2)[mesh.get_local_rank()] for key, value in batch.items()}
        sharded = autoshard.parallelize(copy.deepcopy(model), (), mesh, mine, batch_axis="dp")
        output = sharded(**mine)
        assert type(output) is type(expected)
        assert list(output) == list(expected)
        assert_close([output.loss, whole(output.logits)], [expected.loss, expected.logits])
        keys = [x[2].layers[1].keys for x in (output, expected)]
        assert_close(whole(keys[0]), keys[1])

    run_on_ranks(2, rank)

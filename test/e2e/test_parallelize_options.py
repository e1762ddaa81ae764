"""The arguments of `parallelize` that steer the compiler, and what the result tells of its plan."""

import copy
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import models
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from sharding import assert_same_step, count_collectives, on_mesh, shard
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.tensor import Shard
from torch.testing import assert_close

import autoshard
from autoshard._compile import planning
from autoshard._compile.compiler import CompilerError


def shared_folder():
    """Returns a context that gives every rank the same folder."""
    folder = tempfile.TemporaryDirectory()
    names = [folder.name]
    dist.broadcast_object_list(names)
    return folder, Path(names[0])


@on_mesh(dp=2)
def test_fully_shard_gathers_each_block_once_and_in_bfloat16(mesh):
    blocks = (nn.Sequential(nn.Linear(16, 20), nn.ReLU(), nn.Linear(20, 16)) for _ in range(3))
    model, x, tags = (
        nn.Sequential(*blocks),
        torch.randn(1 << 16, 16),
        dict.fromkeys("012", "fully_shard"),
    )
    gathers, scatters = count_collectives("all_gather"), count_collectives("reduce_scatter")
    with torch.autocast("cpu", torch.bfloat16):
        sharded = shard(model, (x,), mesh, tags=tags, batch_axis="dp", cluster="cpu")
        gathers.clear()
        output = sharded(x)
    gathers = [sent for sent in gathers if sent.dtype != torch.int64]  # Less the ranks' checksums.
    assert len(gathers) == 3
    assert 2 * sum(x.nbytes for x in gathers) < 0.6 * sum(p.nbytes for p in model.parameters())
    output.sum().backward()
    assert [sent.dtype for sent in scatters] == [torch.float32] * 3
    assert {p.grad.dtype for p in sharded.parameters()} == {torch.float32}


@on_mesh(dp=2)
def test_tags_by_class_name_and_path(mesh):
    model, args = models.build("causal.train")
    tags = {"CausalBlock": ["fully_shard", "recompute"], "blocks.1.mlp": "replicate"}
    sharded = shard(model, args, mesh, tags=tags)
    for name, parameter in sharded.blocks.named_parameters():
        assert parameter.placements[0].is_shard() != name.startswith("1.mlp")
    assert_same_step(sharded, model, *args)
    with pytest.raises(CompilerError, match="nearest are CausalBlock"):
        shard(model, args, mesh, tags={"CasualBlock": "recompute"})
    assert sharded.plan["summary"].splitlines()[0] in str(sharded)


@on_mesh(dp=2)
def test_tags_take_sets_and_exported_names(mesh):
    model, (x, y) = models.build("mlp.train")
    sharded = shard(
        model,
        (x, y),
        mesh,
        tags={"torch.nn.Linear": "fully_shard", "layers.{0..1}": "recompute"},
        place={"layers.{2..9}.weight": "[Shard(dim=-1)]"},
    )
    assert sharded.layers[2].weight.placements == (Shard(1),)
    assert sharded.layers[2].bias.placements == (Shard(0),)
    assert_same_step(sharded, model, x[:4], y[:4])


@on_mesh(dp=2)
def test_a_full_temporary_folder_is_an_error_on_every_rank(mesh):
    model, args = models.build("mlp.train")
    write = planning.write_archive
    with (
        mock.patch.object(planning, "write_archive", lambda graph, _: write(graph, "/dev/full")),
        pytest.raises(OSError, match=r"No space left.*set TMPDIR"),
    ):
        shard(model, args, mesh)
    assert_same_step(shard(model, args, mesh), model, *args)


@on_mesh(dp=2)
def test_a_saved_plan_applies_again(mesh):
    model, (x, y) = models.build("mlp.train")
    first = shard(model, (x, y), mesh, random_plan=3, place={"*.0.weight": [Shard(1)]})
    keeper, folder = shared_folder()
    with keeper:
        first.save_plan(folder / "plan.xml")
        second = shard(model, (x, y), mesh, plan=folder / "plan.xml", optimizer=torch.optim.Adam)
        with pytest.raises(CompilerError, match=r"plan\.xml"):
            shard(model, (x[:4], y[:4]), mesh, plan=folder / "plan.xml")
    assert second.layers[0].weight.placements == (Shard(1),)
    for key in "placements", "collectives":
        assert second.plan[key] == first.plan[key]
    assert_same_step(second, model, x, y)
    assert_same_step(second, model, x[:4], y[:4])


@torch.library.custom_op("autoshard_test::scale_rows", mutates_args=())
def scale_rows(x: torch.Tensor) -> torch.Tensor:
    return x / x.sum(1, keepdim=True)


scale_rows.register_fake(torch.empty_like)


class Scaling(nn.Module):
    def forward(self, x):
        return scale_rows(x)


@on_mesh(dp=2)
def test_rules_for_an_op_of_the_users(mesh):
    x, place = torch.rand(6, 4), {"x": "S(0)", "out0": "S(0)"}
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert shard(Scaling(), (x,), mesh, place=place).plan["collectives"]
    assert ["no sharding rule" in str(w.message) for w in caught] == [True][dist.get_rank() :]
    with tempfile.NamedTemporaryFile("w") as file:
        print("version 1\nautoshard_test::scale_rows = r _ -> r _", file=file, flush=True)
        op = torch.ops.autoshard_test.scale_rows
        for rules in (
            Path(file.name),
            *({key: "r _ -> r _"} for key in (scale_rows, op, op.default)),
        ):
            sharded = shard(Scaling(), (x,), mesh, place=place, rules=rules)
            assert not sharded.plan["collectives"]
            assert_close(sharded(x).full_tensor(), scale_rows(x))
    with pytest.raises(ValueError, match="one line"):
        shard(Scaling(), (x,), mesh, rules={op: "r -> r\nversion 1"})


def train(model, optimizer, args):
    optimizer.zero_grad()
    loss = model(*args)
    loss.backward()
    norm = autoshard.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    return loss.item(), norm.item()


@on_mesh(dp=2, tp=2)
def test_parameters_that_some_ranks_own(mesh):
    place = {"*.0.weight": "O(1),S(0)", "*.2.weight": "O(1),O(0)", "*.4.*": "R,O(1)"}
    with torch.device("meta"):
        deferred = models.Mlp()
    model, args = models.build("mlp.train")
    sharded = shard(deferred, args, mesh, place=place)
    held = sharded.layers[2].weight.to_local().numel()
    assert held == (40 * 27 if dist.get_rank() == 2 else 0)
    model.load_state_dict(autoshard.full_state_dict(sharded)[0])
    ours, plain = (torch.optim.AdamW(m.parameters(), foreach=True) for m in (sharded, model))
    for _ in range(2):
        assert_close(train(sharded, ours, args), train(model, plain, args), rtol=1e-4, atol=0)

    weights, moments = autoshard.full_state_dict(sharded, ours)
    assert_close(weights, model.state_dict())
    keeper, folder = shared_folder()
    with keeper:
        dcp.save(dict(enumerate(get_state_dict(sharded, ours))), checkpoint_id=folder)
        others = [shard(deferred, args, mesh, place={"*.weight": "O(0),S(1)"}) for _ in range(2)]
        optimizers = [torch.optim.AdamW(other.parameters()) for other in others]
        state = dict(enumerate(get_state_dict(others[0], optimizers[0])))
        dcp.load(state, checkpoint_id=folder)
        dist.barrier()
    set_state_dict(others[0], optimizers[0], model_state_dict=state[0], optim_state_dict=state[1])
    autoshard.load_full_state_dict(others[1], weights, optimizers[1], copy.deepcopy(moments))
    for _ in range(2):
        expected = train(model, plain, args)
        for other, optimizer in zip(others, optimizers, strict=True):
            assert_close(train(other, optimizer, args), expected, rtol=1e-4, atol=0)

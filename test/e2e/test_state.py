"""Full and sharded state moves between meshes, plans and the plain model without changing."""

import copy

import pytest
import torch
import torch._dynamo  # Optimizers import it. Here it is imported once, and not on each rank.
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, distribute_tensor

from autoshard._state.initialize import materialize
from autoshard._state.state_dicts import full_state_dict, load_full_state_dict
from autoshard._verify.ranks import run_on_ranks


def build(seed, mesh=None, placement=None, kind=torch.optim.AdamW):
    """A model with tied, scalar and frozen parameters, and buffers; shards are uneven or empty."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5), nn.Linear(5, 1))
    model[2].weight = model[0].weight
    model[1].running_mean.normal_()
    model[3].bias.requires_grad = False
    model.scale = nn.Parameter(torch.randn(()))
    if mesh:
        by_rank = [",".join("R" * mesh.ndim), placement.replace("S(1)", "S(0)"), placement]
        materialize(model, mesh, {name: by_rank[p.ndim] for name, p in model.named_parameters()})
    first, *others = model.parameters()
    return model, kind([{"params": [first], "lr": 0.5 / (seed + 1)}, {"params": others}], lr=0.1)


def step(model, optimizer, seed):
    torch.manual_seed(seed)
    for p in model.parameters():
        gradient = torch.randn(p.shape)
        if isinstance(p, DTensor):
            gradient = distribute_tensor(gradient, p.device_mesh, p.placements, src_data_rank=None)
        p.grad = gradient if p.requires_grad else None
    optimizer.step()
    optimizer.zero_grad()


def assert_same_next_step(*pairs):
    for pair in pairs:
        step(*pair, seed=9)
    (model, _), *others = pairs
    for other in others:
        torch.testing.assert_close(full_state_dict(*other)[0], model.state_dict())


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.NAdam])
def test_full_state_goes_to_the_plain_model_and_back(kind):
    def check():
        line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
        reference, sharded = build(0, kind=kind), build(0, square, "S(0),S(0)", kind)
        step(*reference, seed=1)
        step(*sharded, seed=1)
        model_state, optimizer_state = full_state_dict(*sharded)
        assert model_state["0.weight"] is model_state["2.weight"]
        assert list(optimizer_state["state"])[:3] == ["scale", "0.weight", "1.weight"]

        plain = build(1, kind=kind)
        plain[0].load_state_dict(model_state)
        plain[1].load_state_dict(copy.deepcopy(optimizer_state))
        by_index, by_name = build(2, line, "S(1)", kind), build(3, square, "S(1),S(0)", kind)
        load_full_state_dict(
            by_index[0], plain[0].state_dict(), by_index[1], reference[1].state_dict()
        )
        by_name[1].param_groups[1]["params"].reverse()
        del model_state["2.weight"]
        load_full_state_dict(by_name[0], model_state, by_name[1], optimizer_state)
        before = copy.deepcopy((model_state, optimizer_state["state"]))
        assert_same_next_step(reference, sharded, plain, by_index, by_name)
        torch.testing.assert_close((model_state, optimizer_state["state"]), before)

    run_on_ranks(4, check)


def test_a_sharded_checkpoint_loads_on_another_mesh(tmp_path):
    def save():
        pair = build(0, init_device_mesh("cpu", (2, 2)), "S(0),S(1)")
        step(*pair, seed=1)
        model_state, optimizer_state = get_state_dict(*pair)
        dcp.save({"model": model_state, "optimizer": optimizer_state}, checkpoint_id=tmp_path)

    def load():
        pair = build(1, init_device_mesh("cpu", (3,)), "S(0)")
        model_state, optimizer_state = get_state_dict(*pair)
        state = {"model": model_state, "optimizer": optimizer_state}
        dcp.load(state, checkpoint_id=tmp_path)
        set_state_dict(*pair, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        reference = build(0)
        step(*reference, seed=1)
        assert_same_next_step(reference, pair)

    run_on_ranks(4, save)
    run_on_ranks(3, load)


def test_state_that_does_not_fit_is_an_error_on_every_rank():
    def check():
        model, optimizer = build(0, init_device_mesh("cpu", (2,)), "S(0)")
        before, _ = full_state_dict(model)
        plain = build(1)
        step(*plain, seed=1)
        good, good_optimizer = full_state_dict(*plain)

        def fails(message, changes, *arguments):
            # Only the last rank has the faulty model state.
            state = {**good, **changes} if dist.get_rank() else good
            state = {name: x for name, x in state.items() if x is not None}
            with pytest.raises((ValueError, RuntimeError), match=message):
                load_full_state_dict(model, state, *arguments)
            torch.testing.assert_close(full_state_dict(model)[0], before)

        fails("does not hold '3.bias'", {"3.bias": None})
        fails("has no 'extra'", {"extra": torch.ones(1)})
        fails(r"has shape \[5\], but \[6\]", {"2.bias": torch.ones(6)})
        fails("tied, but their values differ", {"2.weight": torch.ones(5, 3)})
        fails("not a whole tensor", {"2.bias": model[2].bias})
        fails("is a meta tensor", {"2.bias": torch.ones(5, device="meta")})
        fails("both an optimizer and its state", {}, optimizer)
        fails("a parameter that the model does not", {}, plain[1], good_optimizer)
        fails(r"groups of \[7\]", {}, torch.optim.AdamW(model.parameters()), good_optimizer)
        good_optimizer["state"]["2.bias"]["exp_avg"] = torch.ones(6)
        fails(r"its exp_avg has \[6\]", {}, optimizer, good_optimizer)

    run_on_ranks(2, check)

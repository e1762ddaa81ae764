"""The manual's fragments of training scripts, run on two ranks and compared with one process."""

import contextlib
import copy
import os
import re

import models
import pytest
import torch
import torch.distributed as dist
import transformers
from manual import PAGES, run_fragment
from sharding import import_tracer
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.testing import assert_close

import autoshard
from autoshard._verify.ranks import run_on_ranks

NAMES = {"autoshard": autoshard, "contextlib": contextlib, "torch": torch}
CONFIG = transformers.LlamaConfig(
    vocab_size=29, hidden_size=16, intermediate_size=20, num_hidden_layers=1, num_attention_heads=2
)
Llama = transformers.LlamaForCausalLM  # It is imported here once, and not on each rank.


def make_model():
    torch.manual_seed(0)
    return Llama(CONFIG)


def make_batch(seed=0, mesh=None):
    """Returns the whole batch, or this rank's part of it."""
    tokens = torch.randint(29, (4, 6), generator=torch.Generator().manual_seed(seed))
    if mesh:
        tokens = tokens.chunk(mesh["dp"].size())[mesh.get_local_rank("dp")]
    return {"input_ids": tokens, "labels": tokens, "use_cache": False}


def make_mesh():
    return init_device_mesh("cpu", (2,), mesh_dim_names=("dp",))


def launch(function):
    import_tracer()
    return run_on_ranks(2, function, 300)[0]


def whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x


def test_each_scheme_of_the_table_for_moving_from_fsdp():
    rows = re.findall(r"^\| (`.*?) \| `(\w+=.*?)`", PAGES["pytorch.md"].read_text(), re.MULTILINE)
    layer = "model.layers.0.mlp."
    expected = [
        (layer + "up_proj.weight", (Replicate(),)),
        (layer + "up_proj.weight", (Shard,)),
        (layer + "up_proj.weight", (None, Shard)),
        (layer + "up_proj.weight", (Replicate(), Shard(0))),
        (layer + "down_proj.weight", (Replicate(), Shard(1))),
        (layer + "up_proj.weight", (None,)),
        ("model.norm.weight", ()),
    ]
    plain = make_model()
    plain(**make_batch()).loss.backward()

    def rank():
        for (scheme, keyword), (name, placements) in zip(rows, expected, strict=True):
            axes = ("dp", *re.findall(r'\("dp", "(\w+)"\)', scheme))
            mesh = init_device_mesh("cpu", (1, 2)[-len(axes) :], mesh_dim_names=axes)
            model, batch = make_model(), make_batch(mesh=mesh)
            options = eval(
                f"dict({keyword})", {"model": model, "Block": type(model.model.layers[0])}
            )
            autoshard.parallelize(model, (), mesh, batch, batch_axis="dp", **options)
            model(**batch).loss.backward()
            actual = getattr(model.get_parameter(name), "placements", ())
            for found, wanted in zip(actual, placements, strict=True):
                assert wanted in (None, found, type(found)), scheme
            for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
                assert_close(whole(ours.grad), theirs.grad)

    launch(rank)


def test_the_readme():
    model, (x, target) = models.build("mlp.train")
    expected = model(x, target)

    def rank():
        parts = {"x": x.chunk(2)[dist.get_rank()], "target": target.chunk(2)[dist.get_rank()]}
        names = run_fragment(
            "README.md", "autoshard", model=model, mesh=make_mesh(), **parts, **NAMES
        )
        assert_close(names["model"](**parts), expected)

    launch(rank)


def test_pretrained_weights_are_read_and_written(tmp_path):
    make_model().save_pretrained(tmp_path / "pretrained")

    def rank():
        os.chdir(tmp_path)
        mesh = make_mesh()
        given = {"config": CONFIG, "batch": make_batch(mesh=mesh), "transformers": transformers}
        names = run_fragment("pytorch.md", "Pretrained weights", mesh=mesh, **given, **NAMES)
        run_fragment("pytorch.md", "Going back to one device", **names)

    launch(rank)
    assert_close(Llama.from_pretrained(tmp_path / "tuned").state_dict(), make_model().state_dict())


def test_mixed_precision_accumulation_and_clipping():
    plain = make_model()
    for seed in range(2):
        (plain(**make_batch(seed)).loss / 2).backward()
    norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)

    def rank():
        mesh = make_mesh()
        given = {"model": make_model(), "batches": [make_batch(i, mesh) for i in range(2)]}
        names = run_fragment(
            "pytorch.md", "Mixed precision, accumulation and clipping", mesh=mesh, **given, **NAMES
        )
        assert_close(names["norm"], norm, rtol=2e-2, atol=0)
        for ours, theirs in zip(names["model"].parameters(), plain.parameters(), strict=True):
            assert_close(whole(ours.grad), theirs.grad, rtol=0, atol=0.05 * theirs.grad.abs().max())

    launch(rank)


class Late(torch.nn.Module):
    """Its second layer gets no gradient in the first step."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(2))

    def forward(self, x, depth):
        for layer in self.layers[:depth]:
            x = layer(x)
        return x.square().mean()


def test_resuming_with_a_parameter_that_has_had_no_gradient(tmp_path):
    recipe = run_fragment("pytorch.md", "Saving and resuming")
    torch.manual_seed(0)
    plain, x = Late(), torch.randn(4, 3)

    def step(model, optimizer, depth):
        model(x, depth).backward()
        optimizer.step()
        optimizer.zero_grad()

    def start(model, placement, rate):
        autoshard.parallelize(model, (x, 2), make_mesh(), place={"*.weight": placement})
        return model, torch.optim.AdamW(model.parameters(), rate)

    def rank():
        first, second = start(copy.deepcopy(plain), "S(0)", 0.1), start(Late(), "S(1)", 0.5)
        step(*first, depth=1)
        recipe["save"](*first, tmp_path)
        recipe["resume"](*second, tmp_path)
        step(*second, depth=2)
        return autoshard.full_state_dict(second[0])[0]

    actual, optimizer = launch(rank), torch.optim.AdamW(plain.parameters(), 0.1)
    for depth in 1, 2:
        step(plain, optimizer, depth)
    assert_close(actual, plain.state_dict())


@pytest.mark.parametrize(("model", "mesh"), [("model", "mesh"), ("sharded", "device_mesh")])
def test_both_spellings_of_the_keywords(model, mesh):
    def rank():
        layer = torch.nn.Linear(3, 4, bias=False)
        autoshard.materialize(layer, **{mesh: make_mesh()}, placements={"weight": "S(0)"})
        state = {"weight": torch.arange(12.0).view(4, 3)}
        autoshard.load_full_state_dict(**{model: layer}, model_state=state)
        assert_close(autoshard.full_state_dict(**{model: layer})[0], state)
        with pytest.raises(TypeError, match="both 'model' and 'sharded'"):
            autoshard.full_state_dict(model=layer, sharded=layer)

    run_on_ranks(2, rank)

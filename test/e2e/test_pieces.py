"""Collectives hide behind pieces of their products, and behind the gradients of weights."""

import json
import re
from pathlib import Path

import architectures
import models
import pytest
import torch
from sharding import assert_same_gradients, on_mesh, shard
from test_models import assert_all_verify, plan, program
from test_peak_memory import measure_fullest
from torch import nn
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import run_compiler

EVEN_LINKS = Path(__file__).with_name("even_links.xml")
CLUSTER = f"--cluster={EVEN_LINKS}"
MEGATRON = {
    **{f"*.{name}_proj.weight": "S(0)" for name in ("q", "k", "v", "gate", "up")},
    **{f"*.{name}_proj.weight": "S(1)" for name in ("o", "down")},
}
KERNELS = {"take_piece", "multiply_piece", "piece_of_product", "join_pieces"}


class Block(nn.Module):
    """Its hidden width divides among no ranks."""

    def __init__(self, hidden=91):
        super().__init__()
        self.norm = nn.LayerNorm(24)
        self.gate, self.up = nn.Linear(24, hidden), nn.Linear(24, hidden, bias=False)
        self.down = nn.Linear(hidden, 24)

    def forward(self, x):
        y = self.norm(x)
        return x + self.down(self.gate(y).tanh() * self.up(y))


class Blocks(nn.Sequential):
    def forward(self, x):
        return super().forward(x).square().mean()


def save(path, shape, hidden=91, tracer=autoshard.trace):
    torch.manual_seed(0)
    torch.export.save(tracer(Blocks(Block(hidden), Block(hidden)), (torch.randn(shape),)), path)
    return path


def pin(rows, inputs):
    """`rows` has the placement of a matrix whose rows are split by the innermost axes."""
    columns = rows.replace("0", "1")
    pins = {"*.gate.weight": rows, "*.up.weight": rows, "*.down.weight": columns, "x": inputs}
    return [
        CLUSTER,
        "--tag=manual=class:Linear",
        *(f"--place={name}={placement}" for name, placement in pins.items()),
    ]


def list_kernels(text):
    return KERNELS & set(
        re.findall(r"(\w+)\(", text.split("\nBLOCKS = ")[0].split("def program(")[1])
    )


@pytest.mark.parametrize(
    ("shape", "mesh", "rows", "inputs"),
    [
        ((1536, 24), "x=3", "S(0)", "S(0)"),
        ((4, 512, 24), "x=2", "S(0)", "S(1)"),
        ((1024, 24), "x=2", "S(0)", "S(1)"),
        ((2, 1024, 24), "x=2,y=2", "R,S(0)", "S(0),S(1)"),
        ((1024, 24), "x=2,y=2", "S(0),S(0)", "S(0),S(0)"),
    ],
)
def test_pieces_agree_with_one_device(tmp_path, shape, mesh, rows, inputs):
    paths = (
        save(tmp_path / "a.pt2", shape),
        save(tmp_path / "b.pt2", shape, 91, torch.export.export),
    )
    pairs = [(path, program(path, mesh, *pin(rows, inputs))) for path in paths]
    assert all(list_kernels(text) >= {"piece_of_product", "join_pieces"} for _, text in pairs)
    assert list_kernels(pairs[1][1]) == KERNELS
    assert_all_verify(pairs)


@pytest.mark.parametrize(
    ("mesh", "options"),
    [
        ("x=2,y=2", []),
        ("x=2", ["--microbatches=2"]),
        ("pp=2,x=2", ["--pipeline=pp", "--microbatches=2", "--schedule=zero-bubble"]),
    ],
)
def test_random_plans_in_pieces_agree_with_one_device(tmp_path, mesh, options):
    path = save(tmp_path / "model.pt2", (4, 512, 24), 96)
    texts = (program(path, mesh, CLUSTER, *options, f"--random-plan={n}") for n in range(1, 7))
    split = [(path, text) for text in texts if list_kernels(text)]
    assert len(split) >= 3
    assert_all_verify(split)


def test_ranks_with_unlike_shards_launch_the_same_pieces(tmp_path):
    """The last rank has no hidden feature at all."""
    path = save(tmp_path / "model.pt2", (2048, 24), 9)
    slow = tmp_path / "slow.xml"
    slow.write_text(EVEN_LINKS.read_text().replace('"0.01"', '"0.001"'))
    options = [f"--cluster={slow}", *pin("S(0)", "S(0)")[1:]]
    text = program(path, "x=4", *options)
    assert list_kernels(text)
    assert_all_verify([(path, text)])
    launches = plan(path, "x=4", *options)["collectives"]
    assert all(
        plan(path, "x=4", *options, f"--rank={r}")["collectives"] == launches for r in (0, 3)
    )


def test_most_traffic_of_tensor_parallelism_is_hidden(tmp_path):
    path, scheduled = save(tmp_path / "model.pt2", (4096, 24), 96), tmp_path / "scheduled.mlir"
    options = ["--mesh=x=2", *pin("S(0)", "S(0)")]
    scheduled.write_text(run_compiler(path, options)[0])
    report = json.loads(run_compiler(scheduled, ["--emit=json"])[0])
    assert report["exposed_seconds"] < 0.45 * sum(row["seconds"] for row in report["collectives"])
    assert report["cost_seconds"] >= report["step_seconds"] >= report["step_bound_seconds"]


def test_the_search_prices_pieces_as_they_run(tmp_path):
    """A forward pass alone leaves the scheduler nothing to refine."""
    path = save(tmp_path / "model.pt2", (4096, 24), 96, torch.export.export)
    assert list_kernels(program(path, "x=2", *pin("S(0)", "S(0)"))) == KERNELS
    report = plan(path, "x=2", *pin("S(0)", "S(0)"))
    assert report["step_seconds"] == pytest.approx(report["cost_seconds"], rel=1e-6)


def test_pieces_and_late_gradients_keep_to_the_limit(tmp_path):
    path, blocking = save(tmp_path / "model.pt2", (4096, 24), 96), tmp_path / "blocking.mlir"
    passes = ["--autoshard-tag", "--autoshard-propagate", "--autoshard-partition"]
    blocking.write_text(run_compiler(path, ["--mesh=x=2", *pin("S(0)", "S(0)"), *passes])[0])
    before = json.loads(run_compiler(blocking, [passes[2], "--emit=json"])[0])
    for share in 1, 1.07, 1.1, 1.15, 1.3:
        limit = int(share * before["peak_bytes"])
        options = ["--autoshard-schedule", f"--memory-limit={limit}", "--emit=json"]
        after = json.loads(run_compiler(blocking, options)[0])
        assert after["peak_bytes"] <= limit
        assert after["step_seconds"] <= before["step_seconds"]
    assert after["exposed_seconds"] < 0.6 * before["exposed_seconds"]


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2}
    model = architectures.make("LlamaForCausalLM", vocab_size=11, num_hidden_layers=2, **sizes)
    return models.LanguageModel(model)


@on_mesh(tp=2)
def test_a_llama_in_pieces_trains_in_the_memory_predicted(mesh):
    model, ids = llama(), torch.randint(11, (8, 128))
    options = {"place": MEGATRON, "cluster": EVEN_LINKS, "optimizer": "adamw+fused"}
    pair = shard(model, (ids, ids), mesh, **options), model
    assert len(pair[0].plan["collectives"]) > 24
    losses = [each(ids, ids) for each in pair]
    assert_close(*losses)
    for loss in losses:
        loss.backward()
    assert_same_gradients(*pair)
    pair[0].zero_grad()
    pair[0].register_forward_hook(lambda _, __, loss: {"loss": loss})
    batch = {"input_ids": ids, "labels": ids}
    assert measure_fullest(pair[0], batch) == pytest.approx(1, abs=0.1)

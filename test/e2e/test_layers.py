"""Layers that need more than one rule to shard well: what moves, and that the numbers agree."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))

import cuda_kernels
import models
from calls import Call, find_op
from graphs import Graph
from simulation import Simulation

import autoshard
from autoshard._compile.compiler import run_compiler
from autoshard._verify.verify import verify_programs


def save(folder, model, args, train=True):
    path = folder / "model.pt2"
    torch.export.save(autoshard.trace(model, args, train=train), path)
    return path


def compile_to(emit, path, mesh, *options):
    return run_compiler(path, ["--mesh", mesh, f"--emit={emit}", *options])[0]


def assert_agrees(path, mesh, *options, plans=2):
    choices = [[], *([f"--random-plan={seed}"] for seed in range(1, plans + 1))]
    pairs = [(path, compile_to("python", path, mesh, *options, *plan)) for plan in choices]
    assert list(verify_programs(pairs)) == [[]] * len(pairs)


class FusedAttention(nn.Module):
    def __init__(self, cut, width=512, heads=8):
        super().__init__()
        self.cut, self.heads = cut, heads
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, x):
        parts = self.cut(self.qkv(x), x.shape[-1])
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        # Causal attention over one sequence leaves the heads as the only good split.
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return heads.square().mean()


CUTS = {
    "split": lambda x, n: x.split(n, -1),
    "chunk": lambda x, n: x.chunk(3, -1),
    "slice": lambda x, n: [x[..., :n], x[..., n : 2 * n], x[..., 2 * n :]],
    "unbind": lambda x, n: x.unflatten(-1, (3, n)).unbind(-2),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_fused_projection_splits_by_heads_and_its_activations_stay(cut, tmp_path):
    with torch.device("meta"):
        model, x = FusedAttention(CUTS[cut]), torch.empty(1, 100_001, 512)
    options = "--place=qkv.weight=S(0)", "--place=x=R"
    plan = json.loads(compile_to("json", save(tmp_path, model, (x,)), "tp=4", *options))
    alone = json.loads(compile_to("json", tmp_path / "model.pt2", "tp=1"))
    assert sum(launch["bytes"] for launch in plan["collectives"]) < 3 * model.qkv.weight.nbytes
    assert plan["step_seconds"] < alone["step_seconds"] / 3.8


class Head(nn.Module):
    def __init__(self, loss, vocabulary=262_144, width=1024):
        super().__init__()
        self.loss = loss
        self.embed, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, False)

    def forward(self, ids, labels):
        return self.loss(self.head(self.embed(ids)), labels)


LOSSES = {
    "flat": lambda x, y: functional.cross_entropy(x.flatten(0, 1), y.flatten()),
    "transposed": lambda x, y: functional.cross_entropy(x.mT, y, label_smoothing=0.1),
    "per token": lambda x, y: functional.nll_loss(
        x.log_softmax(-1)[0], y[0], reduction="none"
    ).sum(),
    "by hand": lambda x, y: (x.logsumexp(-1) - x.gather(-1, y[..., None])[..., 0]).mean(),
}


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_split_vocabulary_moves_no_logits(loss, train, tmp_path):
    with torch.device("meta"):
        model, ids = Head(LOSSES[loss]), torch.zeros(1, 2048, dtype=torch.int64)
    path = save(tmp_path, model, (ids, ids.clone()), train)
    plan = json.loads(compile_to("json", path, "tp=4", "--place=*.weight=S(0)"))
    assert plan["unsharded_ops"] == {}
    assert 0 < max(launch["bytes"] for launch in plan["collectives"]) < 2 * 2048 * 1024 * 4


# In float32, only the batched form can be traced backward.
@pytest.mark.parametrize(("experts", "train"), [("grouped_mm", False), ("batched_mm", True)])
def test_deepseek_agrees_with_its_experts_sharded(experts, train, tmp_path):
    from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

    config = DeepseekV3Config(
        vocab_size=models.VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        moe_intermediate_size=16,
        num_hidden_layers=2,
        first_k_dense_replace=1,
        num_attention_heads=4,
        num_key_value_heads=4,
        n_routed_experts=8,
        n_group=2,
        topk_group=1,
        num_experts_per_tok=2,
        q_lora_rank=16,
        kv_lora_rank=8,
        qk_rope_head_dim=4,
        qk_nope_head_dim=8,
        v_head_dim=8,
        initializer_range=0.2,
        experts_implementation=experts,
    )
    torch.manual_seed(0)
    model = models.LanguageModel(DeepseekV3ForCausalLM(config))
    # The batched form clamps the choice of experts in place, which autograd has saved.
    model.net.model.layers[1].mlp.experts.register_forward_pre_hook(
        lambda _, args: (args[0], args[1].clone(), args[2])
    )
    tokens = torch.randint(models.VOCABULARY, (2, 3, 8)).unbind()
    path = save(tmp_path, model, tokens[: 1 + train], train)
    pin = "--place=*.experts.*=S(0)"
    plan = json.loads(compile_to("json", path, "ep=3", pin))
    assert plan["unsharded_ops"] == {}
    assert {p for name, p in plan["placements"].items() if ".experts." in name} == {"S(0)"}
    assert_agrees(path, "ep=3", pin)


@torch.library.custom_op("rules_test::affine", mutates_args=())
def affine(
    x: torch.Tensor, scale: float, w: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    assert x.numel() and w.numel(), "a rank with an empty shard must skip the op"
    return functional.linear(x * scale, w, bias)


@affine.register_fake
def _(x, scale, w, bias):
    return x.new_empty(*x.shape[:-1], len(w))


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(7, 2), nn.Linear(2, 5, bias=False)

    def forward(self, x):
        return affine(
            affine(x, 2.0, self.first.weight, self.first.bias), 3.0, self.second.weight, None
        )


def test_an_op_of_the_users_runs_sharded_under_its_rule(tmp_path):
    path, rules = save(tmp_path, Affine(), (torch.randn(4, 2, 7),), train=False), tmp_path / "rules"
    rule = "... k, n k, bias: n -> ... n; linear 0 1; once 2; flops 1e9"
    rules.write_text(f"version 1\nrules_test::affine = {rule}")
    without = json.loads(compile_to("json", path, "x=3"))
    assert list(without["unsharded_ops"].values()) == [2]
    assert json.loads(compile_to("json", path, "x=3", f"--rules={rules}"))["unsharded_ops"] == {}
    calls = re.findall(r"rules_test\.affine.*", compile_to("mlir", path, "x=3", f"--rules={rules}"))
    assert sum("?" in call for call in calls) == 2  # Their sizes depend on the rank.
    assert_agrees(path, "x=3", f"--rules={rules}", plans=8)


@pytest.mark.parametrize("kernel", ["unfused", *cuda_kernels.KINDS])
def test_dropout_in_fused_attention_is_repeated_by_its_backward_op(kernel, monkeypatch):
    """With the identity as values, the output is the matrix of weights that dropout left."""
    torch.manual_seed(0)
    query, key, grad = torch.randn(2, 4, 32, 8), torch.randn(2, 4, 8, 8), torch.randn(2, 4, 32, 8)
    value, graph = torch.eye(8).repeat(2, 4, 1, 1), Graph()

    def traced(name, *args):
        metas = find_op(name)(*tree_map_only(torch.Tensor, lambda x: x.to("meta"), args))
        results = [torch.empty(x.shape, dtype=x.dtype) for x in metas if x is not None]
        return graph.add(Call(name, args, {}, results=results))

    name = "_scaled_dot_product_efficient_attention"
    saved = traced(name, query, key, value, None, True, 0.25)
    mask = [True, True, True, False]
    grads = traced(f"{name}_backward", grad, query, key, value, None, *saved, 0.25, mask)
    outputs, dropped, fused = [saved[0], *grads], [], 0
    pins = "--place=arg0=S(0),S(2)", "--place=out*=R,R", "--cluster=cpu"
    for options in [pins, *(["--place=out*=R,R", f"--random-plan={seed}"] for seed in range(1, 7))]:
        ranks = Simulation(graph.compile(outputs, "a=2,b=3", *options, "--emit=python"))
        torch.manual_seed(1)
        kinds = [kernel] * (kernel != "unfused")
        with cuda_kernels.on_the_cpu(monkeypatch, ranks.names, *kinds) as calls:
            results = ranks.run(graph.arguments)
        assert calls.count(kernel) == calls.count(f"{kernel}_backward")
        fused += bool(calls)
        out, *actual = (shards[-1] for shards in results)
        assert all(replica.equal(out) for replica in results[0])
        leaves = [x.clone().requires_grad_() for x in (query, key, value)]
        expected = (leaves[0] @ leaves[1].mT / 8**0.5).softmax(-1) * (out != 0) / 0.75 @ leaves[2]
        torch.testing.assert_close(out, expected)
        torch.testing.assert_close(actual, list(torch.autograd.grad(expected, leaves, grad)))
        dropped.append(out == 0)
    if kernel == "unfused":
        assert all(each.equal(dropped[0]) for each in dropped)
    else:  # The plans that split the two ops alike.
        assert 0 < fused < len(dropped)
    for each in dropped:
        assert 0.2 < each.float().mean() < 0.3
        assert len(each.reshape(-1, 8 * 8).unique(dim=0)) == 32


def test_a_program_carries_only_the_kernels_that_it_calls():
    graph = Graph()
    with torch.device("meta"):
        loss = graph("cross_entropy_loss", torch.empty(64, 1 << 24), torch.zeros(64).long())
    text = graph.compile([loss], "x=4", "--place=arg0=S(1)", "--emit=python")
    assert "def loss_of_classes(" in text and "def log_softmax_part(" in text
    assert "def attention(" not in text and "def bags(" not in text

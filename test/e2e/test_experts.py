"""Tokens that travel to their experts give one device's results, wherever the router sends them."""

import json
import os
import re
from pathlib import Path

import architectures
import models
import pytest
import torch
from sharding import assert_same_gradients, count_compiles, on_mesh, shard, whole
from test_models import assert_all_verify, program
from test_peak_memory import measure_fullest
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import run_compiler

TEXT = {"vocab_size": 53, "hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
SLOW_LINKS = Path(__file__).with_name("slow_links.xml")
SPLIT = {"*.experts.*_proj": "S(0)", "input_ids": "S(0)"}


def mixtral(chosen=2, layers=1):
    sizes = {"intermediate_size": 256, "num_local_experts": 4, "num_experts_per_tok": chosen}
    return architectures.make("MixtralForCausalLM", **TEXT, **sizes, num_hidden_layers=layers)


def deepseek(chosen=2):
    heads = {"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8}
    experts = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": chosen}
    sizes = {"intermediate_size": 24, "moe_intermediate_size": 256, "q_lora_rank": 8}
    layers = {"num_hidden_layers": 2, "first_k_dense_replace": 1, "kv_lora_rank": 8}
    return architectures.make(
        "DeepseekV3ForCausalLM", **TEXT, **heads, **experts, **sizes, **layers
    )


def make_batch(rows=4, length=6):
    ids = torch.randint(53, (rows, length))
    return {"input_ids": ids, "labels": ids, "use_cache": False}


def route(model, mesh):
    options = {"place": SPLIT, "cluster": SLOW_LINKS, "recompute": "never"}
    sharded = shard(model, (), mesh, kwargs=make_batch(), **options)
    assert sharded.plan["routed_axes"] == "ep"
    return sharded


def force_experts(model, numbers):
    """Makes the routers choose by a buffer, so that a new choice needs no new program."""
    for name, module in model.named_modules():
        if name.endswith("mlp.experts"):
            module.register_buffer("numbers", numbers.clone())
            module.register_forward_pre_hook(
                lambda self, args: (args[0], self.numbers[args[1]], *args[2:])
            )


def follow_one_process(build, mesh):
    model = build()
    force_experts(model, torch.arange(4))
    pair = route(model, mesh), model
    optimizers = [torch.optim.SGD(m.parameters(), 0.05, momentum=0.9) for m in pair]
    compiles = count_compiles()
    # The router's own choice; none for one expert; all for the first; all for the last.
    choices = [0, 1, 2, 3], [0, 0, 2, 3], [0, 0, 0, 0], [3, 3, 3, 3]
    for step in range(20):
        batch, losses = make_batch(), []
        for each, optimizer in zip(pair, optimizers, strict=True):
            for name, buffer in each.named_buffers():
                if name.endswith("numbers"):
                    buffer.copy_(torch.tensor(choices[step % 4]))
            optimizer.zero_grad()
            losses.append(each(**batch).loss)
            losses[-1].backward()
            optimizer.step()
        assert_close(*losses)
        assert_same_gradients(*pair, atol=1e-5, rtol=1e-4)
    assert compiles() == 0


@on_mesh(ep=2)
def test_mixtral_follows_one_process(mesh):
    follow_one_process(mixtral, mesh)


@on_mesh(ep=4)
def test_deepseek_follows_one_process(mesh):
    follow_one_process(deepseek, mesh)


@on_mesh(ep=2)
def test_other_sizes_and_evaluation(mesh):
    model = mixtral()
    sharded = route(model, mesh)
    for size in (3, 5), (1, 1), (5, 9):
        batch = make_batch(*size)
        with torch.no_grad():
            assert_close(whole(sharded(**batch).logits), model(**batch).logits)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    path = tmp_path_factory.mktemp("experts") / "mixtral.pt2"
    torch.manual_seed(0)
    model = models.LanguageModel(mixtral(layers=2))
    torch.export.save(autoshard.trace(model, torch.randint(53, (2, 6, 5)).unbind()), path)
    return path


@pytest.mark.parametrize(
    ("mesh", "options"),
    [("x=2,y=2", ["--microbatches=2"]), ("x=3", []), ("pp=2,x=2", ["--pipeline=pp"])],
)
def test_random_plans_agree_with_one_device(traced, mesh, options):
    texts = [program(traced, mesh, *options, f"--random-plan={seed}") for seed in range(1, 4)]
    assert_all_verify([(traced, text) for text in texts])
    assert any("= count_tokens(" in text for text in texts) == (mesh != "x=3")


def test_the_graph_does_not_grow_with_the_batch():
    def count_ops(rows):
        with torch.device("meta"):
            model = models.LanguageModel(mixtral().bfloat16())
            batch = torch.empty(2, rows, 4096, dtype=torch.long).unbind()
        return len(autoshard.trace(model, batch).graph.nodes)

    assert count_ops(4096) == count_ops(2)


def test_the_search_sends_tokens_where_experts_are_dearer_to_move(traced, tmp_path):
    saved = tmp_path / "plan.xml"
    options = ["--mesh=ep=2", f"--cluster={SLOW_LINKS}", "--place=*.experts.*=S(0)"]
    options += ["--place=input_ids=S(0)"]
    report = json.loads(run_compiler(traced, [*options, "--emit=json"])[0])
    assert report["routed_axes"] == "ep"
    assert "125%" in report["summary"]
    # The wide values between the experts' products stay where they are.
    sent = [row["bytes"] for row in report["collectives"] if row["kind"] == "all_to_all"]
    assert max(sent) <= (6 * 5 * 2) // 2 * 16 * 4 * 1.25
    explained = run_compiler(traced, [*options, "--explain=*.1.mlp.experts", "-o", os.devnull])[1]
    assert "tokens that are routed to their experts" in explained
    run_compiler(traced, [*options, "-o", str(saved)])
    assert program(traced, "ep=2", options[1], f"--plan={saved}") == program(
        traced, "ep=2", *options[1:]
    )


@pytest.mark.parametrize(("ranks", "imbalance"), [(2, 1.03), (4, 1.052)])
def test_the_fullest_rank_gets_more_tokens_among_more_ranks(ranks, imbalance, tmp_path):
    def time_products(mesh):
        options = [f"--mesh={mesh}", f"--cluster={SLOW_LINKS}", "--place=*.experts.*=S(0)"]
        text = run_compiler(path, [*options, "--place=input_ids=S(0)", "--recompute=never"])[0]
        return sum(map(float, re.findall(r'"aten\.routed\.mm".*?seconds = (\S+)', text)))

    path, model = tmp_path / "mixtral.pt2", models.LanguageModel(mixtral())
    torch.export.save(autoshard.trace(model, torch.randint(53, (2, 4, 4)).unbind()), path)
    even = time_products("ep=1") / ranks
    assert time_products(f"ep={ranks}") / even == pytest.approx(imbalance, abs=0.003)


@on_mesh(ep=2)
def test_the_peak_is_as_predicted_when_a_rank_gets_its_allowance(mesh):
    model, batch = mixtral(layers=2), make_batch(8, 32)
    numbers = torch.tensor([0, 2] * 3 + [0, 1]).repeat(8 * 32 // 4).view(-1, 2)
    for layer in model.model.layers:
        layer.mlp.experts.register_buffer("numbers", numbers)
        layer.mlp.experts.register_forward_pre_hook(lambda m, args: (args[0], m.numbers, *args[2:]))
    options = {"place": SPLIT, "cluster": SLOW_LINKS, "optimizer": "adamw+fused"}
    sharded = shard(model, (), mesh, kwargs=batch, **options)
    assert sharded.plan["routed_axes"] == "ep"
    assert measure_fullest(sharded, batch) == pytest.approx(1, abs=0.1)

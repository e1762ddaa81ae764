"""Attention whose keys go round a ring. The rule checker tries each of its strategies too."""

import json
import os

import architectures
import models
import pytest
import torch
from sharding import assert_same_gradients, on_mesh, shard
from test_models import plan, program
from test_peak_memory import measure_fullest
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import run_compiler

# One head cannot be split, and these devices are so slow that balance counts for more than traffic.
SIZES = {"vocab_size": 11, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
SLOW_DEVICES = """<cluster version="2" preset="h100">
  <device name="h100" op-us="0.01"><flops type="float32" tera-per-second="0.001"/></device>
</cluster>"""
LENGTH = 301


def llama():
    torch.manual_seed(0)
    return architectures.make("LlamaForCausalLM", **SIZES, num_hidden_layers=1, use_cache=False)


def save(model, tokens, path):
    torch.export.save(autoshard.trace(models.LanguageModel(model), tokens.unbind()), path)
    return path


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "slow.xml").write_text(SLOW_DEVICES)
    return tmp_path / "slow.xml"


def test_a_llama_follows_one_process_at_a_length_that_does_not_divide(cluster):
    @on_mesh(cp=3)
    def train(mesh):
        model, batches = llama(), torch.randint(11, (20, 1, LENGTH))
        example = {"input_ids": batches[0], "labels": batches[0]}
        pair = shard(model, (), mesh, kwargs=example, cluster=cluster), model
        kinds = [each["kind"] for each in pair[0].plan["collectives"]]
        assert kinds.count("all_to_all") >= (2 + 2) + (2 + 2 + 3)
        optimizers = [torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in pair]
        for ids in batches:
            losses = [m(input_ids=ids, labels=ids).loss for m in pair]
            assert_close(*losses)
            for loss, optimizer in zip(losses, optimizers, strict=True):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            assert_same_gradients(*pair)

    train()


def test_the_peak_of_a_ring_is_as_predicted(cluster):
    @on_mesh(cp=2)
    def check(mesh):
        sizes = {**SIZES, "hidden_size": 64, "num_hidden_layers": 2, "use_cache": False}
        ids = torch.randint(11, (1, 2048))
        batch, options = {"input_ids": ids, "labels": ids}, {"optimizer": "adamw+fused"}
        model = architectures.make("LlamaForCausalLM", **sizes)
        sharded = shard(model, (), mesh, kwargs=batch, cluster=cluster, **options)
        assert [each["kind"] for each in sharded.plan["collectives"]].count("all_to_all") >= 16
        assert measure_fullest(sharded, batch) == pytest.approx(1, abs=0.1)

    check()


def test_a_ring_hides_its_traffic_and_is_saved(cluster, tmp_path):
    path = save(llama(), torch.randint(11, (2, 1, LENGTH)), tmp_path / "llama.pt2")
    options, saved = ["--mesh=cp=4", f"--cluster={cluster}"], tmp_path / "plan.xml"
    text = run_compiler(path, [*options, "--emit=python"])[0]
    lines = text.split("\ndef program(")[1].splitlines()
    first = next(i for i, line in enumerate(lines) if "ring_attend(" in line)
    assert "mesh.exchange(" in "".join(lines[first - 2 : first])
    assert ".wait()" not in "".join(lines[first - 2 : first])
    report = json.loads(run_compiler(path, [*options, "--emit=json"])[0])
    assert report["routed_axes"] is None
    assert report["step_seconds"] >= report["step_bound_seconds"]
    explained = run_compiler(path, [*options, "--explain=*.self_attn", "-o", os.devnull])[1]
    assert "round a ring" in explained
    run_compiler(path, [*options, "-o", str(saved)])
    assert run_compiler(path, [f"--plan={saved}", "--emit=python"])[0] == text
    assert "= ring_attend(" not in program(
        path, "cp=4", options[1], "--tag=manual=path:*.self_attn"
    )


def test_a_pass_is_priced_as_a_send_of_all_its_bytes(cluster, tmp_path):
    path = save(llama(), torch.randint(11, (2, 1, LENGTH)), tmp_path / "llama.pt2")
    launches = plan(path, "cp=4", f"--cluster={cluster}")["collectives"]
    sends = [
        each["seconds"] == pytest.approx(19e-6 + each["bytes"] / (450e9 * 0.78), rel=1e-9)
        for each in launches
        if each["kind"] == "all_to_all"
    ]
    assert sum(sends) == 3 + 3 + 4 + 4  # keys in both passes, their gradients, and the halves

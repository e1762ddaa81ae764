"""The search over meshes and stages finds the layouts that one would choose by hand."""

import json

import architectures
import models
import torch

import autoshard
from autoshard._compile.compiler import run_compiler


def save_llama(folder, layers, rows, length):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
    with torch.device("meta"):
        net = architectures.make(
            "LlamaForCausalLM", vocab_size=64, num_hidden_layers=layers, **sizes
        )
        batch = torch.empty(2, rows, length, dtype=torch.long).unbind()
    program = autoshard.trace(models.LanguageModel(net.bfloat16()), batch)
    torch.export.save(program, folder / "llama.pt2")
    return folder / "llama.pt2"


def plan(path, *options):
    text, notes = run_compiler(path, [*options, "--emit=json"])
    return json.loads(text), notes


def test_the_count_of_stages_divides_the_blocks(tmp_path):
    options = "--mesh=pp=4", "--pipeline=pp", "--schedule=interleaved", "--microbatches=4"
    report, _ = plan(save_llama(tmp_path, 20, 4, 4096), *options)
    assert len(report["stages"]) == 20


def test_a_pipeline_that_is_short_of_rows_gets_an_axis_to_split_them(tmp_path):
    path, options = save_llama(tmp_path, 16, 16, 131072), ["--pipeline=pp", "--schedule=1f1b"]
    found, notes = plan(path, "--devices=1024", *options)
    assert "pp=16,dp=1,cp=8,tp=8" in notes
    by_hand, _ = plan(path, "--mesh=pp=16,dp=1,cp=8,tp=8", *options)
    assert found["step_seconds"] <= by_hand["step_seconds"]


def test_a_schedule_that_wins_the_full_search_is_planned_as_if_it_were_given(tmp_path):
    """Here the quick searches prefer the other one, so the function is cut for that first."""
    path = save_llama(tmp_path, 4, 64, 4096)
    options = "--mesh=pp=2,dp=2,tp=8", "--pipeline=pp", "--memory-limit=3GiB"
    found, _ = plan(path, *options)
    choices = [f"--{name}={found[name]}" for name in ("schedule", "microbatches")]
    given, _ = plan(path, *options, *choices, f"--stages={len(found['stages'])}")
    assert found == given

"""Whole models, from archive to several ranks, against PyTorch on one."""

import json
import re
import subprocess
import sys

import models
import pytest
import torch

from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs

COLLECTIVES = ("all_gather", "all_reduce", "reduce_scatter", "all_to_all")


def program(path, mesh, *options):
    return run_compiler(path, ["--mesh", mesh, "--emit=python", *options])[0]


def plan(path, mesh, *options):
    return json.loads(run_compiler(path, ["--mesh", mesh, "--emit=json", *options])[0])


def smallest_peak(path, mesh):
    with pytest.raises(CompilerError) as refusal:
        plan(path, mesh, "--memory-limit", "1")
    assert refusal.value.status == 3
    return int(re.search(r"\((\d+) bytes\)", str(refusal.value))[1])


def assert_all_verify(pairs):
    assert list(verify_programs(pairs)) == [[]] * len(pairs)


@pytest.mark.parametrize(("mesh", "plans"), [("x=3", 2), ("dp=2,tp=2", 2), ("a=2,b=2,c=2", 1)])
def test_searched_and_random_plans_agree_with_one_device(archive, mesh, plans):
    choices = [[], *(["--random-plan", str(seed + 1)] for seed in range(plans))]
    paths = [archive(name) for name in models.NAMES]
    pairs = [(path, program(path, mesh, *options)) for path in paths for options in choices]
    assert_all_verify(pairs)
    bodies = "".join(text.split("def program(")[1].split("\nBLOCKS = ")[0] for _, text in pairs)
    assert all(f"mesh.{kind}" in bodies for kind in COLLECTIVES)


def test_every_op_of_the_models_has_a_rule(archive):
    assert not any(plan(archive(name), "x=2")["unsharded_ops"] for name in models.NAMES)


def test_five_axes_and_axes_of_one_rank(archive):
    path = archive("causal.train")
    meshes = ["a=1,b=2,c=1,d=3,e=1", "x=1"]
    assert_all_verify([(path, program(path, mesh, "--random-plan", "1")) for mesh in meshes])
    assert plan(archive("mlp.train"), "a=2,b=2,c=2,d=2,e=2")["mesh"].count("=") == 5


@pytest.mark.parametrize(
    ("mesh", "placement"),
    [("x=3", "S(0)"), ("x=2", "S(1)"), ("x=3", "S(1)"), ("x=4", "S(1)"), ("x=3", "S(2)")],
)
def test_causal_grouped_attention_splits_by_batch_head_and_query(
    archive, tmp_path, mesh, placement
):
    """There are 6 query heads and 2 key heads, so 3 and 4 ranks outnumber the key heads."""
    path = archive("causal.train")
    text = run_compiler(path, ["--pass-pipeline=builtin.module()"])[0]
    keys = placement if placement == "S(0)" or mesh == "x=2" else "P(sum)"
    pins = {"": [placement] * 2, "_backward": [placement, keys, keys]}
    for suffix, results in pins.items():
        pin = f"autoshard.placement = {json.dumps(results)}, "
        text, count = re.subn(rf'(attention_for_cpu{suffix}"\(.*?\) {{)', rf"\1{pin}", text)
        assert count > 0
    pinned = tmp_path / "pinned.mlir"
    pinned.write_text(text)
    placed = run_compiler(pinned, ["--mesh", mesh, "--autoshard-propagate"])[0]
    assert all(f'["{placement}"' in line for line in placed.splitlines() if "_for_cpu" in line)
    assert_all_verify([(path, program(pinned, mesh))])


@pytest.mark.parametrize("name", ["mlp.train", "gpt2.train", "llama.train"])
def test_plans_squeezed_by_a_limit_hold_it_and_agree(archive, name):
    path, mesh = archive(name), "dp=2,tp=2"
    free, smallest = plan(path, mesh), smallest_peak(path, mesh)
    assert smallest < free["peak_bytes"] / 2
    pairs = []
    for limit in (smallest, (3 * smallest + free["peak_bytes"]) // 4):
        squeezed = plan(path, mesh, "--memory-limit", str(limit))
        assert sum(squeezed["memory"].values()) == squeezed["peak_bytes"] <= limit
        assert free["bound_seconds"] <= squeezed["cost_seconds"]
        assert squeezed["bound_seconds"] <= squeezed["cost_seconds"]
        pairs.append((path, program(path, mesh, "--memory-limit", str(limit))))
    assert_all_verify(pairs)


@pytest.mark.parametrize("mesh", ["x=3", "dp=2,tp=2"])
def test_no_plan_that_fits_costs_less_than_the_bound(archive, mesh):
    path = archive("mlp.train")
    rest = ",R" * mesh.count(",")
    others = [["--random-plan", str(seed)] for seed in range(1, 11)]
    others += [["--place", f"*.weight={entry}{rest}"] for entry in ("R", "S(0)", "S(1)")]
    for options in others:
        other = plan(path, mesh, *options)
        ours = plan(path, mesh, "--memory-limit", str(other["peak_bytes"]))
        assert 0 < ours["bound_seconds"] <= other["cost_seconds"]


@pytest.mark.parametrize("kind", ["fully_shard", "replicate@tp", "manual", "recompute"])
def test_tagged_plans_agree(archive, kind):
    path, tag = archive("gpt2.train"), ["--tag", f"{kind}=class:GPT2Block"]
    choices = [[], ["--random-plan", "1"]]
    assert_all_verify([(path, program(path, "dp=2,tp=2", *tag, *options)) for options in choices])


@pytest.mark.parametrize("kind", ["all_reduce", "reduce_scatter", "all_gather", "all_to_all"])
def test_verify_fails_without_one_collective(archive, tmp_path, kind):
    path = archive("mlp.train")
    unscheduled = ["--autoshard-propagate", "--autoshard-partition"]
    pins = ["--place", "*.weight=S(1),S(0)", "--place", "x=S(0),S(1)"]
    texts = (program(path, "a=2,b=2", *unscheduled, *pins, f"--random-plan={s}") for s in range(9))
    # A reduction of what one rank made partial changes nothing on that rank, but does on others.
    call = re.compile(rf"= mesh\.\w+\(\w+, mesh\.{kind}\(\w+, mesh\.\w+\(\w+, (\w+)\).*")
    text = next(text for text in texts if call.search(text))
    broken = call.sub(r"= [\1]", text, count=1)
    right, wrong = verify_programs([(path, text), (path, broken)])
    assert not right
    assert wrong


def test_torchrun_saves_the_outputs_of_one_device(archive, tmp_path):
    path, ranks, saved = archive("mlp"), tmp_path / "ranks.py", tmp_path / "out.pt"
    ranks.write_text(program(path, "dp=2,tp=2", "--random-plan", "2"))
    torchrun = [sys.executable, "-I", "-m", "torch.distributed.run", "--nproc-per-node=4"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *local, ranks, path, "--save", saved], check=True, timeout=300)
    model, arguments = models.build("mlp")
    torch.testing.assert_close(torch.load(saved), [model(*arguments).detach()])

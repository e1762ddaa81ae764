"""The tuner's choices of recomputation and microbatches, and its bound."""

import json
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import autoshard
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.dropout(self.down(functional.gelu(self.up(self.norm(x)))))


class Stack(nn.Module):
    def __init__(self, width, dropout=0.0):
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, dropout) for _ in range(12)))

    def forward(self, x):
        return functional.mse_loss(self.blocks(x), x)


def save(folder, model, x):
    torch.export.save(autoshard.trace(model, (x,)), folder / "stack.pt2")
    return folder / "stack.pt2"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with torch.device("meta"):
        model, x = Stack(2048, 0.1), torch.empty(32, 4096, 2048)
    return save(tmp_path_factory.mktemp("large"), model, x)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return save(tmp_path_factory.mktemp("small"), Stack(8), torch.randn(12, 16, 8))


def compiled(path, *options):
    return run_compiler(path, [str(option) for option in options])[0]


def figures(path, *options):
    return json.loads(compiled(path, *options, "--emit=json"))


def smallest_peak(path, *options):
    with pytest.raises(CompilerError) as refusal:
        compiled(path, *options, "--memory-limit=1KiB")
    assert refusal.value.status == 3
    return int(re.search(r"\((\d+) bytes\)", str(refusal.value))[1])


WHOLE = "--mesh=dp=4", "--microbatches=1"


def list_recomputed(path, limit):
    text = compiled(path, *WHOLE, "--autoshard-propagate", "--memory-limit", int(limit))
    return re.findall(r'"aten\.(\w+)[^\n]*autoshard\.recomputed', text)


def test_cheap_ops_are_recomputed_before_matmuls_and_random_ones_never(large):
    peak = figures(large, *WHOLE, "--recompute=never")["peak_bytes"]
    some, more, most = (list_recomputed(large, peak * share) for share in (0.8, 0.62, 0.4))
    assert 0 < some.count("gelu") < more.count("gelu") <= 12
    assert "addmm" not in some + more
    assert "addmm" in most
    assert not [name for name in most if "dropout" in name or "bernoulli" in name]


def test_never_means_never(large):
    options = [*WHOLE, "--recompute=never"]
    assert figures(large, *options)["recomputed_seconds"] == 0
    assert smallest_peak(large, *options) > 2 * smallest_peak(large, *WHOLE)


def test_mfu_leaves_recomputation_out(large):
    roomy, tight = (figures(large, *WHOLE, f"--memory-limit={gib}GiB") for gib in (70, 15))
    assert tight["recomputed_seconds"] > 0.05 * tight["step_seconds"]
    work = [plan["mfu"] * plan["step_seconds"] for plan in (roomy, tight)]
    assert work[0] == pytest.approx(work[1])
    assert tight["utilisation"] > 1.05 * tight["mfu"]


def test_a_batch_is_cut_only_where_that_pays(large):
    assert figures(large, "--mesh=dp=4")["microbatches"] == 1
    cut = figures(large, "--mesh=dp=4", "--memory-limit=15GiB")
    assert cut["microbatches"] > 1
    assert (
        cut["step_seconds"] * 1.02 < figures(large, *WHOLE, "--memory-limit=15GiB")["step_seconds"]
    )
    assert max(launch["runs"] for launch in cut["collectives"]) in (1, cut["microbatches"])


@pytest.mark.parametrize("options", [WHOLE, ["--mesh=dp=4"], ["--mesh=dp=2,tp=2"]], ids=" ".join)
def test_the_smallest_peak_fits(large, options):
    peak = smallest_peak(large, *options)
    plan = figures(large, *options, "--memory-limit", peak)
    assert plan["peak_bytes"] <= peak
    assert 0 < plan["step_bound_seconds"] <= plan["step_seconds"]


@pytest.mark.parametrize("mesh", ["dp=16", "dp=4,tp=8"])
def test_no_rival_is_much_faster_and_none_is_under_the_bound(large, mesh):
    default = figures(large, "--mesh", mesh)
    axes = mesh.count("=")
    rivals = [["--place", "*.weight=" + ",".join([entry] * axes)] for entry in ("R", "S(0)")] + [
        ["--tag", "fully_shard=class:Block"],
        ["--tag", "recompute=class:Block"],
        ["--microbatches=2"],
        ["--memory-limit", default["peak_bytes"] * 3 // 4],
    ]
    for rival in rivals:
        step = figures(large, "--mesh", mesh, *rival)["step_seconds"]
        assert step > 0.98 * default["step_seconds"], rival
        assert step >= default["step_bound_seconds"], rival
    assert 1 <= default["step_seconds"] / default["step_bound_seconds"] < 1.1


@pytest.mark.parametrize("cluster", ["h100", "cpu"])
def test_random_plans_are_not_under_the_bound(small, cluster):
    options = "--mesh=dp=2,tp=2", "--cluster", cluster
    searched = figures(small, *options)
    plans = [figures(small, *options, "--random-plan", seed) for seed in range(6)]
    assert any(plan["recomputed_seconds"] > 0 for plan in plans)
    assert min(p["step_seconds"] for p in [searched, *plans]) >= searched["step_bound_seconds"]


@pytest.mark.parametrize("count", [1, 3, 5])
def test_saved_plans_keep_recomputation_and_microbatches(small, tmp_path, count):
    options = ["--mesh=dp=2", "--microbatches", count, "--random-plan=2"]
    plan = tmp_path / "plan.xml"
    plan.write_text(compiled(small, *options, "--emit=plan"))
    assert 'recompute="true"' in plan.read_text()
    text = compiled(small, *options, "--emit=python")
    assert compiled(small, "--plan", plan, "--emit=python") == text
    assert list(verify_programs([(small, text)])) == [[]]
    with pytest.raises(CompilerError, match=f"the plan has {count} microbatch"):
        compiled(small, "--plan", plan, "--microbatches=2")


def test_a_pin_on_four_axes_holds_with_axes_joined(small):
    plan = figures(small, "--mesh=a=2,b=2,c=2,d=2", "--place=*up.weight=S(0),R,S(1),R")
    assert plan["placements"]["blocks.0.up.weight"] == "S(0),R,S(1),R"
    assert plan["step_seconds"] >= plan["step_bound_seconds"] > 0

"""Scheduled programs: how many launches they make, in what order, and that they stay right."""

import json

import pytest
import torch
from torch import nn

import autoshard
from autoshard._compile.compiler import run_compiler
from autoshard._runtime.launch import Archive, Argument, run_program
from autoshard._verify.ranks import run_on_ranks
from autoshard._verify.verify import load_program, verify_programs

UNSCHEDULED = ["--autoshard-tag", "--autoshard-propagate", "--autoshard-partition"]
BLOCKS = {"llama": "LlamaDecoderLayer", "gpt2": "GPT2Block", "causal": "CausalBlock"}


def program(path, *options):
    return run_compiler(path, ["--emit=python", *options])[0]


def plan(path, *options):
    return json.loads(run_compiler(path, ["--emit=json", *options])[0])


def save(model, args, path):
    torch.export.save(autoshard.trace(model, args), path)
    return path


@pytest.mark.parametrize("mesh", ["dp=3", "dp=2,tp=2"])
@pytest.mark.parametrize("name", BLOCKS)
def test_two_blocks_are_two_gathers_a_pass(archive, name, mesh):
    options = ["--mesh", mesh, "--tag", f"fully_shard=class:{BLOCKS[name]}"]
    for model, passes in (name, 1), (f"{name}.train", 2):
        report = plan(archive(model), *options, "--optimizer", "none")
        # The search may shard a weight outside the blocks too, and gather that by itself.
        members = [
            row["tensors"]
            for row in report["collectives"]
            if (row["kind"], row["axis"]) == ("all_gather", "dp") and row["tensors"] > 1
        ]
        assert len(members) == 2 * passes


class Stack(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.blocks = nn.Sequential(*map(nn.Linear, widths, widths[1:]))

    def forward(self, x):
        for block in self.blocks:
            x = block(x).tanh()
        return x.sum()


@pytest.mark.parametrize("mesh", ["dp=8", "dp=8,tp=8"])
def test_each_block_of_a_large_model_has_one_reduce_scatter(tmp_path, mesh):
    with torch.device("meta"):
        path = save(Stack([4096] * 6), (torch.empty(1 << 17, 4096),), tmp_path / "stack.pt2")
    pins = ["--place", "blocks.*.weight=S(1),S(0)"] if "tp" in mesh else []
    report = plan(path, "--mesh", mesh, "--tag", "fully_shard=path:blocks.*", *pins)
    # The first block has no use for its weight in the backward pass.
    weights = [row for row in report["collectives"] if "dp" in row["axis"] and row["bytes"] > 2**20]
    kinds = [row["kind"] for row in weights]
    assert (kinds.count("all_gather"), kinds.count("reduce_scatter")) == (5 + 4, 5)
    assert report["exposed_seconds"] < 0.6 * sum(row["seconds"] for row in report["collectives"])


def test_ranks_launch_collectives_in_one_order(tmp_path):
    """Three layers of different widths, a bucket each, and shards that differ by rank."""
    path = save(Stack([5, 40, 7, 22]), (torch.randn(6, 5),), tmp_path / "stack.pt2")
    options = ["--mesh", "dp=4", "--tag", "fully_shard=path:blocks.*", "--random-plan", "1"]
    options.append("--recompute=never")
    text = program(path, *options)
    assert text == program(path, *options)
    expected = [(row["kind"], row["tensors"]) for row in plan(path, *options)["collectives"]]
    assert expected.count(("all_gather", 2)) == 3
    for rank in range(4):
        listed = plan(path, *options, "--rank", str(rank))["collectives"]
        assert [(row["kind"], row["tensors"]) for row in listed] == expected
    names, loaded = load_program(text), Archive(path)

    def record():
        mesh, launches = names["Mesh"](names["MESH"]), []
        for kind in {kind for kind, _ in expected}:
            start = getattr(mesh, kind)

            def note(members, sent, kind=kind, start=start, **keywords):
                launches.append((kind, len(members) - 1))
                return start(members, sent, **keywords)

            setattr(mesh, kind, note)
        run_program(mesh, [Argument(*row) for row in names["ARGUMENTS"]], names["program"], loaded)
        return launches

    assert run_on_ranks(4, record) == [expected] * 4


@pytest.mark.parametrize(
    ("name", "mesh", "choice"),
    [
        ("gpt2", "dp=3", "--tag=fully_shard=class:GPT2Block"),
        ("causal", "dp=2,tp=2", "--tag=fully_shard=class:CausalBlock"),
        ("mlp", "dp=2,tp=2", "--bucket-size=4KiB"),
    ],
)
def test_schedules_of_random_plans_hold_their_limits_and_agree(
    archive, tmp_path, name, mesh, choice
):
    path, blocking = archive(f"{name}.train"), tmp_path / "blocking.mlir"
    options = ["--mesh", mesh, "--random-plan=1", choice, *UNSCHEDULED]
    blocking.write_text(run_compiler(path, options)[0])
    before, pairs = plan(blocking, "--autoshard-partition"), []
    for limit in before["peak_bytes"], before["peak_bytes"] * 5 // 4 + (16 << 10):  # The reserve.
        schedule = ["--autoshard-schedule", f"--memory-limit={limit}"]
        after = plan(blocking, *schedule)
        assert after["peak_bytes"] <= limit
        assert after["step_seconds"] <= before["step_seconds"] * (1 + 1e-9)
        pairs.append((path, program(blocking, *schedule)))
    assert after["step_seconds"] < before["step_seconds"]
    assert len(after["collectives"]) < len(before["collectives"])
    assert list(verify_programs(pairs)) == [[], []]

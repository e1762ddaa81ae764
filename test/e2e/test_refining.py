"""The scheduler's last step moves single tasks, where activations and weights share the links."""

import json
from pathlib import Path

import pytest
import torch
from test_models import assert_all_verify, plan, program
from test_pieces import llama

import autoshard
from autoshard._compile.compiler import run_compiler

MESH = "x=2,y=2"
CLUSTER = f"--cluster={Path(__file__).with_name('two_nodes.xml')}"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    torch.manual_seed(0)
    saved, ids = tmp_path_factory.mktemp("refining") / "llama.pt2", torch.randint(11, (4, 128))
    torch.export.save(autoshard.trace(llama(), (ids, ids)), saved)
    return saved


def test_refined_orders_are_faster_and_agree_with_one_device(path):
    choices = [[CLUSTER, f"--random-plan={n}", f"--microbatches={n}"] for n in (1, 2)]
    for options in choices:
        report = plan(path, MESH, *options)
        assert report["step_seconds"] < 0.97 * report["cost_seconds"]
    assert_all_verify([(path, program(path, MESH, *options)) for options in choices])


def test_every_rank_gets_the_same_order(path):
    for seed in range(1, 5):
        options = [CLUSTER, f"--random-plan={seed}"]
        launches = plan(path, "x=2,y=3", *options)["collectives"]
        for rank in 0, 5:
            assert plan(path, "x=2,y=3", *options, f"--rank={rank}")["collectives"] == launches


def test_moves_use_only_the_memory_that_is_free(path, tmp_path):
    blocking = tmp_path / "blocking.mlir"
    passes = ["--autoshard-tag", "--autoshard-propagate", "--autoshard-partition"]
    options = [f"--mesh={MESH}", CLUSTER, "--random-plan=1", "--microbatches=1"]
    blocking.write_text(run_compiler(path, [*options, *passes])[0])
    before = json.loads(run_compiler(blocking, [passes[2], "--emit=json"])[0])
    for share in 1, 1.08, 1.1, 1.2:
        limit = int(share * before["peak_bytes"])
        options = ["--autoshard-schedule", f"--memory-limit={limit}", "--emit=json"]
        after = json.loads(run_compiler(blocking, options)[0])
        assert after["peak_bytes"] <= limit
        assert after["step_seconds"] < before["cost_seconds"]


@pytest.mark.parametrize("rows", ["S(0),S(0)", "S(1),S(0)", "S(0),S(1)", "R,S(0)"])
def test_the_bound_holds_for_pinned_layers(path, rows):
    columns = rows.translate(str.maketrans("01", "10"))
    pins = [
        f"--place=*.{{q,k,v,gate,up}}_proj.weight={rows}",
        f"--place=*.{{o,down}}_proj.weight={columns}",
    ]
    report = plan(path, MESH, CLUSTER, "--tag=manual=class:Linear", *pins)
    assert 1 <= report["step_seconds"] / report["step_bound_seconds"] < 1.15

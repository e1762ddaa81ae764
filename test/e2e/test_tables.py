"""Embedding tables: whole on ranks of their own, and planned under a memory limit."""

import itertools
import json

import pytest
import torch
from torch import nn

import autoshard
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs

MODES = ("sum", "mean", "max")


class Recommender(nn.Module):
    def __init__(self, rows, width):
        super().__init__()
        pairs = zip(rows, itertools.cycle(MODES))
        self.tables = nn.ModuleList(nn.EmbeddingBag(n, width, mode=mode) for n, mode in pairs)
        self.top = nn.Sequential(nn.Linear(len(rows) * width, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, ids):
        pooled = [table(ids[i]) for i, table in enumerate(self.tables)]
        return self.top(torch.cat(pooled, 1)).square().mean()


def save(path, rows, width, batch, device="cpu", train=True):
    torch.manual_seed(0)
    with torch.device(device):
        model, ids = Recommender(rows, width), torch.randint(min(rows), (len(rows), batch, 3))
    program = autoshard.trace(model, (ids,)) if train else torch.export.export(model, (ids,))
    torch.export.save(program, path)
    return path


def plan(path, *options):
    return json.loads(run_compiler(path, ["--emit=json", *options])[0])


@pytest.mark.parametrize("train", [False, True])
def test_owned_parameters_agree_with_one_device(tmp_path, train):
    path = save(tmp_path / "model.pt2", [11, 23, 17], 6, 7, train=train)
    pins = {
        "x=4": ["*.weight=O(3)", "*.bias=O(1)", "tables.0.*=O(0)", "tables.1.*=O(2)"],
        "a=2,b=2": ["*.weight=O(1),O(0)", "tables.0.*=O(1),S(0)", "tables.1.*=S(1),O(1)"],
    }
    pairs = []
    for (mesh, places), seed in itertools.product(pins.items(), range(4)):
        options = ["--mesh", mesh, "--emit=python", *(f"--place={pin}" for pin in places)]
        options += [f"--random-plan={seed}"] if seed else []
        pairs.append((path, run_compiler(path, options)[0]))
    assert list(verify_programs(pairs)) == [[]] * len(pairs)


def test_a_rank_holds_only_the_tables_that_it_owns(tmp_path):
    rows, width = [3_000_000, 2_000_000, 1_500_000, 1_000_000], 64
    path = save(tmp_path / "model.pt2", rows, width, 1024, "meta")
    pins = [f"--place=tables.{i}.weight=O({k})" for i, k in enumerate([0, 1, 1, 2])]
    owned = plan(path, "--mesh", "x=4", *pins, "--memory-limit=4GB", "--optimizer=adam+fused")
    fullest = (rows[1] + rows[2]) * width * 4
    assert owned["placements"]["tables.2.weight"] == "O(1)"
    assert owned["memory"]["parameters"] == pytest.approx(fullest, rel=0.01)
    assert owned["peak_bytes"] == pytest.approx(4 * fullest, rel=0.02)
    assert max(launch["bytes"] for launch in owned["collectives"]) < fullest / 100


def test_tables_are_sharded_by_size_and_their_optimizer_counts(tmp_path):
    path = save(tmp_path / "model.pt2", [10, 1000, 10**8, 8 * 10**8], 128, 16384, "meta")
    fitted = plan(path, "--mesh", "x=16", "--optimizer", "tables.*=rowwise_adagrad")
    assert fitted["placements"]["tables.3.weight"] == "S(0)"
    # However it is stored, the smallest table is read whole, and no large one ever moves.
    assert ("all_gather", 10 * 128 * 4) in [(c["kind"], c["bytes"]) for c in fitted["collectives"]]
    assert max(launch["bytes"] for launch in fitted["collectives"]) <= 2 * 16384 * 128 * 4
    with pytest.raises(CompilerError) as refusal:
        plan(path, "--mesh", "x=16", "--optimizer", "adam")
    assert refusal.value.status == 3

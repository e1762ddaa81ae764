"""A rank with several stages gathers weights, and reduces gradients, while its other stages run."""

from pathlib import Path

import pytest
import torch
from sharding import on_mesh, shard
from test_models import assert_all_verify, program
from test_peak_memory import Mlp, measure_fullest
from test_pipelines import Loss, Towers, make_batch, whole_gradients
from torch.testing import assert_close

import autoshard

CLUSTER = Path(__file__).with_name("quick_links.xml")
MESH, STAGED = "pp=2,dp=2", ["--pipeline=pp", f"--cluster={CLUSTER}"]
PINS = {"*.weight": "R,S(0)", "x": "R,S(0)"}


def test_programs_agree_with_one_device(archive, tmp_path):
    towers = tmp_path / "towers.pt2"
    torch.manual_seed(0)
    torch.export.save(autoshard.trace(Loss(Towers(), ["tokens", "labels"]), make_batch()), towers)
    cases = [
        (path, f"--random-plan={seed}", f"--schedule={schedule}", f"--microbatches={count}")
        for path in (towers, archive("llama.train"))
        for seed, schedule, count in [
            (1, "interleaved", 2),
            (2, "zero-bubble", 2),
            (3, "interleaved", 1),
        ]
    ]
    pairs = [(case[0], program(case[0], MESH, *STAGED, "--stages=6", *case[1:])) for case in cases]
    for _, text in pairs[:2]:
        assert "if trip == 0:" in text
        assert "if trip == 1:" in text
    assert_all_verify(pairs)


@on_mesh(pp=2, dp=2)
def test_a_script_gets_its_gradients_and_the_predicted_peak(mesh):
    model, x = Mlp(), torch.randn(1024, 128)
    options = {"pipeline": "pp", "microbatches": 4, "optimizer": "adamw+fused"}
    sharded = shard(model, (), mesh, kwargs={"x": x}, place=PINS, cluster=CLUSTER, **options)
    assert len(sharded.plan["stages"]) > 2
    for each in sharded, model:
        for scale in 1, 3:
            (scale * each(x=x)["loss"]).backward()
    assert_close(whole_gradients(sharded), {name: x.grad for name, x in model.named_parameters()})
    assert_close(sharded(x=x)["loss"], model(x=x)["loss"])
    sharded.zero_grad()
    assert measure_fullest(sharded, {"x": x}) == pytest.approx(1, abs=0.1)

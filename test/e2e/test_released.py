"""What a released build stored still opens, with the same placements and numbers.

test/released/version1 holds a file of each format, as release 94b1af6 wrote it for the model in
test/released/model.py, and its plan for loop.mlir. Those files are never written again.
"""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from sharding import on_mesh
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import autoshard
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs

sys.path.insert(0, str(Path(__file__).parents[1] / "released"))

import model as released

STORED = Path(released.__file__).with_name("version1")
ARCHIVE = STORED / "model.pt2"
REPORT = json.loads((STORED / "report.json").read_text())
TRAINING = json.loads((STORED / "training.json").read_text())
PASSES = ["tag", "propagate", "partition", "schedule"]
SUFFIXES = ["mlir", "mlirbc"]


def report_of(path, *options):
    return json.loads(run_compiler(path, [*map(str, options), "--emit=json"])[0])


def list_traffic(report):
    """Sums what each kind of collective carries, however the schedule groups it."""
    traffic = {}
    for launch in report["collectives"]:
        key = launch["kind"], launch["axis"]
        traffic[key] = traffic.get(key, 0) + launch["bytes"]
    return traffic


def assert_same_plan(report):
    for key in "mesh", "placements", "outputs", "unsharded_ops", "limit_bytes":
        assert report[key] == REPORT[key]
    assert list_traffic(report) == list_traffic(REPORT)
    for key in "parameters", "gradients", "optimizer":
        assert report["memory"][key] == REPORT["memory"][key]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_unplanned_ir_keeps_its_settings_and_tags(suffix):
    report = report_of(STORED / f"after-tag.{suffix}")
    for key in "mesh", "unsharded_ops", "limit_bytes":
        assert report[key] == REPORT[key]
    assert report == report_of(STORED / f"after-tag.{SUFFIXES[0]}")
    assert report["placements"].keys() == REPORT["placements"].keys()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", PASSES[1:])
def test_ir_keeps_its_plan(name, suffix):
    assert_same_plan(report_of(STORED / f"after-{name}.{suffix}"))


def test_a_plan_file_keeps_its_plan():
    assert_same_plan(report_of(ARCHIVE, "--plan", STORED / "plan.xml"))


def test_ir_plans_and_programs_give_the_numbers_of_one_device():
    sources = [(STORED / f"after-{name}.{suffix}", []) for name in PASSES for suffix in SUFFIXES]
    sources.append((ARCHIVE, ["--plan", str(STORED / "plan.xml")]))
    texts = [run_compiler(path, [*options, "--emit=python"])[0] for path, options in sources]
    texts.append((STORED / "program.txt").read_text())
    assert list(verify_programs((ARCHIVE, text) for text in texts)) == [[]] * len(texts)


def test_a_report_keeps_its_keys_and_their_types():
    def assert_covers(new, old):
        assert type(new) is type(old)
        if isinstance(old, dict):
            for key in old:
                assert_covers(new[key], old[key])
        elif isinstance(old, list):
            assert_covers(new[0], old[0])

    report = report_of(STORED / "after-schedule.mlir")
    assert report["version"] == REPORT["version"]
    assert_covers(report, REPORT)


def test_a_cluster_file_keeps_its_figures():
    options = ["--mesh", "x=2", "--cluster", str(STORED / "cluster.xml"), "--emit=plan"]
    saved = run_compiler(ARCHIVE, options)[0]
    for element in (STORED / "cluster.xml").read_text().splitlines()[1:]:
        name, *attributes = element.strip(" </>").split()
        assert any(name in line and all(a in line for a in attributes) for line in saved.split("<"))


def test_a_rule_file_still_rules():
    options = ["--mesh", "x=2", "--autoshard-propagate", "--rules", str(STORED / "tanh.rules")]

    def tanh_placements(options):
        texts = (run_compiler(ARCHIVE, [*options, "--random-plan", str(n)])[0] for n in range(8))
        return "".join(line for text in texts for line in text.splitlines() if '.tanh"' in line)

    assert "S(1)" in tanh_placements(options[:3])
    assert "S(0)" in (ruled := tanh_placements(options)) and "S(1)" not in ruled


def test_the_tracers_notes_keep_ties_and_tangents():
    text = run_compiler(STORED / "tangents.pt2", ["--mesh", "x=2", "--autoshard-tag"])[0]
    assert 'autoshard.tied = ["head.weight"]' in text
    assert 'autoshard.name = "tangent0", autoshard.role = "tangent"' in text


def resume(mesh, load, **options):
    model = autoshard.parallelize(released.Tied(), released.batch(), mesh, **options)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    load(model, optimizer)
    for expected in TRAINING["losses"]:
        optimizer.zero_grad()
        loss = model(*released.batch())
        loss.backward()
        optimizer.step()
        assert loss.item() == pytest.approx(expected, rel=1e-4)
    return model


def load_checkpoint(model, optimizer):
    # PyTorch pickled a path under Python 3.13, whose module for paths the others do not have.
    sys.modules.setdefault("pathlib._local", sys.modules["pathlib"])
    state = dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))
    dcp.load(state, checkpoint_id=STORED / "checkpoint")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )


@on_mesh(dp=2)
def test_training_resumes_from_a_checkpoint_and_a_saved_plan(mesh):
    model = resume(mesh, load_checkpoint, plan=STORED / "saved-plan.xml")
    assert model.plan["placements"] == TRAINING["placements"]


@on_mesh(x=3)
def test_training_resumes_from_a_full_state_dict_on_another_mesh(mesh):
    def load(model, optimizer):
        weights, state = torch.load(STORED / "full-state.pt")
        autoshard.load_full_state_dict(model, weights, optimizer, state)

    resume(mesh, load, place={"*.weight": "S(0)"})


def test_a_plan_that_fitted_without_temporaries_still_runs(tmp_path):
    """One large weight: Adam's step, which the release left out, is now the peak."""
    model = tmp_path / "model.mlir"
    model.write_text(
        """func.func @main(%w: tensor<512x512xf32> {autoshard.role = "parameter"})
            -> (tensor<512x512xf32> {autoshard.role = "gradient", autoshard.of = 0}) {
          %g = "aten.neg"(%w) {autoshard.backward} : (tensor<512x512xf32>) -> tensor<512x512xf32>
          return %g : tensor<512x512xf32>
        }"""
    )
    plan, limit = tmp_path / "plan.xml", "--memory-limit=4.1MiB"
    plan.write_text(run_compiler(model, ["--mesh=x=1", "--emit=plan"])[0])
    with pytest.raises(CompilerError, match="no plan fits"):
        run_compiler(model, ["--plan", str(plan), limit])
    plan.write_text(plan.read_text().replace('<plan version="2"', '<plan version="1"'))
    assert (
        "an earlier release did not count" in run_compiler(model, ["--plan", str(plan), limit])[1]
    )
    with pytest.raises(CompilerError, match="no plan fits"):
        run_compiler(model, ["--plan", str(plan), "--memory-limit=3.9MiB"])


def test_a_plan_from_before_loops_were_planned_keeps_its_ends():
    plan = STORED / "loop-plan.xml"
    report = report_of(STORED / "loop.mlir", "--plan", plan)
    stated = re.findall(r'<(?:input|output) name="(\w+)" placement="(.*?)"', plan.read_text())
    assert {**report["placements"], **report["outputs"]} == dict(stated)

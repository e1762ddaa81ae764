"""autoshard-opt's options as people type them: nothing is lost, and nothing silently misread."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from autoshard._compile.compiler import find_compiler

ROOT = Path(__file__).parents[2]
MLP = ROOT / "examples" / "c-api" / "mlp.mlir"
ARCHIVE = ROOT / "test" / "released" / "version1" / "model.pt2"


def run(*arguments, **keywords):
    command = [find_compiler(), "--quiet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **keywords)


def output(*arguments):
    result = run(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def placements(*options):
    return json.loads(output(ARCHIVE, *options, "--emit=json"))["placements"]


@pytest.mark.parametrize(
    "words",
    [
        "model.pt2 -o model.pt2",
        "model.pt2 --emit=python --output=./model.pt2",
        "model.pt2 -o symbolic.mlir",
        "model.pt2 -o hard.mlir",
        "in.mlir -o in.mlir",
        "- -o in.mlir",
        "in.mlir --rules my.rules -o my.rules",
        "in.mlir --plan plan.xml -o plan.xml",
        "in.mlir --cluster cluster.xml -o cluster.xml",
        "in.mlir --cluster a100:cluster.xml -o cluster.xml",
        "in.mlir --pass-pipeline=autoshard-pipeline{plan=plan.xml} -o plan.xml",
        "in.mlir --split-input-file --autoshard-pipeline=rules=my.rules -o my.rules",
    ],
)
def test_no_input_is_overwritten(tmp_path, words):
    shutil.copy(ARCHIVE, tmp_path)
    shutil.copy(ARCHIVE.with_name("cluster.xml"), tmp_path)
    shutil.copy(MLP, tmp_path / "in.mlir")
    (tmp_path / "symbolic.mlir").symlink_to("model.pt2")
    (tmp_path / "hard.mlir").hardlink_to(tmp_path / "model.pt2")
    (tmp_path / "my.rules").write_text("version 1\nmy.op = m -> m\n")
    output(MLP, "--mesh=x=2", "-o", tmp_path / "plan.xml")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with (tmp_path / "in.mlir").open() as stdin:
        result = run("--mesh=x=2", *words.split(), cwd=tmp_path, stdin=stdin)
    assert result.returncode == 2
    assert "error: the output would overwrite the input" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("ranks.py", "python"),
        ("report.html", "html"),
        ("REPORT.HTM", "html"),
        ("figures.json", "json"),
        ("saved.xml", "plan"),
        ("saved.plan", "plan"),
        ("ranks.mlirbc", "bytecode"),
        ("ranks.mlir", "mlir"),
        ("ranks.py.old", "mlir"),
    ],
)
def test_the_extension_chooses_the_form(tmp_path, name, form):
    output(ARCHIVE, "--mesh=x=2", "--output", tmp_path / name)
    output(ARCHIVE, "--mesh=x=2", f"--emit={form}", "-o", tmp_path / "explicit.json")
    assert (tmp_path / name).read_bytes() == (tmp_path / "explicit.json").read_bytes()


def test_another_model_is_not_taken_for_an_output(tmp_path):
    (tmp_path / "other.pt2").write_text("precious")
    result = run(MLP, "--mesh=x=2", "-o", tmp_path / "other.pt2")
    assert result.returncode == 2 and "no form of output has this extension" in result.stderr
    assert (tmp_path / "other.pt2").read_text() == "precious"


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("--mesh x=4", "--mesh: warning: it is given again, so 'x=4' replaces 'x=2'"),
        ("--cluster a100 --cluster h100", "'h100' replaces 'a100'"),
        ("--emit=json --emit=mlir", "--emit: warning: it is given again"),
        ("--emit=json --emit-bytecode", "'bytecode' replaces 'json'"),
        ("-o /dev/null --output -", "'-' replaces '/dev/null'"),
        ("--bucket-size 25", "--bucket-size: warning: 25 has no unit"),
        ("--memory-limit 800GB", "745.1 GiB is more than the 74.5 GiB that one h100 has"),
    ],
)
def test_a_likely_slip_draws_one_warning(words, warning):
    result = run(MLP, "--mesh=x=2", *words.split())
    assert (result.returncode, result.stderr.count("warning:")) == (0, 1)
    assert warning in result.stderr


def test_slips_elsewhere_draw_the_same_warnings():
    assert "'x=4' replaces 'x=2'" in run(MLP, "--autoshard-pipeline=mesh=x=2 mesh=x=4").stderr
    assert "80 has no unit" in run(MLP, "--mesh=x=2", "--memory-limit=80").stderr
    result = run(MLP, "--devices=4", "--memory-limit=1TB")
    assert result.stderr.count("is more than the") == 1


def test_what_is_meant_draws_no_warning():
    options = ["--mesh=x=2", "--mesh=x=2", "--bucket-size=25B", "--memory-limit=80GiB"]
    assert "autoshard.bucket_bytes = 25 " in output(MLP, *options, "--place=*=R", "--place=up=S(0)")


@pytest.mark.parametrize(
    "pin",
    [
        "layers.*.weight=Shard(dim=1),Replicate()",
        "layers.*.weight=[Shard(1), Replicate()]",
        "layers.*.weight = (Shard(dim=-1), Replicate())",
        "layers.{0..2}.weight=S(-1),R",
    ],
)
def test_a_pin_takes_pytorchs_spellings(pin):
    mesh = "--mesh=a=2,b=2"
    assert placements(mesh, "--place", pin) == placements(mesh, "--place=layers.*.weight=S(1),R")


def test_the_summarys_rows_are_pins():
    options = ["--mesh=a=2,b=2", "--place=layers.*.bias=R,S(0)"]
    summary = output(ARCHIVE, *options, "--random-plan=5", "--emit=summary")
    rows = [line.split()[-2:] for line in summary[summary.index("Inputs") :].splitlines()]
    assert ["R,S(0)", "layers.{0..2}.bias"] in rows
    pins = [f"--place={name}={placement}" for placement, name in rows]
    assert placements("--mesh=a=2,b=2", *pins) == placements(*options, "--random-plan=5")


def test_a_set_names_only_its_members_in_any_option():
    def tagged(*options):
        return output(ARCHIVE, "--mesh=x=2", "--autoshard-tag", *options)

    both = tagged("--tag=fully_shard=path:layers.0", "--tag=fully_shard=path:layers.2")
    assert tagged("--tag=fully_shard=path:layers.{0,2}") == both
    explained = run(ARCHIVE, "--mesh=x=2", "--explain=layers.{1..2}.{weight,bias}").stderr
    assert "layers.1" in explained and "layers.0.weight" not in explained


def test_a_class_goes_by_the_name_that_people_import():
    def tagged(name):
        return run(ARCHIVE, "--mesh=x=2", "--autoshard-tag", f"--tag=fully_shard=class:{name}")

    want = tagged("torch.nn.modules.linear.Linear").stdout
    assert "fully_shard" in want
    assert [tagged(name).stdout for name in ("torch.nn.Linear", "nn.Linear")] == [want, want]
    for name in ("mine.Linear", "orch.nn.Linear", "torch.nn.Liner"):
        assert re.search("matches no module\n.*the nearest are Linear", tagged(name).stderr)


def test_a_class_with_the_very_name_is_the_only_one(tmp_path):
    ops = "".join(
        f'%x{i + 1} = "aten.relu"(%x{i}) {{autoshard.module = "m{i}", autoshard.class = "{name}"}}'
        " : (tensor<4xf32>) -> tensor<4xf32>\n"
        for i, name in enumerate(["net.Block", "net.vision.Block"])
    )
    model = tmp_path / "model.mlir"
    model.write_text(f"func.func @main(%x0: tensor<4xf32>) {{ {ops} return }}")
    text = output(model, "--mesh=x=2", "--autoshard-tag", "--tag=replicate=class:net.Block")
    assert re.findall(r'autoshard.scope = "(\w+)"', text) == ["m0"]


@pytest.mark.parametrize("time", ["120s", "2 min", "120000ms"])
def test_a_time_takes_a_unit(time):
    options = [MLP, "--mesh=x=2", "--autoshard-tag", "--time-limit"]
    assert output(*options, time) == output(*options, "120")


def test_the_help_lists_every_preset():
    hint = run(MLP, "--mesh=x=2", "--cluster=none").stderr.partition("the presets are ")[2]
    presets, text = re.findall(r"[\w-]+", hint.replace(" and ", " ")), output("--help")
    listed = text.partition("the first is the default:")[2].partition("--memory-limit")[0]
    assert listed.split() == presets and len(presets) >= 8
    assert max(map(len, text.splitlines())) <= 100


def test_a_place_names_each_thing_once():
    source = """func.func @main(%x: tensor<4xf32>) {
      %y = "my.op"(%x) : (tensor<4xf32>) -> tensor<4xf32> loc("double"("model.pt2"("net.py":7:0)))
      return
    }"""
    message = run("-", "--mesh=x=2", input=source).stderr
    assert message.startswith("net.py:7: node 'double' of model.pt2: error:")

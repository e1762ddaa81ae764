"""autoshard-opt as a command: stages, exit statuses and output files."""

import json
import subprocess
from pathlib import Path

import pytest

from autoshard.compiler import find_compiler

PASSES = [f"--autoshard-{name}" for name in ("tag", "propagate", "partition", "schedule")]


def run(*arguments, text=None):
    command = [find_compiler(), *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def output(*arguments, text=None):
    result = run(*arguments, text=text)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["mlp.train", "gpt2", "llama.train"])
@pytest.mark.parametrize("choice", ["--memory-limit=1GiB", "--random-plan=3"])
def test_ir_after_any_pass_parses_and_gives_the_same_result(archive, name, choice):
    options = ["--mesh", "dp=2,tp=3", "--tag", "recompute=path:*.0", "--optimizer", "sgd", choice]
    forms = [f"--emit={form}" for form in ("mlir", "python", "json")]
    direct = [output(archive(name), *options, form) for form in forms]
    text = output(archive(name), *options, "--pass-pipeline=builtin.module()")
    for done, flag in enumerate(PASSES):
        assert [output("-", *PASSES[done:], form, text=text) for form in forms] == direct
        text = output("-", flag, text=text)
    assert [output("-", form, text=text) for form in forms] == direct


def test_upstream_passes_mix_with_ours(archive):
    names = ",".join(flag[2:] for flag in PASSES)
    pipeline = f"--pass-pipeline=builtin.module(func.func(canonicalize),{names},symbol-dce)"
    options = [archive("mlp"), "--mesh", "x=2", "--emit=json"]
    assert output(*options, pipeline) == output(*options)


@pytest.mark.parametrize(
    ("source", "options", "status", "message"),
    [
        ("missing", [], 1, "missing.pt2: error: cannot read it: No such file"),
        ("truncated", [], 1, "truncated.pt2: error:"),
        ("whole", ["--mesh", "dp=0"], 2, "bad mesh 'dp=0'"),
        ("whole", ["--place", "nothing=R"], 1, "'nothing=R' matches no parameter"),
        ("whole", ["--place", "*.bias=S(1)"], 1, "bias' as S(1): it is a 1-D tensor"),
        ("whole", ["--cluster", "h1000"], 1, "h1000"),
        ("whole", ["--memory-limit", "lots"], 2, "expected a size"),
        ("whole", ["--memory-limit", "1KiB"], 3, "no plan fits in 1.0 KiB"),
        ("whole", ["--frobnicate"], 2, "unknown option"),
    ],
)
def test_an_error_is_one_message_and_leaves_the_output(
    archive, tmp_path, source, options, status, message
):
    whole = archive("mlp.train").read_bytes()
    (tmp_path / "whole.pt2").write_bytes(whole)
    (tmp_path / "truncated.pt2").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "out.py").write_text("precious")
    result = run(tmp_path / f"{source}.pt2", "--mesh=x=2", *options, "-o", tmp_path / "out.py")
    assert (result.returncode, result.stdout) == (status, "")
    assert result.stderr.count("error:") == 1
    assert message in result.stderr
    assert (tmp_path / "out.py").read_text() == "precious"
    assert len(list(tmp_path.iterdir())) == 3


def test_the_cluster_changes_the_prices(archive):
    options = [archive("mlp.train"), "--mesh=x=4", "--random-plan=1", "--emit=json", "--cluster"]
    h100, cpu = (json.loads(output(*options, name)) for name in ("h100", "cpu"))
    assert h100["step_seconds"] < cpu["step_seconds"]
    assert h100["limit_bytes"] == 80e9


def test_the_exported_problem_has_the_plans_cost(archive, tmp_path):
    options = [archive("mlp.train"), "--mesh=x=3", "--place=*.weight=S(1)"]
    cost_seconds = json.loads(output(*options, "--emit=json"))["cost_seconds"]
    output(*options, "--emit=problem", "-o", tmp_path / "problem.json")
    solver = Path(find_compiler()).with_name("autoshard-solve")
    answer = subprocess.check_output([solver, tmp_path / "problem.json", "2"], text=True)
    choice = json.loads(answer.splitlines()[-1])
    problem = json.loads((tmp_path / "problem.json").read_text())["problem"]
    nodes, edges = problem["nodes"]["costs"], problem["edges"]
    picoseconds = sum(costs[c] for costs, c in zip(nodes, choice, strict=True))
    for (a, b), costs in zip(edges["nodes"], edges["costs"], strict=True):
        picoseconds += costs[choice[a] * len(nodes[b]) + choice[b]]
    assert picoseconds * 1e-12 == pytest.approx(cost_seconds, rel=0.006)


def test_names_stay_text():
    name = '"""\nimport os # \\ </script>\u00e9\U0001f600'
    escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
    text = f"""func.func @main(%x: tensor<4xf32> {{autoshard.name = "{escaped}"}}) -> tensor<4xf32> {{
      %y = "aten.relu"(%x) {{autoshard.module = "{escaped}"}} : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }}"""
    assert list(json.loads(output("-", "--mesh=x=2", "--emit=json", text=text))["placements"]) == [
        name
    ]
    source, names = output("-", "--mesh=x=2", "--emit=python", text=text), {"__name__": "ranks"}
    exec(source, names)
    assert names["ARGUMENTS"][0][0] == name
    assert "\nimport os #" not in source

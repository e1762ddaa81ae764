"""autoshard-opt as a command: stages, exit statuses and output files."""

import json
import os
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from autoshard._compile.compiler import find_compiler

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


def test_the_exported_problem_estimates_the_step(archive, tmp_path):
    options = [archive("mlp.train"), "--mesh=x=3", "--place=*.weight=S(1)"]
    report = json.loads(output(*options, "--emit=json"))
    output(*options, "--emit=problem", "-o", tmp_path / "problem.json")
    solver = Path(find_compiler()).with_name("autoshard-solve")
    answer = subprocess.check_output([solver, tmp_path / "problem.json", "2"], text=True)
    choice = json.loads(answer.splitlines()[-1])
    problem = json.loads((tmp_path / "problem.json").read_text())["problem"]
    nodes, edges = problem["nodes"]["costs"], problem["edges"]
    picoseconds = sum(costs[c] for costs, c in zip(nodes, choice, strict=True))
    for (a, b), costs in zip(edges["nodes"], edges["costs"], strict=True):
        picoseconds += costs[choice[a] * len(nodes[b]) + choice[b]]
    assert picoseconds == int(re.search(r"# cost (\d+)", answer)[1])
    # The sum only estimates what a schedule hides, and is never under the bound.
    assert report["step_bound_seconds"] <= picoseconds * 1e-12 < 1.5 * report["step_seconds"]


def test_names_stay_text():
    name = '"""\nimport os # \\ </script>\u00e9\U0001f600'
    escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
    text = f"""func.func @main(%x: tensor<4xf32> {{autoshard.name = "{escaped}"}})
        -> tensor<4xf32> {{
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


MLP = Path(__file__).parents[2] / "examples" / "c-api" / "mlp.mlir"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_is_read_as_editors_save_it(tmp_path, encoding, newline):
    def save(name, text):
        (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
        return tmp_path / name

    text = MLP.read_text().replace('"up"', '"\u00e9\U0001f600"')
    rules = save("my.rules", "version 1\nmy.op = m -> m\n")
    options = ["--mesh=x=2", "--emit=json"]
    want = output("-", *options, text=text)
    assert output(save("good.mlir", text), *options, "--rules", rules) == want
    result = run(save("bad.mlir", text.replace("return %y", "return %z")), *options)
    assert f"bad.mlir:{text.count(chr(10)) - 1}:10: error: use of undeclared" in result.stderr


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        ("// \ud800x".encode("utf-16", "surrogatepass"), "begins as UTF-16LE text, but is not"),
        (b"module attributes {a = " + b"[" * 100_000, "nested more than 1000 deep"),
        (b"ML\xefR\x0d", "error:"),
    ],
    ids=["empty", "utf-16", "deep", "bytecode"],
)
def test_broken_text_is_refused(tmp_path, data, message):
    (tmp_path / "bad.mlir").write_bytes(data)
    result = run(tmp_path / "bad.mlir", "--mesh=x=2")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "bad.mlir" in result.stderr


def test_options_take_the_usual_spellings(archive):
    plain = ["--mesh=dp=2,tp=2", "--memory-limit=85899345920", "--optimizer=adamw"]
    usual = ["--mesh", "dp=2, tp=2", "--memory-limit", "80 GiB", "--optimizer", "AdamW"]
    assert output(
        archive("mlp.train"), *usual, "--place", "*.weight=Shard(0), Replicate()", "--emit", "JSON"
    ) == output(archive("mlp.train"), *plain, "--place=*.weight=S(0),R", "--emit=json")


@pytest.mark.parametrize(
    "options", [[], ["--mesh"], ["--plan="], ["--emit=yaml"], ["--mesh=x=2", "--devices=2"], [MLP]]
)
def test_bad_usage_has_its_own_status(options):
    result = run(MLP, *options)
    assert (result.returncode, result.stdout, result.stderr.count("error:")) == (2, "", 1)


def test_the_summary_follows_the_whole_pipeline_unless_quiet():
    assert run(MLP, "--mesh=x=2").stderr == output(MLP, "--mesh=x=2", "--emit=summary") != ""
    assert run(MLP, "--mesh=x=2", "--quiet").stderr == ""
    assert run(MLP, "--mesh=x=2", *PASSES).stderr == ""


def test_the_manual_has_every_option_of_the_help():
    manual = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
    options = set(re.findall(r"--[a-z][a-z-]+", output("--help")))
    assert "--mesh" in options
    assert {option for option in options if option not in manual} == set()
    assert re.fullmatch(r"autoshard-opt \d+\.\d+\.\d+\n", output("--version"))


@pytest.mark.parametrize("redirected", [False, True])
def test_a_full_disk_leaves_no_partial_output(tmp_path, redirected):
    def fill_at_1000_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (tmp_path / "old").write_text("precious")
    command = [find_compiler(), MLP, "--mesh=x=2", "-o", "-" if redirected else tmp_path / "old"]
    with (tmp_path / "stdout").open("w") as stdout:
        result = subprocess.run(
            command, stdout=stdout, stderr=subprocess.PIPE, text=True, preexec_fn=fill_at_1000_bytes
        )
    assert result.returncode == 1
    assert result.stderr.endswith("error: cannot write it: File too large\n")
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {"old": "precious", "stdout": ""}


def test_a_closed_pipe_ends_it_without_a_word():
    reader, writer = os.pipe()
    os.close(reader)
    command = [find_compiler(), MLP, "--mesh=x=2"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, number):
    # The printer spells this constant out each time, so the write takes seconds.
    items = ", ".join(["#long"] * 3000)
    source = f'#long = "{"x" * 100_000}"\nmodule attributes {{my.items = [{items}]}} {{}}'
    (tmp_path / "in.mlir").write_text(source)
    (tmp_path / "out").write_text("precious")
    command = [find_compiler(), "in.mlir", "--cse", "-o", "out"]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and len(os.listdir(tmp_path)) == 2:
            time.sleep(0.002)
        process.send_signal(number)
    assert process.returncode == -number
    assert sorted(os.listdir(tmp_path)) == ["in.mlir", "out"]
    assert (tmp_path / "out").read_text() == "precious"

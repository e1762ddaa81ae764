"""`python -m autoshard verify`, and the emitted program's own command line."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn

from autoshard.__main__ import main
from autoshard._compile.compiler import run_compiler
from autoshard._verify.verify import load_program

VERIFY = [sys.executable, "-m", "autoshard", "verify"]

OPS = """
import os
import time
from pathlib import Path

import torch

library = torch.library.Library("mylib", "DEF")
library.define("double(Tensor x) -> Tensor")
library.impl("double", torch.empty_like, "Meta")


def double(x):
    if "HANG" in os.environ and torch.distributed.is_initialized():
        Path(f"{os.getpid()}.rank").touch()
        time.sleep(600)
    return 2 * x


library.impl("double", double, "CPU")

if __name__ == "__main__":
    forward = lambda _, x: torch.ops.mylib.double(x)
    model = type("Model", (torch.nn.Module,), {"forward": forward})()
    torch.export.save(torch.export.export(model, (torch.randn(4, 6),)), "own.pt2")
"""


@pytest.fixture(scope="module")
def own_op(tmp_path_factory):
    """A folder with my_ops.py, and own.pt2, which calls its op."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "my_ops.py").write_text(OPS)
    subprocess.run([sys.executable, "my_ops.py"], cwd=folder, check=True)
    return folder


@pytest.fixture
def linear(tmp_path):
    program = torch.export.export(nn.Linear(6, 10), (torch.randn(4, 6),))
    torch.export.save(program, tmp_path / "linear.pt2")
    return str(tmp_path / "linear.pt2")


def test_a_saved_plan_needs_no_mesh(linear, tmp_path, capsys):
    plan = str(tmp_path / "plan.xml")
    run_compiler(linear, ["--mesh=x=3", "--place=weight=S(1)", "-o", plan])
    assert main(["verify", linear, "--plan", plan, "--plans=1", "--timeout=2min"]) == 0
    assert capsys.readouterr().out == "saved plan: ok on 3 ranks\nrandom plan 1: ok on 3 ranks\n"
    assert main(["verify", linear]) == 2
    assert "no mesh is given" in capsys.readouterr().err


def test_a_view_that_only_the_trace_could_take(tmp_path, capsys):
    with torch.library._scoped_library("layouts", "DEF") as library:
        library.define("columns(Tensor x) -> Tensor")
        library.impl("columns", torch.empty_like, "Meta")
        library.impl("columns", lambda x: x.t().contiguous().t(), "CPU")
        methods = {"forward": lambda _, x: torch.ops.layouts.columns(x).view(-1).sin()}
        model, x = type("Model", (nn.Module,), methods)(), torch.randn(4, 6)
        torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
        with pytest.raises(RuntimeError, match="view size is not compatible"):
            model(x)
        assert main(["verify", str(tmp_path / "model.pt2"), "--mesh=x=2"]) == 0
    assert capsys.readouterr().out == "searched plan: ok on 2 ranks\n"


def test_an_unknown_op_asks_for_its_code(own_op, capsys):
    command = ["verify", str(own_op / "own.pt2"), "--mesh=x=2"]
    assert main(command) == 1
    assert "mylib::double: name the code that defines that with --import" in capsys.readouterr().err
    assert main([*command, "--import=no_such_ops"]) == 1
    assert "cannot import no_such_ops: ModuleNotFoundError" in capsys.readouterr().err


def test_a_users_op_verifies(own_op):
    result = subprocess.run(
        [*VERIFY, "own.pt2", "--mesh=x=2", "--import", "my_ops"],
        cwd=own_op,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "searched plan: ok on 2 ranks\n")


def test_an_emitted_program_imports_a_users_op(own_op, tmp_path):
    run_compiler(own_op / "own.pt2", ["--mesh=x=1", "-o", str(tmp_path / "ranks.py")])
    command = [sys.executable, "ranks.py", own_op / "own.pt2", "--import", own_op / "my_ops.py"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, "--save=out.pt"], cwd=tmp_path, env=environment, check=True)
    assert torch.load(tmp_path / "out.pt")[0].shape == (4, 6)


def test_an_emitted_program_does_not_overwrite_its_archive(linear, monkeypatch, capsys):
    names = load_program(run_compiler(linear, ["--mesh=x=1", "--emit=python"])[0])
    monkeypatch.setattr(sys, "argv", ["ranks.py", linear, "--save", linear])
    with pytest.raises(SystemExit, match="2"):
        names["main"](*(names[key] for key in ("MESH", "ARGUMENTS", "RESULTS", "program")))
    assert "would overwrite the archive" in capsys.readouterr().err


def test_sigterm_leaves_no_folder_and_no_rank(own_op, tmp_path):
    command = [*VERIFY, own_op / "own.pt2", "--mesh=x=2", "--import", own_op / "my_ops.py"]
    environment = {**os.environ, "HANG": "1", "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as process:
        while process.poll() is None and len(list(tmp_path.glob("*.rank"))) < 2:
            time.sleep(0.05)
        assert not list(tmp_path.glob("autoshard*"))
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not any(Path("/proc", rank.stem).exists() for rank in tmp_path.glob("*.rank"))
    assert not list(tmp_path.glob("autoshard*"))

"""canonicalize and cse around each of our passes leave a native program's results alone."""

import subprocess
from pathlib import Path

import pytest

from autoshard._compile.compiler import find_compiler

ROOT = Path(__file__).parents[2]
MODELS = [ROOT / "examples/linalg/attention.mlir", ROOT / "test/e2e/linalg/shapes.mlir"]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.stem)
def test_results_agree_with_the_unsharded_function(model):
    passes = ["--canonicalize", "--cse"]
    for name in ("tag", "propagate", "partition", "schedule"):
        passes += [f"--autoshard-{name}", "--canonicalize", "--cse"]
    runner = Path(find_compiler()).with_name("autoshard-run")
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3", runner, model]
    options = ["--mesh=x=3", "--verify", "--plans=2", "--opt-level=0", *passes]
    result = subprocess.run([*command, *options], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert (result.stdout + result.stderr).count("agrees") == 3

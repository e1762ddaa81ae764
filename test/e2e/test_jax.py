"""Runs the tests of test/jax. Ranks are forked from this process, so JAX must not start in it."""

import subprocess
import sys
from pathlib import Path

import pytest

FILES = sorted((Path(__file__).resolve().parents[1] / "jax").glob("test_*.py"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_in_a_process_of_its_own(path):
    subprocess.run([sys.executable, "-m", "pytest", "-q", path], check=True, timeout=3000)


def test_the_package_needs_no_jax():
    script = "import sys, autoshard; autoshard.parallelize; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)

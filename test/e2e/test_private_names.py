"""PyTorch's private names stay in one module, which explains a lack."""

import re
import runpy
from pathlib import Path

import pytest
import torch

from autoshard import _torch


def test_a_missing_name_is_named(monkeypatch):
    monkeypatch.delattr(torch._C, "_swap_tensor_impl")
    with pytest.raises(ImportError, match=r"needs torch._C._swap_tensor_impl, which PyTorch 2\."):
        runpy.run_path(_torch.__file__)


def test_no_other_module_of_the_front_end_names_one():
    package = Path(_torch.__file__).parent
    folders = "_record", "_run", "_state", "_compile", "."
    private = re.compile(r"\btorch(\.[a-z]+)*\._[a-zA-Z]|from torch\S* import .*\b_[a-z]")
    lines = [
        f"{path.name}: {line}"
        for folder in folders
        for path in (package / folder).glob("*.py")
        for line in path.read_text().splitlines()
        if path.name != "_torch.py" and private.search(line) and "torch.ops.aten" not in line
    ]
    assert not lines

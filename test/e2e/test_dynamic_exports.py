"""An export with `dynamic_shapes` gives one program, which is right at each size that it allows."""

import json

import pytest
import torch
from torch import nn
from torch.export import Dim

from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._runtime.launch import LaunchError
from autoshard._verify.verify import verify_programs


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.pool = nn.Linear(6, 10), nn.Conv1d(10, 4, 3, stride=2)

    def forward(self, x):
        rows, length, _ = x.shape
        h = self.up(x).tanh()
        pooled = self.pool(h.transpose(1, 2))
        return h[:, 1:].reshape(rows * (length - 1), 10) / length, pooled.softmax(2).mean(0)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    """Saves one export with inputs of the given sizes."""
    folder, dims = tmp_path_factory.mktemp("exports"), {0: Dim.AUTO, 1: Dim.DYNAMIC(min=5, max=900)}
    exported = torch.export.export(Model(), (torch.randn(4, 16, 6),), dynamic_shapes=(dims,))

    def save(rows, length):
        exported.example_inputs = (torch.randn(rows, length, 6),), {}
        torch.export.save(exported, path := folder / f"{rows}x{length}.pt2")
        return path

    return save


def report(path, *options):
    return json.loads(run_compiler(path, ["--mesh=x=2", "--emit=json", *options])[0])


def test_random_plans_are_right_at_other_sizes(save):
    paths = [save(*sizes) for sizes in ((4, 16), (2, 5), (7, 13), (3, 40))]
    texts = [
        run_compiler(paths[0], [f"--mesh={mesh}", f"--random-plan={seed}", "--emit=python"])[0]
        for mesh in ("x=3", "x=2,y=2")
        for seed in range(3)
    ]
    assert not any(verify_programs([(path, text) for text in texts for path in paths]))


def test_the_plan_fits_at_its_largest_sizes_and_refuses_larger(save):
    path, options = save(4, 16), ["--memory-limit=200KB", "--place=x=S(0)"]
    sizes = {size["of"]: size for size in report(path, *options)["sizes"].values()}
    assert [sizes[name]["planned"] for name in ("x[0]", "x[1]")] == [4, 16]
    rows, length = (sizes[name]["largest"] for name in ("x[0]", "x[1]"))
    text, _ = run_compiler(path, ["--mesh=x=2", *options, "--emit=python"])
    assert list(verify_programs([(save(rows, length), text)])) == [[]]
    assert 150e3 < report(path, *options, f"--sizes=x={rows}x{length}x6")["peak_bytes"] <= 200e3
    with pytest.raises(LaunchError, match=f"fits in memory up to .* = {length}, but"):
        list(verify_programs([(save(rows, length + 1), text)]))


def test_the_guards_of_the_export_hold(save):
    text, _ = run_compiler(save(4, 16), ["--mesh=x=2", "--emit=python"])
    with pytest.raises(LaunchError, match=r"the program needs s\d+ <= 900"):
        list(verify_programs([(save(2, 901), text)]))
    with pytest.raises(CompilerError, match=r"takes only sizes with s\d+ >= 5"):
        report(save(4, 16), "--sizes=x=4x4x6")


def test_sizes_can_be_fixed(save):
    options = ["--mesh=x=2", "--sizes=x=3x9x6", "--sizes=fixed", "--emit=python"]
    text, _ = run_compiler(save(4, 16), options)
    assert list(verify_programs([(save(3, 9), text)])) == [[]]
    with pytest.raises(LaunchError, match=r"the program takes torch.float32 \[3, 9, 6\]"):
        list(verify_programs([(save(4, 16), text)]))


def test_a_saved_plan_still_varies(save, tmp_path):
    plan = tmp_path / "plan.xml"
    run_compiler(save(4, 16), ["--mesh=x=3", "--random-plan=5", "--emit=plan", "-o", str(plan)])
    text, _ = run_compiler(save(4, 16), ["--plan", str(plan), "--emit=python"])
    assert list(verify_programs([(save(5, 7), text)])) == [[]]

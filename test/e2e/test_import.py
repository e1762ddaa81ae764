"""Plain exports with writes, strided views and sizes that vary, run against PyTorch's own run."""

import pytest
import torch
from torch import nn

from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs


def write_through_views(x):
    y = x.sin()
    column = y[:, 2]
    y[1].neg_()
    y.t()[3:5].mul_(3)
    y.view(-1)[::5] += 1
    y.diagonal().zero_()
    y.chunk(2, 1)[1].copy_(x[:, :3])
    x[0].add_(column[1])
    return y, column


def strided(x):
    y = x.t().contiguous().t().cos()
    y[0] = 1
    return (
        y.as_strided((3, 4), (5, 2), 3),
        y.as_strided((2, 15), (1, 2)),
        x[1:].as_strided((4, 2), (0, 7), 8),
        x.as_strided((), (), 7),
        torch.as_strided_scatter(x, -x[:2, :3], (2, 3), (12, 2), 1),
    )


def sizes_from_data(x):
    rows = x[x[:, 0] > 0]
    rows.mul_(2)
    kept = x.masked_select(x > 0.5)
    counts = torch.unique((x * 2).long(), return_counts=True)[1]
    return rows.t().contiguous().view(-1), kept.sum() + x, x.nonzero(), counts.max()


def numbers_from_data(x):
    count = (x[0] > 0).sum().item()
    torch._check(count >= 0)
    torch._check(count <= 6)
    y = x.clone()
    y[:, :count] = x.max().item() / 2
    return y, torch.arange(count // 2 + 1).sum(), count


def both_branches(x):
    def either(condition):
        return torch.cond(
            condition, lambda a: (a.abs().log(), a.sum()), lambda a: (-a, a[0].sum()), (x,)
        )

    return either(x.sum() > 0), either(x.sum().view(1) <= 0), either(x.max().item() > 0)


def save(folder, function, **options):
    model = type("Model", (nn.Module,), {"forward": lambda _, x: function(x)})()
    x = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
    path = folder / f"{function.__name__}.pt2"
    torch.export.save(torch.export.export(model, (x,), **options), path)
    return path


def test_results_agree_with_pytorch(tmp_path):
    functions = write_through_views, strided, sizes_from_data, numbers_from_data, both_branches
    pairs = []
    for function in functions:
        path = save(tmp_path, function)
        for plan in "123":
            text, notes = run_compiler(path, ["--mesh=x=3", "--random-plan", plan, "--emit=python"])
            assert ("depend on data" in notes) == (function in functions[2:])
            pairs.append((path, text))
    faults = zip(pairs, verify_programs(pairs), strict=True)
    assert {path.stem: found for (path, _), found in faults if found} == {}


def test_a_view_outside_its_base_is_refused(tmp_path):
    path = save(tmp_path, lambda x: x[:2].as_strided((20,), (1,)))
    with pytest.raises(CompilerError, match="must stay within"):
        run_compiler(path, ["--mesh=x=2"])

"""Exports that use torch.vmap, run against PyTorch's own run."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, vmap

from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs


def dots(x, w):
    return vmap(torch.dot)(x, x)


def products(x, w):
    return (
        vmap(lambda row: w.mv(row).softmax(0))(x),
        vmap(lambda row: row @ w.t())(x),
        vmap(torch.matmul, (0, None))(x.view(5, 2, 3), w.view(2, 3, 4)),
        vmap(lambda row: F.layer_norm(F.linear(row, w, w[:, 0]), (4,)))(x),
        vmap(vmap(torch.dot, (None, 0)), (0, None))(x, w),
    )


def other_dimensions(x, w):
    def column(c):
        grid = c.view(5, 1) * w[0]
        return grid.transpose(0, 1)[1:4].softmax(0), grid.amax((0, -1)), c.mean(), (c > 0).sum()

    same = vmap(lambda row: row, 0, 1)(x)
    return (
        vmap(column, 1, (0, 0, -1, 0))(x),
        same,
        vmap(lambda r: r.max(0)[1] + r.chunk(2, -1)[1])(x),
    )


def attention_mask(x, w):
    """Is built as Transformers builds one, from a function of four indices."""
    padding = x > 0

    def allowed(batch, head, query, key):
        causal = query.new_ones((), dtype=torch.bool) & (key <= query) & (key > query - 2)
        return causal & torch.ops.aten.index(padding, [batch, key])

    for axis in reversed(range(4)):
        allowed = vmap(allowed, tuple(0 if i == axis else None for i in range(4)))
    return allowed(*map(torch.arange, (5, 1, 3, 6)))


def without_a_rule(x, w):
    def pair(a, b):
        return torch.cat([a.flip(0), b]).roll(1), torch.outer(a, b).max()

    return vmap(vmap(pair, (None, 0)), (0, None))(x, w)


def promoted(x, w):
    """A 0-D float64 yields to a float32 vector, which a batch of them would not."""
    return vmap(lambda row, scale: row * scale)(x, x[:, 0].double() / 3)


def written_afterwards(x, w):
    y = x.sin()
    z = vmap(torch.exp)(y)
    y.zero_()
    return z.add_(1), y


def save(folder, function, decompose=False):
    model = type("Model", (nn.Module,), {"forward": lambda _, x, w: function(x, w)})()
    torch.manual_seed(0)
    program = torch.export.export(model, (torch.randn(5, 6), torch.randn(4, 6)))
    path = folder / f"{function.__name__}.pt2"
    torch.export.save(program.run_decompositions({}) if decompose else program, path)
    return path


BATCHED = dots, products, other_dimensions, attention_mask, written_afterwards


def test_results_agree_with_pytorch(tmp_path):
    pairs = []
    for function in (*BATCHED, without_a_rule, promoted):
        path = save(tmp_path, function)
        text, _ = run_compiler(path, ["--mesh=x=3", "--autoshard-tag"])
        assert ("aten.stack" not in text) == (function in BATCHED), function
        for plan in "12":
            options = ["--mesh=x=3", "--random-plan", plan, "--emit=python"]
            pairs.append((path, run_compiler(path, options)[0]))
    faults = zip(pairs, verify_programs(pairs), strict=True)
    assert {path.stem: found for (path, _), found in faults if found} == {}


def written_inside(x, w):
    return vmap(lambda row: row.sin().add_(1))(x)


def too_many(x, w):
    return vmap(lambda row: row.flip(0))(x.repeat(300, 1))


@pytest.mark.parametrize(
    ("function", "message"),
    [(written_inside, "writes to a tensor under vmap"), (too_many, "can be for 1 to 1024")],
)
def test_a_refusal_has_a_way_out(tmp_path, function, message):
    with pytest.raises(CompilerError, match=re.compile(f"{message}.*run_decompositions", re.S)):
        run_compiler(save(tmp_path, function), ["--mesh=x=2"])
    path = save(tmp_path, function, decompose=True)
    text, _ = run_compiler(path, ["--mesh=x=2", "--emit=python"])
    assert list(verify_programs([(path, text)])) == [[]]


def test_a_view_through_vmap_is_not_read_stale(tmp_path):
    def stale(x, w):
        y = x.sin()
        view = vmap(lambda row: row[1:])(y)
        y.zero_()
        return view + 1

    with pytest.raises(CompilerError, match="after a write to memory that this may share"):
        run_compiler(save(tmp_path, stale), ["--mesh=x=2"])

"""Models whose sizes, numbers and branches depend on the values of tensors."""

import pytest
import torch
from sharding import assert_same_gradients, assert_same_step, count_compiles, on_mesh, shard, whole
from torch import nn
from torch.nn import functional
from torch.testing import assert_close


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 3)


class Selecting(Pair):
    def forward(self, x):
        chosen = self.second(self.first(x)[x[:, 0] > 0])
        count = (x > 0).sum().item()
        either = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.first(x),))
        return chosen.view(-1).square().sum() / (2 * count + 1) + either.mean(), chosen, count


@on_mesh(dp=2)
def test_sizes_and_numbers(mesh):
    model, x = Selecting(), torch.randn(7, 4)
    for plan in 1, 2:
        model.zero_grad()
        sharded = shard(model, (x,), mesh, place={"x": "S(0)"}, random_plan=plan)
        for batch in x, -x, -x.abs():
            actual, expected = sharded(batch), model(batch)
            assert_close(actual, expected)
            (actual[0] + expected[0]).backward()
            assert_same_gradients(sharded, model)


class Filtering(Pair):
    def forward(self, x):
        return self.first(x)[x[:, 0] > 0]


@on_mesh(dp=2)
def test_gradient_of_an_output_of_any_size(mesh):
    model, x = Filtering(), torch.randn(7, 4)
    sharded = shard(model, (x,), mesh, random_plan=1)
    for batch in x, -x:
        for m in sharded, model:
            m(batch).sin().sum().backward()
        assert_same_gradients(sharded, model)


class Branching(Pair):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        assert x.isfinite().all(), "the input is not finite"
        y = self.first(x)
        if x.sum() > 0:
            y = self.second(y)
        return y.square().mean() * (2 if (x > 0).sum().item() > 20 else 1)


@on_mesh(dp=2)
def test_each_path_compiles_once(mesh):
    model, x = Branching(), torch.rand(7, 4)
    compiles = count_compiles()
    sharded = shard(model, (x,), mesh, place={"x": "S(0)", "*.weight": "S(0)"})
    counts = []
    for _ in range(2):
        for batch in x, -x, x:
            sharded.zero_grad()
            model.zero_grad()
            assert_same_step(sharded, model, batch)
        counts.append(compiles())
    assert counts[0] == counts[1] <= 3
    assert sharded.calls == model.calls == 6
    with pytest.raises(AssertionError, match="not finite"):
        sharded(x / 0)


class Skipping(Pair):
    def forward(self, x):
        x = functional.dropout(x, 0.5)
        return x if torch.rand([]) < 0.5 else x + 10


@on_mesh(dp=2)
def test_a_random_branch_keeps_its_draw_when_it_runs_again(mesh):
    x = torch.ones(7, 4)
    sharded = shard(Skipping(), (x,), mesh, place={"x": "S(0)"})
    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append([bool(whole(sharded(x)).min() >= 10) for _ in range(20)])
    assert runs[0] == runs[1]
    assert 4 <= sum(runs[0]) <= 16

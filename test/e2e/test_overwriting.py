"""An elementwise op writes over an operand, but only one that nothing else needs."""

import re

import torch
from sharding import assert_same_gradients, on_mesh, shard
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import run_compiler
from autoshard._runtime.blocks import overwriting
from autoshard._verify.verify import verify_programs

aten = torch.ops.aten


class Tangle(nn.Module):
    """Its products are used again, seen through views, broadcast, promoted and returned."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(8, 256, 256) / 16)

    def forward(self, x):
        a, b, c, d, e, f, g, h = (x @ weight for weight in self.weights)
        terms = [
            functional.gelu(x - a / 3) * x,
            (b + b.t()).tanh(),
            (c - c[:1]) * c.flip(0),
            functional.silu(d.sum(0).expand(256, 256) / 16 - x),
            (e * x.double()).float(),
            x / (f * f + 1) + (-g).sigmoid().exp() * h.relu(),
        ]
        return sum(terms).square().mean()


def test_programs_that_overwrite_give_the_right_numbers(tmp_path):
    torch.manual_seed(0)
    path = tmp_path / "tangle.pt2"
    torch.export.save(autoshard.trace(Tangle(), (torch.randn(256, 256),)), path)
    plans = ["--mesh=x=1"], ["--mesh=x=3", "--random-plan=1"], ["--mesh=x=2", "--random-plan=2"]
    texts = [run_compiler(path, [*plan, "--emit=python"])[0] for plan in plans]
    found = set(re.findall(r"overwriting\((\d), aten\.(\w+)", texts[0]))
    assert {("0", "add"), ("1", "sub"), ("0", "sigmoid"), ("0", "gelu_backward")} <= found
    assert list(verify_programs([(path, text) for text in texts])) == [[]] * 3


@on_mesh(dp=2)
def test_what_the_forward_pass_saved_serves_a_second_backward_pass(mesh):
    model, x = Tangle(), torch.randn(256, 256)
    sharded = shard(model, (x,), mesh)
    for loss in sharded(x), model(x):
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same_gradients(sharded, model, rtol=1e-4, atol=1e-4)


def test_only_a_whole_tensor_that_autograd_does_not_watch_is_overwritten():
    for view, grad, overwrites in [
        (lambda x: x.view(3, 2), False, True),
        (lambda x: x.view(3, 2), True, False),
        (lambda x: x[:3], False, False),
        (lambda x: x[:3].expand(2, 3), False, False),
    ]:
        x = view(torch.arange(6.0))
        expected = 2 * x
        with torch.set_grad_enabled(grad):
            result = overwriting(0, aten.mul.Scalar, x, other=2)
        assert_close(result, expected)
        assert (result is x) == overwrites

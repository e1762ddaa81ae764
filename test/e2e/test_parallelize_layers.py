"""Layers and habits of real models that a tracer can get wrong."""

import torch
from sharding import assert_same_step, on_mesh, shard
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -2 * gradient


class Wrapped(nn.Module):
    def __init__(self, layer, call=lambda layer, x: layer(x)):
        super().__init__()
        self.layer, self.call = layer, call
        self.gain = nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        return (self.call(self.layer, x) * self.gain).float().sin().mean()


def in_bfloat16(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        return (x.round() @ torch.eye(6)) * layer.bias


def with_hook(layer, x):
    y = layer(x)
    y.register_hook(lambda gradient: gradient * 3)
    return y


def linear():
    return nn.Linear(6, 6)


CASES = {
    "lstm": lambda: Wrapped(nn.LSTM(6, 4), lambda rnn, x: rnn(x[:2])[0]),
    "encoder": lambda: Wrapped(nn.TransformerEncoderLayer(6, 3, 10, dropout=0)),
    "spectral norm": lambda: Wrapped(nn.utils.parametrizations.spectral_norm(linear())),
    "instance norm": lambda: Wrapped(nn.InstanceNorm1d(5, affine=True, track_running_stats=True)),
    "batch norm first": lambda: Wrapped(nn.BatchNorm1d(5)),
    "checkpoint": lambda: Wrapped(linear(), lambda f, x: checkpoint(f, f(x), use_reentrant=False)),
    "function": lambda: Wrapped(linear(), lambda f, x: Reversed.apply(f(x))),
    "autocast inside": lambda: Wrapped(linear(), in_bfloat16),
    "tensor hook": lambda: Wrapped(linear(), with_hook),
    "in place": lambda: Wrapped(linear(), lambda f, x: f(x).neg_().transpose(0, 1)[1:].mul_(2)),
}


@on_mesh(dp=2)
def test_layers(mesh):
    for name, build in CASES.items():
        print(name)
        model, x = build(), torch.randn(3, 5, 6)
        sharded = shard(model, (x,), mesh, random_plan=1)
        for _ in range(2):
            assert_same_step(sharded, model, x)
        assert_close(dict(sharded.named_buffers()), dict(model.named_buffers()))


class Checkpointed(nn.Linear):
    def forward(self, x):
        return checkpoint(lambda: nn.functional.dropout(x + self.bias), use_reentrant=False)


@on_mesh(dp=2)
def test_a_checkpoint_keeps_its_dropout_mask(mesh):
    x = torch.ones(4, 64)
    sharded = shard(Checkpointed(64, 64), (x,), mesh, place={"out0": "R"})
    output = sharded(x)
    output.sum().backward()
    assert_close(sharded.bias.grad.full_tensor(), 2.0 * (output != 0).sum(0))

"""What the tests of `parallelize` share."""

import copy
import functools

import models
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.testing import assert_close

import autoshard
from autoshard._compile import planning
from autoshard._runtime.transport import SharedMemoryTransport
from autoshard._verify.ranks import run_on_ranks


@functools.cache
def import_tracer():
    """Tracing imports much of PyTorch, which the forked ranks then need not."""
    assert autoshard.parallelize
    autoshard.trace(*models.build("mlp.train"))


def on_mesh(timeout_seconds=120, /, **axes):
    """Makes a test of a function that every rank runs."""

    def decorate(function):
        def rank():
            torch.manual_seed(0)
            function(init_device_mesh("cpu", tuple(axes.values()), mesh_dim_names=tuple(axes)))

        def test():
            import_tracer()
            run_on_ranks(torch.Size(axes.values()).numel(), rank, timeout_seconds)

        return test

    return decorate


def shard(model, args, mesh, **options):
    """A test that is about the fallback must ask for it."""
    return autoshard.parallelize(copy.deepcopy(model), args, mesh, **{"fallback": False, **options})


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_same_gradients(sharded, model, **tolerances):
    actual = {name: whole(p.grad) for name, p in sharded.named_parameters()}
    assert_close(actual, {name: p.grad for name, p in model.named_parameters()}, **tolerances)


def assert_same_step(sharded, model, *args, **kwargs):
    losses = [m(*args, **kwargs) for m in (sharded, model)]
    assert_close(*losses)
    for loss in losses:
        loss.backward()
    assert_same_gradients(sharded, model)


def count_calls(owner, name):
    """Returns a list that grows with each call. The change ends with the rank."""
    calls, original = [], getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls


def count_collectives(name):
    """Returns a list of what is sent by each such collective from now on."""
    sent, start = [], getattr(SharedMemoryTransport, name)
    setattr(SharedMemoryTransport, name, lambda *args: sent.append(args[2]) or start(*args))
    return sent


def count_compiles():
    """Returns a function that gives the number so far, on every rank."""
    saves = count_calls(planning, "write_archive")

    def count():
        total = torch.tensor(len(saves))
        dist.all_reduce(total)
        return int(total)

    return count

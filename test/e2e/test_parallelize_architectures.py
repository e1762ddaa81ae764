"""Models from Transformers and torchvision give the outputs, gradients and buffers of one process.

Set AUTOSHARD_TEST_ALL=1 for every architecture, with more plans and meshes.
"""

import copy
import math
import os

import architectures
import pytest
import torch
import torch.utils._pytree as pytree
from sharding import import_tracer, shard, whole
from torch.distributed.device_mesh import init_device_mesh

from autoshard._verify.ranks import run_on_ranks
from autoshard._verify.reference import describe_difference

EVERYTHING = bool(os.environ.get("AUTOSHARD_TEST_ALL"))
NAMES = list(architectures.BUILDERS) if EVERYTHING else ["wav2vec2", "convnext", "mixtral"]
# A plan of None is the searched one.
RUNS = [({"dp": 2}, [None, 1]), ({"dp": 2, "tp": 2}, [2])] if EVERYTHING else [({"dp": 2}, [1])]


def step(model, batch):
    output = whole(pytree.tree_leaves(model(**batch))[0])
    output.backward(torch.arange(output.numel()).cos().view_as(output))
    gradients = {name: whole(p.grad) for name, p in model.named_parameters() if p.grad is not None}
    return {"output": output.detach()}, gradients, dict(model.named_buffers())


def list_differences(actual, expected):
    """Some gradients are zero but for rounding, so each is also measured against the largest."""
    assert actual.keys() == expected.keys()
    sizes = {name: x.abs().max().item() for name, x in expected.items() if x.is_floating_point()}
    floor = 1e-5 * max(sizes.values(), default=0)
    tolerances = {name: 1e-3 * size + floor for name, size in sizes.items()}
    found = {
        k: describe_difference(actual[k], x, tolerances.get(k, 0)) for k, x in expected.items()
    }
    return [f"{name} {difference}" for name, difference in found.items() if difference]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_architecture(name):
    import_tracer()
    torch.manual_seed(0)
    model, batch = architectures.BUILDERS[name]()
    with torch.no_grad():  # Biases start as 0 and gains as 1, which would hide faults.
        for parameter in model.train().parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    expected = step(copy.deepcopy(model), batch)
    assert expected[1]

    def rank(axes, plans):
        mesh = init_device_mesh("cpu", tuple(axes.values()), mesh_dim_names=tuple(axes))
        for plan in plans:
            sharded = shard(model, (), mesh, kwargs=batch, random_plan=plan)
            for actual, wanted in zip(step(sharded, batch), expected, strict=True):
                assert not list_differences(actual, wanted), f"{axes}, plan {plan}"
        return sharded.plan["unsharded_ops"]

    for axes, plans in RUNS:
        unsharded = run_on_ranks(math.prod(axes.values()), lambda a=axes, p=plans: rank(a, p), 300)
    print(f"{name} replicates {unsharded[0]}")

"""Runs one rank of an emitted program on fake CUDA tensors, which needs no GPU.

They have devices, dtypes, shapes and strides, but no values. So this shows which kernels and
collectives a GPU would be given, and that nothing reads a value back.
"""

import collections
import ctypes
import functools
import math
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cuda_kernels
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from autoshard._runtime.launch import Argument, Result
from autoshard._verify.ranks import run_on_ranks
from autoshard._verify.verify import load_program

aten = torch.ops.aten

CUDA = torch.device("cuda", 0)
# Without a device guard for CUDA, a build for the CPU cannot index such a tensor or copy into one.
GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>);
"""
PATH_FLAGS = ("I", "include"), ("L", "lib")
# CUDA's kernels for these take their floating operands in one dtype, though the CPU's may not.
ONE_DTYPE = {
    *(aten.mm, aten.bmm, aten.addmm, aten._grouped_mm, aten.convolution, aten.convolution_backward),
    aten.native_layer_norm,
}


class Run(NamedTuple):
    ops: collections.Counter  # By name and the dtype of the first operand.
    collectives: list[tuple[str, int]]  # With the bytes of the larger buffer.
    faults: list[str]


def build_guard(folder):
    source, library = folder / "guard.cpp", folder / "guard.so"
    source.write_text(GUARD)
    roots = Path(torch.__file__).parent, Path(sys.prefix)  # As pip and as conda install it.
    paths = [f"-{flag}{root / part}" for root in roots for flag, part in PATH_FLAGS]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library, *paths, "-lc10"]
    subprocess.run(command, check=True)
    return library


class _Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.run = Run(collections.Counter(), [], [])

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = [x for x in tree_leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
        if func.namespace == "c10d":
            sides = ([x for x in tree_leaves(y) if isinstance(x, torch.Tensor)] for y in args[:2])
            size = max(sum(x.nbytes for x in side) for side in sides)
            self.run.collectives.append((func._opname.strip("_"), size))
        elif func.namespace == "aten" and operands:
            self.run.ops[func._opname, operands[0].dtype] += 1
        if func.overloadpacket in ONE_DTYPE:
            dtypes = {x.dtype for x in operands if x.is_floating_point()}
            self.run.faults.extend([f"{func} is given {dtypes}"] * (len(dtypes) > 1))
        if func is aten._grouped_mm.default and args[0].dtype == torch.float32:
            # The kernel takes float32, though its function for shapes does not.
            a, b, ends = args
            return a.new_empty(*[len(ends)] * (b.dim() == 2), len(a), b.shape[-1])
        result = func(*args, **kwargs)
        tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)] + operands
        moves = func.overloadpacket in (aten._to_copy, aten.copy_) or any(
            x.dim() for x in tensors if x.is_cpu
        )
        if moves and len({x.device.type for x in tensors}) > 1:
            self.run.faults.append(f"{func} copies between the host and the device")
        return result


def run(texts, guard, rank=0, kernels=("cudnn", "flash", "efficient")):
    """Returns a Run for each program. `kernels` are the GPU's for attention, the best first.

    It raises if a program reads a value, or makes a tensor whose shape depends on values.
    """

    def in_own_process():
        ctypes.CDLL(str(guard))
        torch._fused_sdp_choice = cuda_kernels.chooser(*kernels)
        return [_run_program(load_program(text), rank) for text in texts]

    return run_on_ranks(1, in_own_process, timeout_seconds=600)[0]


def _route_evenly(route, numbers, **options):
    """Answers the one read that a program may make: of the counts of routed tokens."""
    ranks = options["sent"].shape[1] if "sent" in options else 1
    counts = [len(range(rank, len(numbers), ranks)) for rank in range(ranks)]
    with mock.patch.object(FakeTensor, "tolist", side_effect=[[counts, counts]]):
        return route(numbers, **options)


def _run_program(names, rank):
    dist.destroy_process_group()
    ranks = math.prod(names["MESH"].values())
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    mesh = names["Mesh"](names["MESH"], device=CUDA)
    for axes in {row[0] for name, row in names.items() if name.startswith("MEMBERS_")}:
        mesh._group(axes)
    # Seeds come from the CPU's generator, which has real values.
    names["draw_seed"] = mock.Mock(return_value=7)
    names["seeded"] = lambda position, function, *args, **kwargs: function(*args, **kwargs)

    if route := names.get("route_tokens"):
        names["route_tokens"] = functools.partial(_route_evenly, route)

    def find_shape(row):
        return mesh._box(row.shape, row.placement).local_shape

    with FakeTensorMode(), torch.no_grad():
        rows = [Argument(*row) for row in names["ARGUMENTS"]]
        shards = [torch.empty(find_shape(row), dtype=row.dtype, device=CUDA) for row in rows]
        with _Watch() as watch:
            results = names["program"](mesh, *shards)
    for row, x in zip((Result(*row) for row in names["RESULTS"]), results, strict=True):
        if (x.device, x.dtype, x.shape) != (CUDA, row.dtype, find_shape(row)):
            watch.run.faults.append(f"{row.name} is {x.dtype} {list(x.shape)} on {x.device}")
    return watch.run

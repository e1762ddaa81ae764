"""Clips gradients by their norm, whatever mix of sharded, replicated and plain tensors they are.

Each rank takes the norm of each of its shards. One all-gather on each mesh axis then combines the
norms of the tensors that the axis splits, so a replica is counted once.
"""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate

from .. import _torch
from .._shards import find_whole_mesh, reduce_partial


def clip_grad_norm_(
    parameters: torch.Tensor | Iterable[torch.Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    """Does what `torch.nn.utils.clip_grad_norm_` does to the unsharded model.

    Every rank must call it. A plain gradient is taken to be the same on all of them. The result is
    the total norm before clipping, as a plain tensor.
    """
    if isinstance(parameters, torch.Tensor):
        parameters = [parameters]
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients:
        return torch.tensor(0.0)
    with torch.no_grad():
        total = find_total_norm(gradients, float(norm_type), error_if_nonfinite)
        scale = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
        shards = [_local(gradient) for gradient in gradients]
        for device in {shard.device for shard in shards}:
            here, factor = [shard for shard in shards if shard.device == device], scale.to(device)
            if foreach is False:
                for shard in here:
                    shard.mul_(factor)
            else:
                _torch.foreach_mul_(here, factor)
    return total


def _local(x: torch.Tensor) -> torch.Tensor:
    return x.to_local() if isinstance(x, DTensor) else x


@torch.no_grad()
def find_total_norm(
    gradients: Sequence[torch.Tensor], order: float, must_be_finite: bool
) -> torch.Tensor:
    by_mesh: dict[DeviceMesh, list[DTensor]] = {}
    norms = []
    for gradient in gradients:
        if isinstance(gradient, DTensor):
            by_mesh.setdefault(find_whole_mesh(gradient)[0], []).append(gradient)
        else:
            norms.append(_local_norm(gradient, order).view(1))
    norms += [_whole_norms(tensors, mesh, order) for mesh, tensors in by_mesh.items()]
    device = gradients[0].device
    total: torch.Tensor = torch.linalg.vector_norm(torch.cat([n.to(device) for n in norms]), order)
    if must_be_finite and not total.isfinite():
        raise RuntimeError(
            f"the total norm of order {order} of the gradients is non-finite, so it "
            "cannot be clipped; set error_if_nonfinite=False to scale them by it anyway"
        )
    return total


def _local_norm(x: torch.Tensor, order: float) -> torch.Tensor:
    dtype = torch.promote_types(x.dtype, torch.float32)
    if x.numel() == 0:
        # The value that changes no norm of this order.
        return x.new_full((), math.inf if order < 0 else 0.0, dtype=dtype.to_real())
    norm: torch.Tensor = torch.linalg.vector_norm(x, order, dtype=dtype)
    return norm


def _whole_norms(tensors: Sequence[DTensor], mesh: DeviceMesh, order: float) -> torch.Tensor:
    """Returns the norm of each tensor. Unlike gloo's maximum, a gather cannot lose a NaN."""
    norms = torch.stack([_local_norm(reduce_partial(x).to_local(), order) for x in tensors])
    placements = [find_whole_mesh(x)[1] for x in tensors]
    for axis in range(mesh.ndim):
        split = [not isinstance(entries[axis], Replicate | Partial) for entries in placements]
        if not any(split):
            continue
        gathered = norms.new_empty(mesh.size(axis), len(tensors))
        dist.all_gather(list(gathered), norms, mesh.get_group(axis))
        combined = torch.linalg.vector_norm(gathered, order, dim=0)
        is_split = torch.tensor(split, device="cpu").to(norms.device, non_blocking=True)
        norms = torch.where(is_split, combined, gathered[0])
    return norms

"""Makes PyTorch's optimizers and GradScaler right on DTensors of any placements."""

import functools
import operator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._shards import find_whole_mesh, has_owner


@functools.cache
def watch_optimizers() -> None:
    """Makes optimizers update one by one a group that has plain parameters among DTensors.

    So they do with owned parameters, but for Adam: DTensor lacks other optimizers' fused kernels.
    """

    def before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        for group in optimizer.param_groups:
            sharded = [p for p in group["params"] if isinstance(p, DTensor)]
            _check_can_step(optimizer, sharded)
            plain = (
                p for p in group["params"] if not isinstance(p, DTensor) and p.grad is not None
            )
            owned = not isinstance(optimizer, torch.optim.Adam) and any(map(has_owner, sharded))
            if owned or (sharded and next(plain, None) is not None):
                group.update({key: False for key in ("foreach", "fused") if key in group})

    register_optimizer_step_pre_hook(before_step)


def _check_can_step(optimizer: torch.optim.Optimizer, sharded: list[DTensor]) -> None:
    if sharded and isinstance(optimizer, torch.optim.SparseAdam):
        raise NotImplementedError(
            "SparseAdam cannot step on a sharded parameter, whose gradient is dense: use Adam, "
            "with sparse=False in the embedding"
        )
    for x in sharded if isinstance(optimizer, torch.optim.Muon) else ():
        parts = [1] * x.ndim
        for placement, size in zip(x.placements, x.device_mesh.shape, strict=True):
            if isinstance(placement, Shard):
                parts[placement.dim] *= size
        if any(map(operator.gt, parts, x.shape)):
            raise ValueError(
                f"Muon cannot step on a matrix of shape {list(x.shape)} that is cut into {parts} "
                "shards: give parallelize optimizer='muon', so that it is placed otherwise"
            )


def watch_scalers() -> None:
    """DTensor would share an overflow only among the ranks that split the first gradient."""
    unscale = torch.ops.aten._amp_foreach_non_finite_check_and_unscale_.default
    DTensor._op_dispatcher._custom_op_handlers[unscale] = _unscale


def _unscale(op_call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    gradients, overflow, *rest = args
    op_call(
        [x._local_tensor if isinstance(x, DTensor) else x for x in gradients],
        overflow,
        *rest,
        **kwargs,
    )
    meshes = dict.fromkeys(find_whole_mesh(x)[0] for x in gradients if isinstance(x, DTensor))
    for group in (group for mesh in meshes for group in mesh.get_all_groups()):
        dist.all_reduce(overflow, dist.ReduceOp.MAX, group)

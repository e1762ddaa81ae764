"""Makes `x.data = y` take effect on a DTensor, where PyTorch would drop it without a word.

Optimizers that are written by hand, moving averages and `vector_to_parameters` all assign so.
"""

import torch
from torch.distributed.tensor import DTensor, Replicate

from .._record.recorder import find_recorder
from .._record.tape import get_data, set_data
from .._shards import Layout, find_whole_mesh, holds_part, reduce_partial


def allow_assignment() -> None:
    DTensor.data = property(get_data, _assign)  # type: ignore[assignment]


def _assign(x: DTensor, value: torch.Tensor) -> None:
    if find_recorder():
        torch.Tensor.data.__set__(x, value)  # type: ignore[attr-defined]
        return
    if value.shape != x.shape:
        raise ValueError(
            f"cannot assign a tensor of shape {list(value.shape)} to the `.data` of a sharded "
            f"one of shape {list(x.shape)}: change shapes before parallelize"
        )
    with torch.no_grad():
        placed = _place_like(x, value.detach())
    set_data(x, placed)
    x._local_tensor, x._spec = placed._local_tensor, placed._spec


def _place_like(x: DTensor, value: torch.Tensor) -> DTensor:
    """A whole value stays whole on the axes where `x` is a partial sum."""
    if not isinstance(value, DTensor):
        mesh, entries = find_whole_mesh(x)
        kept = (Replicate() if getattr(e, "reduce_op", None) else e for e in entries)
        layout = Layout(mesh, tuple(kept), x.shape)
        return layout.wrap(layout.take(value))
    if value.device_mesh != x.device_mesh:
        raise ValueError("cannot assign a DTensor to the `.data` of one on another mesh")
    if value.placements == x.placements or not holds_part(x):
        return value
    return reduce_partial(value).redistribute(
        placements=[Replicate() if p.is_partial() else p for p in x.placements]
    )

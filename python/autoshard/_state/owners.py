"""Makes PyTorch's ops on lists of tensors right when different ranks own the tensors.

DTensor has a rank skip a whole `foreach` or fused op if it does not own the first tensor, and it
cannot stack the norms of tensors that lie on different ranks.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._shards import has_owner
from .clipping import find_total_norm

_HANDLERS: dict[Any, Any] = DTensor._op_dispatcher._custom_op_handlers


@functools.cache
def watch_lists() -> None:
    for name in _torch.list_op_names():
        if name.startswith(("aten::_foreach_", "aten::_fused_adam")):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            _HANDLERS.setdefault(op, _run_by_mesh)
    clip_grad = torch.nn.utils.clip_grad
    clip_grad._get_total_norm = torch.nn.utils.get_total_norm = _get_total_norm


def _run_by_mesh(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors = next(arg for arg in args if isinstance(arg, list | tuple))
    groups: dict[Any, list[int]] = {}
    for i, x in enumerate(tensors):
        groups.setdefault(getattr(x, "device_mesh", None), []).append(i)
    results: dict[int, Any] = {}
    del _HANDLERS[op]
    try:
        for group in groups.values():
            own = [[x[i] for i in group] if isinstance(x, list) and x else x for x in args]
            results.update(zip(group, op(*own, **kwargs) or (), strict=False))
    finally:
        _HANDLERS[op] = _run_by_mesh
    return [results[i] for i in sorted(results)] or None


def _get_total_norm(
    tensors: torch.Tensor | Iterable[torch.Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Any:
    tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    if any(isinstance(x, DTensor) and has_owner(x) for x in tensors):
        return find_total_norm(tensors, float(norm_type), error_if_nonfinite)
    return _torch.get_total_norm(tensors, norm_type, error_if_nonfinite, foreach)

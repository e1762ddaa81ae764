"""The PyTorch side of autoshard: it traces models, and runs and checks what the compiler emits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .clipping import clip_grad_norm_
    from .initialize import materialize
    from .parallel import parallelize
    from .state import full_state_dict, load_full_state_dict
    from .tracing import trace

__all__ = [
    "clip_grad_norm_",
    "full_state_dict",
    "load_full_state_dict",
    "materialize",
    "parallelize",
    "trace",
]

_MODULES = {
    "clip_grad_norm_": "clipping",
    "full_state_dict": "state",
    "load_full_state_dict": "state",
    "materialize": "initialize",
    "parallelize": "parallel",
    "trace": "tracing",
}


def __getattr__(name: str) -> Any:
    """Imports PyTorch on first use, so that the command line reports bad usage at once."""
    if name in _MODULES:
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The PyTorch side of autoshard: it traces models, and runs and checks what the compiler emits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .parallel import parallelize
    from .tracing import trace

__all__ = ["parallelize", "trace"]

_MODULES = {"parallelize": "parallel", "trace": "tracing"}


def __getattr__(name: str) -> Any:
    """Imports PyTorch on first use, so that the command line reports bad usage at once."""
    if name in _MODULES:
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The PyTorch side of autoshard: it traces models, and runs and checks what the compiler emits."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .tracing import trace

__all__ = ["trace"]


def __getattr__(name: str) -> Any:
    """Imports PyTorch on first use, so that the command line reports bad usage at once."""
    if name == "trace":
        from .tracing import trace

        return trace
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The PyTorch side of autoshard: it traces models, and runs and checks what the compiler emits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._record.tracing import trace
    from ._run.parallel import parallelize
    from ._state.clipping import clip_grad_norm_
    from ._state.initialize import materialize
    from ._state.state_dicts import full_state_dict, load_full_state_dict

__all__ = [
    "clip_grad_norm_",
    "full_state_dict",
    "load_full_state_dict",
    "materialize",
    "parallelize",
    "trace",
]

_MODULES = {
    "clip_grad_norm_": "_state.clipping",
    "full_state_dict": "_state.state_dicts",
    "load_full_state_dict": "_state.state_dicts",
    "materialize": "_state.initialize",
    "parallelize": "_run.parallel",
    "trace": "_record.tracing",
}


def __getattr__(name: str) -> Any:
    """Imports PyTorch on first use, so that the command line reports bad usage at once."""
    if name == "transformers":
        return importlib.import_module(f".{name}", __name__)
    if name in _MODULES:
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

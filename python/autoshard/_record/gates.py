"""Sees each call of a module, at far less cost than a hook, and tells the recorder where it is."""

import functools
from typing import Any

from torch import nn

from .recorder import Recorder
from .tape import Origin


@functools.lru_cache(1 << 16)
def _enter(outer: Origin, path: str) -> Origin:
    return Origin((*outer.modules, path), "", outer.backward)


def call_in_scope(recorder: Recorder, path: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
    outer = recorder.origin
    recorder.enter_module(_enter(outer, path))
    try:
        return module._call_impl(*args, **kwargs)
    finally:
        recorder.enter_module(outer)


def install_gate(module: nn.Module, gate: Any) -> None:
    """`Module.__call__` calls this attribute if it is set, and copies and pickles leave it out."""
    vars(module)["_compiled_call_impl"] = gate

"""The tensors that a model stores, each with all of its names."""

from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch import nn

from .._shards import Layout
from .._torch import FakeTensor


@dataclass(eq=False)
class Stored:
    """A parameter or buffer. `layout` is None if it is ignored, and `local` until it has values."""

    original: torch.Tensor
    is_parameter: bool
    names: list[str] = field(default_factory=list)
    slots: list[tuple[nn.Module, str]] = field(default_factory=list)
    layout: Layout | None = None
    local: torch.Tensor | None = None

    @property
    def is_persistent(self) -> bool:
        """Tells whether a state dict holds it."""
        return self.is_parameter or any(
            key in module._buffers and key not in module._non_persistent_buffers_set
            for module, key in self.slots
        )

    def install(self, tensor: torch.Tensor) -> None:
        for module, key in self.slots:
            setattr(module, key, tensor)


def is_deferred(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, FakeTensor)


def list_stored(model: nn.Module, attributes: Collection[str]) -> list[Stored]:
    """Lists parameters and buffers, and the plain tensor attributes named in `attributes`."""
    found: dict[int, Stored] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        plain = {key: value for key, value in vars(module).items() if prefix + key in attributes}
        for key, tensor in {**module._parameters, **module._buffers, **plain}.items():
            if not isinstance(tensor, torch.Tensor):
                continue
            stored = found.setdefault(id(tensor), Stored(tensor, key in module._parameters))
            stored.names.append(prefix + key)
            if (module, key) not in stored.slots:
                stored.slots.append((module, key))
    return list(found.values())

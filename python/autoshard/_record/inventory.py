"""What a model holds at one moment: modules, parameters and buffers, each under all its names."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .. import _torch
from .recorder import Recorder
from .tape import contiguous_type

Place = tuple[dict[str, Any], str, torch.Tensor]  # A module's table, a key in it, and the tensor.


class Inventory:
    def __init__(self, model: nn.Module) -> None:
        self.modules: dict[str, nn.Module] = {}
        self.paths: dict[int, str] = {}  # The first path of each module, by its id.
        self.parameters: dict[str, torch.Tensor] = {}
        self.buffers: dict[str, torch.Tensor] = {}
        self.places: list[Place] = []  # Of the parameters.
        self._add("", model)
        self._contents = self._list_contents()

    def is_current(self) -> bool:
        """Is several times as quick as taking a new inventory."""
        return self._list_contents() == self._contents

    def _list_contents(self) -> list[list[Any]]:
        tables = [x for m in self.modules.values() for x in (m._parameters, m._buffers, m._modules)]
        filled = list(filter(None, tables))
        values = itertools.chain.from_iterable(table.values() for table in filled)
        return [
            [*map(id, filled), *map(len, filled)],
            list(itertools.chain(*filled)),
            list(map(id, values)),
        ]

    def _add(self, path: str, module: nn.Module) -> None:
        self.modules[path] = module
        self.paths.setdefault(id(module), path)
        prefix = f"{path}." if path else ""
        for key, parameter in module._parameters.items():
            if parameter is not None:
                self.parameters[prefix + key] = parameter
                self.places.append((module._parameters, key, parameter))
        for key, buffer in module._buffers.items():
            if buffer is not None:
                self.buffers[prefix + key] = buffer
        for key, child in module._modules.items():
            if child is not None:
                self._add(prefix + key, child)

    def list_attributes(self) -> dict[str, torch.Tensor]:
        """Returns the tensors that are plain attributes."""
        return {
            f"{path}.{key}" if path else key: value
            for path, module in self.modules.items()
            for key, value in vars(module).items()
            if isinstance(value, torch.Tensor)
        }

    def list_persistent(self) -> set[str]:
        """Returns the buffers that a state dict holds."""
        places = {name: name.rpartition(".") for name in self.buffers}
        return {
            name
            for name, (path, _, key) in places.items()
            if key not in self.modules[path]._non_persistent_buffers_set
        }

    def list_classes(self) -> dict[str, str]:
        kinds = {path: type(module) for path, module in self.modules.items()}
        classes = {path: f"{kind.__module__}.{kind.__qualname__}" for path, kind in kinds.items()}
        return {**classes, **getattr(self.modules[""], "exported_classes", {})}

    def stand_in_for_state(
        self, recorder: Recorder, device: torch.device, everything: bool
    ) -> dict[str, int]:
        """Returns the slots of the buffers, and of the tensor attributes that are given stand-ins.

        Those go to tensors on another device, or to `everything`. `undoing_changes` removes them.
        """
        slots: dict[str, int] = {}
        stand_ins: dict[int, torch.Tensor] = {}
        for name, x in {**self.buffers, **self.list_attributes()}.items():
            if everything or x.device != device or _torch.is_fake(x):
                if id(x) not in stand_ins:
                    slot = recorder.add_input(x, contiguous_type(x.shape, x.dtype, device))
                    stand_ins[id(x)] = recorder.make(slot)
                path, _, key = name.rpartition(".")
                module = self.modules[path]
                (module._buffers if name in self.buffers else vars(module))[key] = stand_ins[id(x)]
            if name in self.buffers or id(x) in stand_ins:
                slots[name] = recorder.slot_of(stand_ins.get(id(x), x))
        return slots

    @contextlib.contextmanager
    def standing_in(self, stand_ins: Mapping[int, torch.Tensor]) -> Iterator[None]:
        """Puts stand-ins in the places of the parameters, which have these ids."""
        before = [table.get(key) for table, key, _ in self.places]
        originals = {
            id(stand_ins[id(x)]): old for (_, _, x), old in zip(self.places, before, strict=True)
        }
        for table, key, parameter in self.places:
            table[key] = stand_ins[id(parameter)]
        try:
            yield
        finally:
            for table, key, _ in self.places:
                if id(table.get(key)) in originals:
                    table[key] = originals[id(table[key])]

"""Takes the tensors out of whatever a model returns, and puts others in their places.

Pickling walks objects that no pytree knows, such as dataclasses and the caches of Transformers.
"""

import io
import pickle
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

# What `item()` gives in a trace. Such a number leaves the graph as a tensor.
_NUMBER_TYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


class Structure(NamedTuple):
    """An object with holes where its tensors were."""

    pickled: bytes
    definitions: list[Any]  # Its classes and functions. Local ones have no name to be pickled by.

    def fill(self, tensors: Sequence[torch.Tensor]) -> Any:
        return _Filler(self, tensors).load()


def take_apart(value: Any) -> tuple[Structure, list[torch.Tensor]]:
    """Returns the value's structure, and each of its tensors once."""
    file = io.BytesIO()
    pickler = _Extractor(file)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(f"the model's output cannot be copied: {error}") from error
    return Structure(file.getvalue(), pickler.definitions), pickler.tensors


class _Extractor(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []
        self.definitions: list[Any] = []
        self._indices: dict[int, int] = {}

    def persistent_id(self, value: Any) -> tuple[str, int] | None:
        if dtype := _NUMBER_TYPES.get(type(value)):
            self.tensors.append(torch.scalar_tensor(value, dtype=dtype))
            return "number", len(self.tensors) - 1
        is_tensor = isinstance(value, torch.Tensor)
        if not is_tensor and not isinstance(value, type | types.FunctionType):
            return None
        table = self.tensors if is_tensor else self.definitions
        if id(value) not in self._indices:
            self._indices[id(value)] = len(table)
            table.append(value)
        return "tensor" if is_tensor else "definition", self._indices[id(value)]


class _Filler(pickle.Unpickler):
    def __init__(self, structure: Structure, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(structure.pickled))
        self._definitions, self._tensors = structure.definitions, tensors

    def persistent_load(self, key: tuple[str, int]) -> Any:
        kind, index = key
        if kind == "definition":
            return self._definitions[index]
        return self._tensors[index].item() if kind == "number" else self._tensors[index]

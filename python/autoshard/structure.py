"""Takes the tensors out of whatever a model returns, and puts others in their places.

Pickling walks objects that no pytree knows, such as dataclasses and the caches of Transformers.
"""

import io
import pickle
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch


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

    def persistent_id(self, value: Any) -> tuple[bool, int] | None:
        is_tensor = isinstance(value, torch.Tensor)
        if not is_tensor and not isinstance(value, type | types.FunctionType):
            return None
        table = self.tensors if is_tensor else self.definitions
        if id(value) not in self._indices:
            self._indices[id(value)] = len(table)
            table.append(value)
        return is_tensor, self._indices[id(value)]


class _Filler(pickle.Unpickler):
    def __init__(self, structure: Structure, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(structure.pickled))
        self._tables = structure.definitions, tensors

    def persistent_load(self, key: tuple[bool, int]) -> Any:
        return self._tables[key[0]][key[1]]

"""Reads this rank's shards from safetensors files or a torch.distributed.checkpoint folder."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import torch
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.distributed.checkpoint.state_dict_loader import load

from .._shards import Layout


class Checkpoint(Protocol):
    shapes: dict[str, torch.Size]
    float8: set[str]  # The keys of that type.

    def read(self, key: str, layout: Layout, local: torch.Tensor) -> None:
        """Fills `local` with this rank's shard, without talking to other ranks."""


class _Safetensors:
    def __init__(self, files: list[Path]) -> None:
        from safetensors import safe_open

        self.shapes: dict[str, torch.Size] = {}
        self.float8: set[str] = set()
        self._files: dict[str, Path] = {}
        for path in files:
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    if key in self._files:
                        raise ValueError(f"'{key}' is in both {self._files[key]} and {path}")
                    self._files[key] = path
                    self.shapes[key] = torch.Size(file.get_slice(key).get_shape())
                    if file.get_slice(key).get_dtype().startswith("F8"):
                        self.float8.add(key)

    def read(self, key: str, layout: Layout, local: torch.Tensor) -> None:
        from safetensors import safe_open

        # The file is mapped. Closing it after each tensor gives back the pages that were read.
        with safe_open(self._files[key], "pt") as file:
            local.copy_(file.get_tensor(key)[layout.index()])


class _Distributed:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        items = FileSystemReader(folder).read_metadata().state_dict_metadata.items()
        self.shapes = {key: item.size for key, item in items if type(item) is TensorStorageMetadata}
        self.float8 = {
            key
            for key, item in items
            if type(item) is TensorStorageMetadata and is_float8(item.properties.dtype)
        }

    def read(self, key: str, layout: Layout, local: torch.Tensor) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            load({key: layout.wrap(local)}, checkpoint_id=self._folder, no_dist=True)


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def open_checkpoint(path: Path) -> Checkpoint:
    if path.is_file():
        return _Safetensors([path])
    if (path / ".metadata").is_file():
        return _Distributed(path)
    if (index := path / "model.safetensors.index.json").is_file():
        names = set(json.loads(index.read_text())["weight_map"].values())
        return _Safetensors([path / name for name in sorted(names)])
    if files := sorted(path.glob("*.safetensors")):
        return _Safetensors(files)
    raise FileNotFoundError(
        f"{path} is not a safetensors file, a folder of them "
        "or a torch.distributed.checkpoint folder"
    )


def match_keys(names: list[str], shapes: Mapping[str, torch.Size], base: str) -> dict[str, str]:
    """Maps the names that a checkpoint holds to its keys.

    A training checkpoint nests the model under "model", and a Transformers one may add or drop the
    prefix `base` of the base model. The one spelling that finds the most names is used for all.
    """
    spellings = [("", ""), ("", "model."), (f"{base}.", ""), ("", f"{base}.")]
    matches = [
        {name: key for name in names if (key := add + name.removeprefix(drop)) in shapes}
        for drop, add in spellings
    ]
    return max(matches, key=len)

"""Names a call's tensors after the parameters of `forward`, and puts stand-ins in their places."""

import contextlib
import inspect
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from .structure import list_tensors, replace_tensors, substitute


class Namer:
    """The order of a call's keywords changes nothing."""

    def __init__(self, signature: inspect.Signature) -> None:
        parameters = signature.parameters.values()
        self._order = {parameter.name: index for index, parameter in enumerate(parameters)}
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._positional = [p.name for p in parameters if p.kind in kinds]
        self._rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")

    @property
    def names(self) -> Collection[str]:
        return self._order

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the arguments by name, in the order of the parameters."""
        extra = (f"{self._rest}_{index}" for index in range(len(args)))
        keywords = sorted(kwargs, key=lambda key: (self._order.get(key, len(self._order)), key))
        named = dict(zip([*self._positional, *extra], args, strict=False))
        return {**named, **{key: kwargs[key] for key in keywords}}


def list_inputs(named: Mapping[str, Any]) -> dict[tuple[str, int], torch.Tensor]:
    """Returns the tensors among the arguments, by their paths and ids."""
    return {(path, id(tensor)): tensor for path, tensor in list_tensors(dict(named))}


def make_identifier(path: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W+", "_", path).rstrip("_") or "input"
    while name in taken:
        name += "_input"
    return name


@contextlib.contextmanager
def passing(
    named: Mapping[str, Any],
    positional: int,
    keywords: Sequence[str],
    stand_ins: Mapping[tuple[str, int], torch.Tensor],
    originals: Mapping[int, torch.Tensor],
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Yields args and kwargs with stand-ins. The caller's containers hold those for that time."""
    replaced = replace_tensors(dict(named), lambda path, x: stand_ins.get((path, id(x)), x))
    args, kwargs = list(replaced.values())[:positional], {key: replaced[key] for key in keywords}
    try:
        yield args, kwargs
    finally:
        substitute(replaced, originals)
        args.clear()
        kwargs.clear()

"""Shards a step of JAX over a mesh. This module needs JAX, and no PyTorch."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jax.sharding import Mesh, PartitionSpec

from ._jax.planning import Settings
from ._jax.step import ParallelStep

__all__ = ["ParallelStep", "parallelize"]


def parallelize(
    step: Callable[..., Any],
    example_args: Sequence[Any],
    mesh: Mesh,
    place: Mapping[str, str | PartitionSpec] | None = None,
    tags: Mapping[type | str, str | Iterable[str]] | None = None,
    memory_limit: int | float | str | None = None,
    cluster: str | os.PathLike[str] | None = None,
    random_plan: int | None = None,
    plan: str | os.PathLike[str] | None = None,
) -> ParallelStep:
    """Plans `step`, which is written for one device, and returns it sharded over `mesh`.

    The result takes and returns the same pytrees as `jax.jit(step)`. If `step` is jitted already,
    the arguments that it donates stay donated. Every process must make this call.

    Args:
        example_args: A tuple of the step's arguments. `jax.ShapeDtypeStruct`s will do.
        place: Pins, from globs of paths such as "params.layers.*.wq" to placements.
        tags: From a class of module, or a glob of a path or scope, to a tag.
        memory_limit: For each device, in bytes or as "40GiB".
        cluster: The name of a preset, or a cluster file.
        random_plan: The seed of a random legal plan, for testing.
        plan: A file that `save_plan` wrote.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
    if not isinstance(example_args, tuple | list):
        kind = type(example_args).__name__
        raise TypeError(f"example_args must be a tuple of the step's arguments, not {kind}")
    settings = Settings(place or {}, tags or {}, memory_limit, cluster, random_plan, plan)
    return ParallelStep(step, tuple(example_args), mesh, settings)

"""The sharded step: a program for each signature that it is called with."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .lowering import describe, describe_example, lower
from .planning import Settings, plan_step
from .splice import read_signatures, splice


class ParallelStep:
    """What `parallelize` returns.

    Attributes:
        plan: The compiler's JSON report, for the example arguments.
        in_specs: The `PartitionSpec` of each argument, in the shape of the example arguments.
        in_shardings: The same as `NamedSharding`s, for `jax.device_put` or `out_shardings`.
        out_specs: The `PartitionSpec` of each result.
    """

    def __init__(
        self, step: Callable[..., Any], args: tuple[Any, ...], mesh: Mesh, settings: Settings
    ) -> None:
        self._step = step
        self._mesh = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
        examples = jax.tree.map(lambda leaf: describe_example(leaf, self._mesh), (args, {}))
        first = _Program(step, examples, self._mesh, settings)
        self._programs = {_sign((args, {})): first}
        # A later call may lack what a pin, a tag or a saved plan names.
        self._later_settings = dataclasses.replace(settings, place={}, tags={}, plan=None)
        self._first = first
        self.plan = first.report
        self.in_shardings = jax.tree.unflatten(jax.tree.structure(args), first.shardings)
        self.in_specs = jax.tree.map(lambda sharding: sharding.spec, self.in_shardings)
        self.out_specs = first.out_specs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._find_program((args, kwargs)).run(jax.tree.leaves((args, kwargs)))

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """For looking at what XLA makes of the step. Its arguments and results are flat."""
        return self._find_program((args, kwargs)).lower()

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `plan=` reads, in the first process."""
        if jax.process_index() != 0:
            return
        unfinished = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
        try:
            unfinished.write_text(self._first.plan_file, "utf-8")
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _find_program(self, call: Any) -> "_Program":
        signature = _sign(call)
        if signature not in self._programs:
            examples = jax.tree.map_with_path(self._first.describe_alike, call)
            self._programs[signature] = _Program(
                self._step, examples, self._mesh, self._later_settings
            )
        return self._programs[signature]


def _sign(call: Any) -> Any:
    leaves, structure = jax.tree.flatten(call)
    return structure, tuple((x.shape, x.dtype, x.weak_type) for x in map(jax.typeof, leaves))


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _unwrap(leaf: Any) -> Any:
    """StableHLO has a random key as its data, which has one more dimension."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


class _Program:
    def __init__(self, step: Callable[..., Any], call: Any, mesh: Mesh, settings: Settings) -> None:
        lowered = lower(step, call[0], call[1], mesh)
        text, self.report, self.plan_file = plan_step(lowered.text, mesh, settings)
        arguments, results = read_signatures(text)
        self._mesh = mesh
        self._examples = [describe(x) for x in [*lowered.constants, *jax.tree.leaves(call)]]
        outputs, self._structure = jax.tree.flatten(lowered.results)
        in_shardings = self._list_shardings(arguments.specs, self._examples)
        out_shardings = self._list_shardings(results.specs, outputs)
        count = len(lowered.constants)
        self.shardings = in_shardings[count:]
        self.out_specs = jax.tree.unflatten(self._structure, [x.spec for x in out_shardings])
        self._stored = {
            path: (leaf.shape, sharding)
            for (path, leaf), sharding in zip(
                jax.tree.leaves_with_path(call), self.shardings, strict=True
            )
        }
        with jax.ensure_compile_time_eval():
            self._constants = jax.device_put(lowered.constants, in_shardings[:count])
        data = [jax.eval_shape(_unwrap, describe(x)) for x in outputs]
        run_ranks = splice(text, mesh, arguments.specs, results.specs, data, lowered.callbacks)

        def sharded_step(*leaves: Any) -> list[jax.Array]:
            return [
                jax.random.wrap_key_data(x, dtype=like.dtype) if _is_key(like) else x
                for x, like in zip(run_ranks(*map(_unwrap, leaves)), outputs, strict=True)
            ]

        self._jitted = jax.jit(
            sharded_step,
            in_shardings=in_shardings,
            out_shardings=out_shardings,
            donate_argnums=[count + i for i, donated in enumerate(lowered.donated) if donated],
        )

    def _list_shardings(
        self, specs: Sequence[PartitionSpec], leaves: Sequence[Any]
    ) -> list[NamedSharding]:
        return [
            NamedSharding(self._mesh, PartitionSpec(*tuple(spec)[: leaf.ndim]))
            for spec, leaf in zip(specs, leaves, strict=True)
        ]

    def describe_alike(self, path: Any, leaf: Any) -> jax.ShapeDtypeStruct:
        """For a later program: an argument that has kept its shape is pinned where it is stored."""
        described = describe(leaf)
        shape, sharding = self._stored.get(path, (None, None))
        return described.update(sharding=sharding) if shape == described.shape else described

    def run(self, leaves: list[Any]) -> Any:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        with contextlib.nullcontext() if is_traced else jax.set_mesh(self._mesh):
            placed = jax.device_put(leaves, self.shardings)
            return jax.tree.unflatten(self._structure, self._jitted(*self._constants, *placed))

    def lower(self) -> jax.stages.Lowered:
        with jax.set_mesh(self._mesh):
            return self._jitted.lower(*self._examples)

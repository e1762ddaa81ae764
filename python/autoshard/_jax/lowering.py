"""Turns a step into the StableHLO that the compiler reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, NamedSharding


class Lowered(NamedTuple):
    text: str
    constants: list[Any]  # Large arrays that the step closes over. They lead its arguments.
    callbacks: tuple[Any, ...]  # Into Python. The text calls them by their number.
    donated: list[bool]  # By leaf of the arguments.
    results: Any  # The step's result, with a jax.ShapeDtypeStruct for each leaf.


def describe(leaf: Any) -> jax.ShapeDtypeStruct:
    """All of an argument that a program depends on."""
    found = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(found.shape, found.dtype, weak_type=found.weak_type)


def describe_example(leaf: Any, mesh: Mesh) -> Any:
    """An example that is split over the mesh already keeps its sharding, which is then a pin."""
    sharding = None if isinstance(leaf, jax.core.Tracer) else getattr(leaf, "sharding", None)
    if (
        isinstance(sharding, NamedSharding)
        and sharding.mesh.shape == mesh.shape
        and any(sharding.spec)
    ):
        return describe(leaf).update(sharding=NamedSharding(mesh, sharding.spec))
    return describe(leaf)


def lower(step: Callable[..., Any], args: Any, kwargs: Any, mesh: Mesh) -> Lowered:
    """Takes descriptions of the arguments. The step may name the mesh's axes in constraints."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        donors = []
        if isinstance(step, jax.stages.Wrapped):
            infos = step.trace(*args, **kwargs).args_info[0]
            donors = [i for i, x in enumerate(infos) if any(y.donated for y in jax.tree.leaves(x))]
        traced = jax.jit(step, donate_argnums=donors, keep_unused=True).trace(*args, **kwargs)
        lowered = traced.lower(lowering_platforms=(_find_platform(mesh),))
    # JAX has no public way to ask for what it has taken out of the module.
    private: Any = lowered._lowering
    if private.compile_args["ordered_effects"]:
        raise ValueError("the step has a callback with ordered=True, which devices cannot share")
    module: Any = lowered.compiler_ir("stablehlo")
    return Lowered(
        module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True),
        list(private.const_args),
        tuple(private.compile_args["host_callbacks"]),
        [info.donated for info in jax.tree.leaves(traced.args_info)],
        traced.out_info,
    )


def _find_platform(mesh: Mesh) -> str:
    """A device calls itself "gpu" where lowering needs to know whose."""
    client = mesh.devices.flat[0].client
    if client.platform != "gpu":
        return str(client.platform)
    return "rocm" if "rocm" in client.platform_version.lower() else "cuda"

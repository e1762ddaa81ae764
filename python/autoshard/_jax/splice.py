"""Runs a per-rank StableHLO module under `jax.shard_map`, as a primitive that lowers to a call."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_CALLBACK = re.compile(r'(call_target_name = "xla_ffi_python_\w*callback".*[{ ]index = )(\d+)')


class Signature(NamedTuple):
    """The names and the layouts of a module's arguments, or of its results."""

    names: list[str]
    specs: list[PartitionSpec]


def read_signatures(text: str) -> tuple[Signature, Signature]:
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        main = ir.SymbolTable(module.operation)["main"]
        return _read_side(main.attributes["arg_attrs"]), _read_side(main.attributes["res_attrs"])


def _read_side(slots: Any) -> Signature:
    return Signature(
        [slot["autoshard.name"].value for slot in slots],
        [
            PartitionSpec(
                *(tuple(a.value for a in dim) for dim in slot["autoshard.partition_spec"])
            )
            for slot in slots
        ],
    )


def splice(
    text: str,
    mesh: Mesh,
    in_specs: Sequence[PartitionSpec],
    out_specs: Sequence[PartitionSpec],
    results: Sequence[jax.ShapeDtypeStruct],
    callbacks: tuple[Any, ...] = (),
) -> Callable[..., Sequence[jax.Array]]:
    """Returns a function of whole arrays, none of them a random key, to be called under `jit`."""
    shards = tuple(
        jax.core.ShapedArray(NamedSharding(mesh, spec).shard_shape(x.shape), x.dtype, x.weak_type)
        for x, spec in zip(results, out_specs, strict=True)
    )

    def run_rank(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(_call.bind(*arrays, text=text, shards=shards, callbacks=callbacks))

    return jax.shard_map(
        run_rank, mesh=mesh, in_specs=tuple(in_specs), out_specs=tuple(out_specs), check_vma=False
    )


def _lower_call(context: Any, *operands: Any, text: str, shards: Any, callbacks: Any) -> Any:
    outer = context.module_context
    first = len(outer.host_callbacks)
    for callback in callbacks:
        outer.add_host_callback(callback)
    module = ir.Module.parse(_CALLBACK.sub(lambda m: f"{m[1]}{first + int(m[2])}", text))
    main: Any = ir.SymbolTable(module.operation)["main"]
    types = main.type.results
    name = mlir.merge_mlir_modules(outer.module, "rank", module, dst_symtab=outer.symbol_table)
    callee: dict[str, ir.Attribute] = {"callee": ir.FlatSymbolRefAttr.get(name)}
    return ir.Operation.create("func.call", types, list(operands), callee).results


_call = Primitive("autoshard_rank")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, shards, **__: shards)
mlir.register_lowering(_call, _lower_call)

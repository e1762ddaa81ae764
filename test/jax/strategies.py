"""Runs single ops on XLA under given placements, with shards that NumPy cuts and joins.

Padding is filled with NaN or noise, and a partial sum has a different term on every rank.
"""

import itertools
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from autoshard._jax.splice import splice

DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "ui8": np.uint8,
    "i32": np.int32,
    "ui32": np.uint32,
    "i64": np.int64,
    "ui64": np.uint64,
    "bf16": jnp.bfloat16,
    "f32": np.float32,
    "complex<f32>": np.complex64,
}


class Trial(NamedTuple):
    op: ir.Operation
    placements: list[str]  # Of its operands, and then its results.
    values: list[np.ndarray]  # Of its operands, whole.


def make_context():
    context = mlir.make_ir_context()
    context.allow_unregistered_dialects = True
    return context


def run_tool(tool, text, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.mlir")
        path.write_text(text)
        return subprocess.check_output([tool, path, *options], text=True)


def spell_mesh(mesh):
    return ",".join(f"{name}={size}" for name, size in mesh.shape.items())


def describe(type_):
    return jax.ShapeDtypeStruct(type_.shape, DTYPES[str(type_.element_type)])


def read_entries(placement, shape):
    """For each axis: None, the name of a reduction, or (dimension, outer size, size)."""
    for kind, inside in re.findall(r"([RSP])(?:\(([^)]*)\))?", placement):
        dim, _, factors = inside.partition(":")
        if kind != "S":
            yield inside or None
        elif not factors:
            yield int(dim), 1, shape[int(dim)]
        else:
            outer, size = re.match(r"(.*)\[(\d+)\]", factors).groups()
            yield int(dim), math.prod(map(int, re.findall(r"\d+", outer))), int(size)


def list_indices(placement, shape, mesh, coordinates):
    """The flat index of each element of a rank's shard, or -1 for padding."""
    entries = zip(read_entries(placement, shape), mesh.devices.shape, coordinates, strict=True)
    cuts = [(*entry, ranks, at) for entry, ranks, at in entries if isinstance(entry, tuple)]
    indices = np.arange(math.prod(shape)).reshape(shape)
    for dim, outer, size in sorted({cut[:3] for cut in cuts}, reverse=True):
        before, after = indices.shape[:dim], indices.shape[dim + 1 :]
        view = indices.reshape(math.prod(before) * outer, size, -1)
        for ranks, at in (cut[3:] for cut in cuts if cut[:3] == (dim, outer, size)):
            view = np.pad(view, [(0, 0), (0, -view.shape[1] % ranks), (0, 0)], constant_values=-1)
            view = np.split(view, ranks, axis=1)[at]
        indices = view.reshape(*before, -1, *after)
    return indices


def cut(value, placement, mesh):
    rng = np.random.default_rng(0)
    entries = list(read_entries(placement, value.shape))
    terms = np.broadcast_to(value, mesh.devices.shape + value.shape).copy()
    for axis, entry in enumerate(entries):
        if not isinstance(entry, str):
            continue
        sizes = [n if isinstance(e, str) else 1 for e, n in zip(entries, terms.shape, strict=False)]
        noise = rng.integers(1, 4, (*sizes, *value.shape)).astype(value.dtype)
        if entry in ("max", "min"):
            noise[(slice(None),) * axis + (-1,)] = 0
            terms += noise if entry == "min" else -noise
        else:
            terms /= terms.shape[axis] if entry == "sum" else 1
            terms += noise - np.roll(noise, 1, axis)
    padding = np.nan if jnp.issubdtype(value.dtype, jnp.inexact) else 3
    return [
        np.append(terms[at], np.array(padding).astype(value.dtype))[
            list_indices(placement, value.shape, mesh, at)
        ]
        for at in np.ndindex(mesh.devices.shape)
    ]


def join(shards, placement, whole, mesh):
    """Returns the whole tensor once for each of its replicas."""
    filled = np.zeros((*mesh.devices.shape, math.prod(whole.shape) + 1), whole.dtype)
    for at, shard in zip(np.ndindex(mesh.devices.shape), shards, strict=True):
        filled[at][list_indices(placement, whole.shape, mesh, at)] = shard
    filled = filled[..., :-1]
    combiners = {"sum": np.sum, "avg": np.mean, "max": np.max, "min": np.min}
    entries = list(enumerate(read_entries(placement, whole.shape)))
    for axis, entry in sorted(entries, key=lambda pair: isinstance(pair[1], str)):
        if entry is not None:
            filled = combiners.get(entry, np.sum)(filled, axis, keepdims=True).astype(whole.dtype)
    return filled.reshape(-1, *whole.shape)


def find_literal(value):
    """The ops that make a value from a scalar constant. Rules look at those, so they stay."""
    if not isinstance(value.owner, ir.OpView | ir.Operation):
        return []
    op = value.owner.operation
    if op.name == "stablehlo.constant":
        return [op] if math.prod(value.type.shape) == 1 else []
    chain = op.name in ("stablehlo.broadcast_in_dim", "stablehlo.convert") and find_literal(
        op.operands[0]
    )
    return [*chain, op] if chain else []


def write_module(trials, mesh):
    """One function that runs every trial. Also returns the operands that are its arguments."""
    module = ir.Module.parse('func.func @main() { "func.return"() : () -> () }')
    function = module.body.operations[0]
    block = function.regions[0].blocks[0]
    whole = ",".join("R" * len(mesh.shape))
    arguments, results = [], []

    def add(op, operands, placements):
        copy = op.clone(ir.InsertionPoint.at_block_terminator(block))
        for i, operand in enumerate(operands):
            copy.operands[i] = operand
        copy.attributes["autoshard.placement"] = ir.ArrayAttr.get(
            [ir.StringAttr.get(placement) for placement in placements]
        )
        return list(copy.results)

    for op, placements, values in trials:
        operands = []
        for operand, placement, value in zip(op.operands, placements, values, strict=False):
            made = []
            for maker in find_literal(operand):
                made = add(maker, made, [placement if maker.result == operand else whole])
            if not made:
                made = [block.add_argument(operand.type, ir.Location.unknown())]
                arguments.append((value, placement))
            operands += made
        placed = placements[len(operands) :]
        results += zip(add(op, operands, placed), placed, strict=True)
    block.operations[len(block.operations) - 1].erase()
    ir.Operation.create(
        "func.return", operands=[value for value, _ in results], ip=ir.InsertionPoint(block)
    )
    set_signature(function, [p for _, p in arguments], [p for _, p in results])
    module.operation.attributes["autoshard.mesh"] = ir.StringAttr.get(spell_mesh(mesh))
    return module.operation.get_asm(print_generic_op_form=True), arguments


def set_signature(function, *placements):
    block = function.regions[0].blocks[0]
    sides = block.arguments, block.operations[len(block.operations) - 1].operands
    types = [[value.type for value in side] for side in sides]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    for name, *side in zip(("arg_attrs", "res_attrs"), placements, types, strict=True):
        slots = [
            {"autoshard.placement": ir.StringAttr.get(p), "autoshard.whole": ir.TypeAttr.get(t)}
            for p, t in zip(*side, strict=True)
        ]
        function.attributes[name] = ir.ArrayAttr.get([ir.DictAttr.get(slot) for slot in slots])
    return types[1]


def list_strategies(ops, mesh):
    """For each op, the placements of its tensors under each strategy of its rule."""
    whole = ",".join("R" * len(mesh.shape))
    trials = [Trial(op, [whole] * (len(op.operands) + len(op.results)), op.operands) for op in ops]
    found = {}
    for line in run_tool("autoshard-rules", write_module(trials, mesh)[0]).splitlines():
        number, _, _, _, *placements = line.split("\t")
        found.setdefault(int(number), []).append(placements)
    sizes = (1 + sum(len(find_literal(operand)) for operand in op.operands) for op in ops)
    return [found.get(end - 1, []) for end in itertools.accumulate(sizes)]


@jax.enable_x64(True)
def run(trials, mesh, rewrite=lambda text: text):
    """Returns for each trial and each of its results the replicas of the whole."""
    text, arguments = write_module(trials, mesh)
    shards = [cut(value, placement, mesh) for value, placement in arguments]
    text = run_tool("autoshard-opt", text, "--autoshard-partition", "--mlir-print-op-generic")
    # The writer would cut the arguments evenly, so it is told that each shard is a whole tensor.
    # Until then the types do not agree, so the ops are hidden from their verifiers.
    module = ir.Module.parse(re.sub(r'"(stablehlo|chlo)\.', r'"hidden.\1.', text))
    function = module.body.operations[0]
    block = function.regions[0].blocks[0]
    for argument, parts in zip(block.arguments, shards, strict=True):
        argument.set_type(ir.RankedTensorType.get(parts[0].shape, argument.type.element_type))
    wanted = [
        (describe(result.type), placement)
        for op, placements, _ in trials
        for result, placement in zip(op.results, placements[len(op.operands) :], strict=True)
    ]
    returned = block.operations[len(block.operations) - 1].operands
    for value, (whole, placement) in zip(returned, wanted, strict=True):
        shape = list_indices(placement, whole.shape, mesh, [0] * len(mesh.shape)).shape
        value.set_type(ir.RankedTensorType.get(shape, value.type.element_type))
    replicated = ",".join("R" * len(mesh.shape))
    types = set_signature(function, [replicated] * len(shards), [replicated] * len(wanted))
    text = module.operation.get_asm(print_generic_op_form=True).replace('"hidden.', '"')
    text = run_tool("autoshard-opt", text, "--emit=stablehlo", "--autoshard-tag")

    everywhere = PartitionSpec()
    arrays = [
        jax.make_array_from_single_device_arrays(
            parts[0].shape,
            NamedSharding(mesh, everywhere),
            jax.device_put(parts, list(mesh.devices.flat)),
        )
        for parts in shards
    ]
    specs = [everywhere] * len(arrays), [everywhere] * len(wanted)
    outputs = jax.jit(splice(rewrite(text), mesh, *specs, [describe(t) for t in types]))(*arrays)
    joined = (
        join(
            [np.asarray(shard.data) for shard in output.addressable_shards], placement, whole, mesh
        )
        for output, (whole, placement) in zip(outputs, wanted, strict=True)
    )
    return [list(itertools.islice(joined, len(trial.op.results))) for trial in trials]

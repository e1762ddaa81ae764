"""Checks every strategy of some calls against the unsharded op.

The strategies of all the calls become the ops of one function, with every placement given. The
partition pass gives each its local form, and the emitted Python runs on simulated ranks.
"""

import functools
import itertools
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from calls import Call, find_example, module_text
from simulation import Simulation

from autoshard._compile.compiler import find_compiler
from autoshard._runtime.launch import Result
from autoshard._verify.reference import describe_difference, find_tolerance

_BATCH = 1000  # strategies in one program


class Row(NamedTuple):
    table: str
    names: list[str]
    notation: str
    linear: str
    additive: bool
    has_local_form: bool
    whole: str


class Strategy(NamedTuple):
    call: Call
    random: bool
    scratch_bytes: int
    collectives: list[list[str]]  # That its rule lists: kind, axes and the most bytes.
    placements: list[str]

    def __str__(self):
        return f"{self.call} as {' | '.join(self.placements)}"


def run_tool(name, text=None, options=()):
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(text or "")
        file.flush()
        command = [Path(find_compiler()).with_name(name), *[file.name] * bool(text), *options]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{name} ended with {done.returncode}: {done.stderr[:2000]}"
    return done.stdout


@functools.cache
def list_rows():
    lines = (line.split("\t") for line in run_tool("autoshard-rules").splitlines())
    return [
        Row(table, names.split(), notation, linear, additive == "1", local == "1", whole)
        for table, names, notation, linear, additive, local, whole in lines
    ]


def list_strategies(calls, mesh):
    """A call that has no rule has no strategy."""
    text = run_tool("autoshard-rules", module_text(mesh, [(call, None) for call in calls]))
    rows = (line.split("\t") for line in text.splitlines())
    return [
        Strategy(calls[int(number)], random == "1", int(scratch), _parse(listed), placements)
        for number, random, scratch, listed, *placements in rows
    ]


def _parse(collectives):
    return [each.split(":") for each in collectives[1:].split(";") if each]


def partition(strategies, mesh, *options):
    text = module_text(mesh, [(strategy.call, strategy.placements) for strategy in strategies])
    return run_tool("autoshard-opt", text, ["--autoshard-partition", *options])


def _may_stay_whole(call, size):
    """Pairs and halves cannot be given an odd size."""
    return call.whole and (size % 2 or call.whole.startswith("the two"))


def find_unsplit(calls):
    """Describes each call with no rule, or a dimension that stays whole for no stated reason."""
    strategies = list_strategies(calls, "x=2")
    faults = [f"{call} has no rule" for call in set(calls) - {each.call for each in strategies}]
    for call, group in itertools.groupby(strategies, lambda strategy: strategy.call):
        placements = zip(*(strategy.placements for strategy in group), strict=True)
        tensors = zip([*call.operands, *call.results], placements, strict=True)
        for number, (tensor, texts) in enumerate(tensors):
            if call.whole and number - len(call.operands) in call.opaque:
                continue
            if call.name == "_embedding_bag_backward" and number in (4, 5) and tensor.dim() == 1:
                continue  # These are the opaque results of the forward op.
            split = set(map(int, re.findall(r"S\((\d+)", " ".join(texts))))
            faults += [
                f"{call}: nothing splits dimension {dim} of tensor {number}"
                for dim, size in enumerate(tensor.shape)
                if size > 1 and dim not in split and not _may_stay_whole(call, size)
            ]
    return faults


def find_faults(strategies, mesh, other_size=None):
    """Describes each strategy that fails or gives a wrong result.

    Where sizes vary, the calls are at `other_size(example)`.
    """
    if len(strategies) > _BATCH:
        batches = (strategies[i : i + _BATCH] for i in range(0, len(strategies), _BATCH))
        return [fault for batch in batches for fault in find_faults(batch, mesh, other_size)]
    try:
        return list(_compare(strategies, mesh, other_size))
    except Exception as error:
        if len(strategies) == 1:
            return [f"{strategies[0]} on {mesh}: {type(error).__name__}: {error}"]
        half = len(strategies) // 2
        faults = find_faults(strategies[:half], mesh, other_size)
        faults = faults or find_faults(strategies[half:], mesh, other_size)
        if not faults:
            raise
        return faults


def _check_collectives(strategies, mesh):
    """The local forms run the collectives that their rules list, though maybe an axis at a time."""
    report = json.loads(partition(strategies, mesh, "--emit=json"))
    emitted = [
        (x["kind"], a, x["bytes"]) for x in report["collectives"] for a in x["axis"].split(",")
    ]
    listed = [
        (kind, axis, int(most))
        for strategy in strategies
        for kind, axes, most in strategy.collectives
        for axis in axes.split(",")
    ]
    assert len(emitted) == len(listed), f"it lists {listed}, but runs {emitted}"
    for strategy in strategies:
        count = sum(len(axes.split(",")) for _, axes, _ in strategy.collectives)
        for ran, said in zip(sorted(emitted[:count]), sorted(listed[:count]), strict=True):
            assert ran[:2] == said[:2] and ran[2] <= said[2], f"it lists {said}, but runs {ran}"
        del emitted[:count], listed[:count]


def _compare(strategies, mesh, other_size):
    _check_collectives(strategies, mesh)
    example = find_example([each.call for each in strategies])
    sizes = {name: other_size(size) for name, size in example.items()}
    ranks = Simulation(partition(strategies, mesh, "--emit=python"), sizes)
    by_result = ranks.run([operand for each in strategies for operand in each.call.operands])
    results = zip(ranks.names["RESULTS"], by_result, strict=True)
    distribute = functools.cache(ranks.distribute)
    tolerance = functools.cache(find_tolerance)
    for strategy in strategies:
        # The terms of a partial operand may be far larger than the result, and round accordingly.
        slack = 1e-5 * ("P(" in "".join(strategy.placements[: len(strategy.call.operands)]))
        for index, whole in enumerate(strategy.call.results):
            row, terms = next(results)
            slot = Result(*row)
            expected = distribute(whole, slot.shape, re.sub(r"P\(\w+\)", "R", slot.placement))
            entries = slot.placement.split(",")
            shards = [ranks.reduce(terms, rank, entries) for rank in range(len(terms))]
            if strategy.random or index in strategy.call.opaque:
                fault = _check_layout(shards, expected)
                if strategy.random and strategy.call.uniform and not fault:
                    fault = _check_draws(ranks, shards, entries)
            else:
                faults = (
                    describe_difference(shard, part, tolerance(whole) + slack)
                    for shard, part in zip(shards, expected, strict=True)
                    if shard.dtype != part.dtype or not shard.equal(part)
                )
                fault = next(filter(None, faults), None)
            if fault:
                yield f"{strategy} on {mesh}: result {index} {fault}"


def _check_layout(shards, expected):
    for shard, part in zip(shards, expected, strict=True):
        if (shard.dtype, shard.shape) != (part.dtype, part.shape):
            return f"is {shard.dtype} {list(shard.shape)}, not {part.dtype} {list(part.shape)}"
    return None


def _check_draws(ranks, shards, entries):
    """Replicas must draw the same numbers, and shards others."""
    places = [
        [index for index, entry in zip(at, entries, strict=True) if entry[0] == "S"]
        for at in ranks.coordinates
    ]
    for (a, a_place), (b, b_place) in itertools.combinations(zip(shards, places, strict=True), 2):
        if a.numel() and torch.equal(a, b) != (a_place == b_place):
            return "differs between replicas" if a_place == b_place else "is alike on two shards"
    return None

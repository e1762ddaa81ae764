"""Plans the example call, places the parameters as that plan says, and keeps its program."""

import dataclasses
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._compile.globs import matches
from .._compile.planning import Compiled, Request, Settings, compile_graph
from .._compile.saved_plans import drop_settings, list_stored_tags
from .._compile.tags import group_tags, keep_tags_that_ran, leave_out_axis, spell_tags
from .._grid import Event
from .._record.recorder import Line
from .._record.structure import collector_paused, list_tensors
from .._record.tape import Unrecordable, digest, is_about_no_values
from .._runtime.placement import AxisEntry, format_placement, parse_placement
from .example import ExampleCall
from .lookup import note_program
from .programs import spell_numbers
from .requests import load_program, make_request
from .runner import Runner

# Takes placements by name, and the tensors to leave as they are.
Materialize = Callable[[Mapping[str, str], list[torch.Tensor]], None]


def make_first_plan(
    runner: Runner,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    ignored: Collection[str],
    materialize: Materialize,
) -> tuple[dict[str, Any], str]:
    """Returns the report and the plan file."""
    start, grid = time.perf_counter(), runner.grid
    call, failure = _record(runner, args, kwargs)
    seconds = time.perf_counter() - start
    inventory = call.inventory
    sharded = {name: x for name, x in inventory.parameters.items() if isinstance(x, DTensor)}
    pins = {name: grid.replicated for name in inventory.parameters if name in ignored}
    pins.update((name, grid.placement_of(x, name)) for name, x in sharded.items())

    requests: list[Request] = []  # On the first rank.

    def compile_first() -> tuple[Compiled, str, Line]:
        if failure is not None:
            raise failure
        if not call.reason:
            try:
                requests.append(make_request(call, {}))
                return _compile(runner, requests[0], pins), "", call.line
            except Unrecordable as reason:
                call.reason = str(reason)
        return (
            _compile_parameters(runner, call.request_for_parameters(), pins),
            call.reason,
            call.line,
        )

    with collector_paused():
        compiled, reason, line = grid.from_first_rank(compile_first)
    if reason and (not runner.may_fall_back or len(runner.replicas.ranks) == 1):
        runner.announce(reason, line)  # Otherwise the first real call will.
    if runner.is_local and compiled.report["pipeline"]:
        raise NotImplementedError("the plan has a pipeline, which needs outputs='whole'")
    runner.eager_reason = reason if reason == _READS_MEMORY else ""
    start, report = time.perf_counter(), compiled.report
    placements = {
        **dict.fromkeys(inventory.list_attributes(), grid.replicated),
        **report["placements"],
    }
    materialize(placements, list(sharded.values()))
    report["setup_seconds"] = {
        "trace": seconds,
        **report["setup_seconds"],
        "initialize": time.perf_counter() - start,
    }

    runner.forget_state()
    state = runner.find_state()
    if runner.later_settings.plan is not None:
        runner.later_settings = dataclasses.replace(
            runner.later_settings, saved_plan=compiled.plan_file
        )
    runner.later_settings = dataclasses.replace(runner.later_settings, pipeline=report["pipeline"])
    if runner.is_local:
        runner.later_settings = _settings_without_axis(runner, compiled)
        kinds = [kind.lower() for tag in runner.later_settings.tags.values() for kind in tag]
        runner.needs_programs = len(runner.replicas.ranks) > 1 or "recompute" in kinds
        return report, compiled.plan_file
    # Ranks whose examples have other values may have recorded another tape than the one compiled.
    is_whole = failure is None and not reason and not call.reason
    rows = grid.exchange(
        Event.END, is_whole and digest((call.tape.digest(), spell_numbers(call.tape)))
    )
    if is_whole and len(set(rows)) == 1:
        runner.programs.families[*call.key[:-1], state.placements] = call.family
        runner.kinship.add_example(call, state, requests[0].graph if requests else None)
        lifted = call.family.lift_numbers(call.tape)
        note_program(
            call,
            runner.programs.find(
                call.family, call.tape, lifted, lambda: load_program(call, compiled)
            ),
            lifted,
        )
    return report, compiled.plan_file


_READS_MEMORY = "hands a tensor to code that reads its memory"


def _record(
    runner: Runner, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[ExampleCall, Exception | None]:
    """A guess that makes the model raise is tried the other way."""
    named, state = runner.namer.bind(args, kwargs), runner.find_state()
    known = {*runner.namer.names, *named, *(path for path, _ in list_tensors(dict(named)))}
    if unknown := sorted(runner.options.batch_dims.keys() - known):
        raise ValueError(f"batch_dims names '{unknown[0]}', which is no argument of the model")
    try:
        arguments, _, _ = runner.read_arguments(state, named, True)
    except Exception as error:
        runner.replicas.report(error)
        raise
    failure = None
    for guess in 0, 1:
        call = ExampleCall(runner, state, arguments, frozenset())
        call.guess = guess
        try:
            with collector_paused():
                call.record_all(runner.forward, named, len(args), list(kwargs))
            return call, None
        except Exception as error:
            if is_about_no_values(error):
                call.reason = _READS_MEMORY
                return call, None
            failure = failure or error
        finally:
            call.recorder.abandon()
        if not call.guessed:
            return call, failure
    call.reason = (
        f"reads a value that the example does not have, and then raises {type(failure).__name__}"
    )
    return call, None


def _compile(runner: Runner, request: Request, pins: Mapping[str, str]) -> Compiled:
    """The parameters are not placed yet, and the user's pins on outputs are to hold."""
    graph, grid, settings = request.graph, runner.grid, runner.later_settings
    parameters = {argument.name for argument in graph.arguments if argument.role == "parameter"}
    kept = {name: placement for name, placement in request.pins.items() if name not in parameters}
    if not runner.is_local:
        return compile_graph(Request(graph, grid.axes, {**kept, **pins}, True), settings)
    kept = {name: _add_axis(placement, runner) for name, placement in kept.items()}
    options = "--local-axes", str(runner.options.batch_axis)
    return compile_graph(Request(graph, grid.axes, {**kept, **pins}, True, options), settings)


def _compile_parameters(runner: Runner, request: Request, pins: Mapping[str, str]) -> Compiled:
    """With no ops to plan for, parameters that the user has not placed are sharded."""
    settings, graph = runner.later_settings, request.graph
    names = [argument.name for argument in graph.arguments]
    place = {glob: placement for glob, placement in settings.place.items() if matches(glob, names)}
    tags = keep_tags_that_ran(spell_tags(settings.tags, graph.classes), graph)
    kinds = group_tags(tags)
    if not place and not pins and not tags and settings.plan is None and names:
        kinds["path:"] = [
            "fully_shard@" + (runner.options.batch_axis or next(iter(runner.grid.axes)))
        ]
    settings = dataclasses.replace(settings, place=place, tags=kinds, pipeline=None)
    return compile_graph(Request(graph, runner.grid.axes, pins, True), settings)


def _add_axis(placement: str, runner: Runner) -> str:
    entries = list(parse_placement(placement))
    if len(runner.grid.axes) > 1:
        entries.insert(runner.batch_index, AxisEntry())
    return format_placement(entries)


def _settings_without_axis(runner: Runner, compiled: Compiled) -> Settings:
    """A program without the batch axis counts parameters and gradients that it never holds all of.

    So its limit is moved by the difference from what the first plan counts for them.
    """
    state, report = runner.find_state(), compiled.report
    seen = sum(
        math.prod(block.shape(index, runner.batch_index)) * x.element_size() * (1 + x.requires_grad)
        for block in state.blocks
        for index, x in enumerate(block.parameters)
    )
    held = sum(report["memory"][kind] for kind in ("parameters", "gradients", "optimizer"))
    tags = leave_out_axis(list_stored_tags(compiled.plan_file), str(runner.options.batch_axis))
    others = drop_settings(compiled.plan_file, ("tag", "optimizer", "memory-limit"))
    limit, seed = report["limit_bytes"] - held + seen, runner.later_settings.random_plan
    later = runner.later_settings
    choices = later.microbatches, later.recompute, later.fused
    return Settings({}, group_tags(tags), "none", limit, None, seed, None, None, others, *choices)

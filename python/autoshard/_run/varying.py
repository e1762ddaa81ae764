"""Notices that calls differ only in their sizes, and compiles one program for all of them.

The second such call is compiled with formulas for its sizes. A later one may use that program if
its tape follows the formulas, and the plan fits in memory at its sizes. Otherwise it is compiled
too, with formulas that all the calls so far follow.

The forward pass is recorded on every call, so its sizes are always checked. The backward pass is
recorded and checked for the first few new shapes, and wherever its sizes are still in doubt.
"""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._compile.compiler import CompilerError
from .._compile.planning import Compiled, Request, Settings, compile_graph, has_batch
from .._record.essence import Essence
from .._record.fitting import MOST_NAMES, Fit
from .._record.graph import Graph
from .._record.outline import outline_graph, outline_tape, resize_graph
from .._record.tape import Type
from .program import Program
from .requests import identify_state, load_program, on_first_rank
from .state import State

if TYPE_CHECKING:
    from .recorded import RecordedCall

_CHECKED_BACKWARDS = 3
_MOST_SAMPLES = 16
_NO_FIT = 3  # The compiler's status.
_START = 0, 0, 0


@dataclasses.dataclass
class _General:
    """A program whose sizes vary."""

    program: Program
    fit: Fit
    essence: Essence
    forward_count: int  # Of the sizes.
    outputs: list[Any]
    confirmations: int = 0

    def is_sure_at(self, names: Sequence[int]) -> bool:
        """Tells whether the backward pass need not be recorded to know its sizes."""
        return self.confirmations >= _CHECKED_BACKWARDS and self.fit.is_unambiguous(names)

    def at(self, names: Sequence[int], slots: Mapping[int, int] | None = None) -> Program | None:
        return self.program.at_sizes({f"s{i}": size for i, size in enumerate(names)}, slots or {})


@dataclasses.dataclass
class _Kin:
    """The calls whose tapes differ only in their sizes."""

    # On the first rank: the sizes and the graph of each that was compiled.
    samples: list[tuple[list[int], Graph]] = dataclasses.field(default_factory=list)
    programs: list[_General] = dataclasses.field(default_factory=list)
    stays_fixed: bool = False


class Kinship:
    def __init__(self) -> None:
        self._kins: dict[Hashable, _Kin] = {}
        # By all but the tape, then by the forward pass: the kin whose backward pass it last had.
        self._latest: dict[Hashable, dict[Hashable, _Kin]] = {}
        self._floats: dict[Hashable, dict[int, str]] = {}
        self._found: dict[int, _Kin] = {}  # By the id of a program that was compiled.

    def find_changing_floats(self, call: "RecordedCall") -> set[int]:
        """Returns the slots of those that were different in a call of another shape."""
        floats = {slot: repr(x) for slot, x in call.tape.numbers.items() if type(x) is float}
        first = self._floats.setdefault(call.outline.skeleton, {}) if floats else {}
        changing = {slot for slot, x in floats.items() if first.setdefault(slot, x) != x}
        first.update(dict.fromkeys(changing, ""))
        return changing

    def find_by_forward(self, call: "RecordedCall") -> Program | None:
        """Returns a program that is sure to serve a call, whose backward pass is not recorded."""
        latest = self._latest.get(_identify(call))
        if not latest:
            return None
        kin = latest.get(_identify_forward(call))
        for general in kin.programs if kin else ():
            names = general.fit.match(call.outline.sizes)
            if names and general.is_sure_at(names) and (program := general.at(names)):
                return program
        return _find_at_one(call, [x for kin in latest.values() for x in kin.programs])

    def note_typical(self, call: "RecordedCall", program: Program) -> None:
        """Says that later calls with this forward pass will likely have this backward pass."""
        if kin := self._found.get(id(program.original)):
            self._latest.setdefault(_identify(call), {})[_identify_forward(call)] = kin

    def add_example(self, call: "RecordedCall", placed: State, graph: Graph | None) -> None:
        """The example was recorded before its parameters were placed."""
        self.find_changing_floats(call)
        identity = *_identify(call)[:-1], placed.placements
        kin, sizes = self._find_kin(identity, call, {}, ())
        kin.samples += [(sizes, graph)] if graph else []

    def find_or_compile(
        self,
        call: "RecordedCall",
        lifted: Mapping[int, Type],
        make_request: Callable[[], Request],
        purpose: Hashable = (),
    ) -> Program:
        """Returns a program for all that the call has recorded."""
        kin, sizes = self._find_kin(_identify(call), call, lifted, purpose)
        matches = [(x, names) for x in kin.programs if (names := x.fit.match(sizes))]
        for general, names in matches:
            general.fit.confirm(names)
            general.confirmations += 1
            if program := general.at(names):
                return program
        forward_count = len(call.outline.sizes) if not lifted and not purpose else len(sizes)
        counts = _count_given(call), forward_count
        compiled, fit = on_first_rank(
            call, lambda: _compile(kin, sizes, counts, make_request(), call.runner.later_settings)
        )
        program = load_program(call, compiled)
        if fit is None:
            return program
        essence = Essence(call.tape, call.forward_end)
        general = _General(program, fit, essence, forward_count, list(call.outputs))
        kin.programs = [general, *(x for x, _ in matches)]
        self._found[id(program)] = kin
        return general.at(fit.read_names(sizes) or []) or program

    def _find_kin(
        self,
        identity: Hashable,
        call: "RecordedCall",
        lifted: Mapping[int, Type],
        purpose: Hashable,
    ) -> tuple[_Kin, list[int]]:
        tape = call.tape
        turn = tape.mark() if purpose else call.forward_end
        parts = [outline_tape(tape, *x, lifted) for x in ((_START, turn), (turn, tape.mark()))]
        floats = [x for s, x in tape.numbers.items() if type(x) is float and s not in lifted]
        skeletons = [part.skeleton for part in parts]
        key = identity, purpose, len(tape.inputs), *skeletons, *lifted, repr(floats)
        return self._kins.setdefault(key, _Kin()), parts[0].sizes + parts[1].sizes


def _identify(call: "RecordedCall") -> tuple[Any, ...]:
    inputs = [(x.name, x.placement) for x in call.inputs.values()]
    return *inputs, *identify_state(call)


def _identify_forward(call: "RecordedCall") -> Hashable:
    end = call.forward_end[1]
    floats = [x for slot, x in call.tape.numbers.items() if type(x) is float and slot < end]
    return call.outline.skeleton, repr(floats)


def _count_given(call: "RecordedCall") -> int:
    """The parameters, the buffers and the inputs have the first slots."""
    return sum(len(kind.shape) for kind in call.tape.types[: max(call.inputs, default=-1) + 1])


def _find_at_one(call: "RecordedCall", programs: Sequence[_General]) -> Program | None:
    """Looks for a program whose forward pass comes to the same where one of its sizes is 1."""
    outputs = [x._replace(slot=0) for x in call.outputs]
    is_plain = not call.assignments and all(x.base is None for x in outputs)
    if not programs or call.runs_python_backward or not is_plain:
        return None
    sizes = call.outline.sizes
    ours = Essence(call.tape, call.forward_end)
    for general in programs if ours.is_known else ():
        theirs, fit = general.essence, general.fit
        positions, values = theirs.select(range(general.forward_count)), ours.select(sizes)
        is_alike = len(positions) == len(values) and theirs.is_known
        names = fit.pick_names(dict(zip(positions, values, strict=True))) if is_alike else None
        if (
            names
            and 1 in names
            and outputs == [x._replace(slot=0) for x in general.outputs]
            and fit.is_unambiguous(names)
            and ours.reduce(sizes, [x.slot for x in call.outputs])
            == theirs.reduce(
                fit.expect(names, general.forward_count), [x.slot for x in general.outputs]
            )
        ):
            return general.at(names, dict(zip(theirs.inputs, ours.inputs, strict=True)))
    return None


def _compile(
    kin: _Kin, sizes: list[int], counts: tuple[int, int], request: Request, settings: Settings
) -> tuple[Compiled, Fit | None]:
    """The fit is None if the program is only for this call's sizes."""
    kin.samples = [*kin.samples[1 - _MOST_SAMPLES :], (sizes, request.graph)]
    # A batch that is cut into microbatches cannot vary.
    is_cut = settings.microbatches not in ("auto", 1) or (
        settings.pipeline is not None and settings.microbatches != 1 and has_batch(request.graph)
    )
    may_vary = len(kin.samples) > 1 and not kin.stays_fixed and not is_cut
    if may_vary and (found := _generalize(kin, counts)):
        try:
            compiled = compile_graph(request._replace(graph=found[0]), settings)
            kin.stays_fixed = not compiled.report["sizes"]
            return compiled, None if kin.stays_fixed else found[1]
        except CompilerError as error:
            if error.status != _NO_FIT:
                raise
    return compile_graph(request, settings), None


def _generalize(kin: _Kin, counts: tuple[int, int]) -> tuple[Graph, Fit] | None:
    outlines = [(sizes, outline_graph(graph)) for sizes, graph in kin.samples]
    alike = [(sizes, x.sizes) for sizes, x in outlines if x.skeleton == outlines[-1][1].skeleton]
    fit = Fit([sizes for sizes, _ in alike], *counts)
    varying = 0 < fit.name_count <= MOST_NAMES and fit.generalize([sizes for _, sizes in alike])
    return (resize_graph(kin.samples[-1][1], varying), fit) if varying else None

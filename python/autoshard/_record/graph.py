"""Turns a tape into the pure graph that the compiler reads: no writes, and nothing unused."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _torch
from .recorder import Recorder
from .signatures import TAKES_NUMBER, describe
from .tape import Op, Origin, Tape, Type, Unrecordable, contiguous_type

aten = torch.ops.aten


class Argument(NamedTuple):
    name: str
    role: str  # "parameter", "buffer", "constant", "input" or "tangent".
    slot: int


class Result(NamedTuple):
    role: str  # "output", "loss", "gradient", "update", or "draw" for an output as it was drawn.
    slot: int
    of: Argument | None = None  # For an output, its tangent.


@dataclasses.dataclass
class Graph:
    arguments: list[Argument]
    ops: list[Op]
    results: list[Result]
    types: list[Any]  # By slot.
    numbers: dict[int, Any]
    classes: Mapping[str, str]  # The qualified class of each module, by path.

    def list_modules(self, origin: Origin) -> dict[str, str]:
        """A container such as ModuleList never runs, but it encloses its members all the same."""
        lineages = (itertools.accumulate(p.split("."), "{}.{}".format) for p in origin.modules)
        return {path: self.classes.get(path, "") for path in itertools.chain([""], *lineages)}

    def find_gradient_sources(self) -> list[set[int]]:
        """Returns, for each gradient, the outputs whose tangents it depends on."""
        sources = {
            r.of.slot: 1 << i for i, r in enumerate(self.results) if r.role == "output" and r.of
        }
        for signature, operands, first, _ in self.ops:
            found = 0
            for slot in operands:
                found |= sources.get(slot, 0)
            sources.update(dict.fromkeys(range(first, first + len(signature.types)), found))
        masks = [sources.get(r.slot, 0) for r in self.results if r.role == "gradient"]
        return [{i for i in range(mask.bit_length()) if mask >> i & 1} for mask in masks]


def number_type(tape: Tape, op: Op) -> Type | None:
    """Returns the type of a tensor that would act as the op's number does, if there is one."""
    result, operand = op[0].types[0], tape.types[op[1][0]]
    dtype = result.dtype
    if dtype in (torch.float16, torch.bfloat16):
        dtype = torch.float32
        if not operand.shape or operand.dtype != result.dtype:
            return None
    elif dtype not in (torch.float32, torch.float64, torch.int64):
        return None
    return contiguous_type((), dtype, result.device)


def build_graph(
    recorder: Recorder,
    ops: Sequence[Op],
    arguments: Sequence[Argument],
    results: Sequence[Result],
    classes: Mapping[str, str],
    with_updates: bool = True,
) -> Graph:
    """A number or an op's result that is among the arguments comes from there instead."""
    builder = _Builder(recorder, ops, {argument.slot for argument in arguments})
    forward = list(itertools.takewhile(lambda op: not op[3].backward, ops))
    written = _list_written(recorder.tape, forward) if with_updates else set()
    if any(
        root in recorder.tape.inputs for root in _list_written(recorder.tape, ops[len(forward) :])
    ):
        raise Unrecordable("writes into an argument or a buffer in its backward pass")
    named = {argument.slot: argument for argument in reversed(arguments)}
    given = {result.of.slot for result in results if result.role == "update" and result.of}
    results = [
        *results,
        *(Result("update", s, named[s]) for s in sorted(written & named.keys() - given)),
    ]
    try:
        builder.add(forward)
        early = [
            r if r.role in ("gradient", "draw") else r._replace(slot=builder.read(r.slot))
            for r in results
        ]
        builder.add(ops[len(forward) :])
        results = [
            r._replace(slot=builder.read(r.slot)) if r.role == "gradient" else r for r in early
        ]
    except (RuntimeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Unrecordable(
            f"writes into a tensor in a way that has no pure form: {cause}"
        ) from error
    tape = builder.pure.tape
    numbers = {slot: value for slot, value in tape.numbers.items() if slot not in named}
    return Graph(list(arguments), _simplify(tape, results), results, tape.types, numbers, classes)


def _list_written(tape: Tape, ops: Sequence[Op]) -> set[int]:
    return {tape.roots[operands[i]] for signature, operands, _, _ in ops for i in signature.writes}


def _simplify(tape: Tape, results: list[Result]) -> list[Op]:
    """Drops the copies that overwrite a whole tensor of the same type, and then all dead ops."""
    same: dict[int, int] = {}
    ops = []
    for signature, operands, first, origin in tape.ops:
        operands = [same.get(slot, slot) for slot in operands]
        is_copy = signature.func is aten.copy.default and operands[1] not in tape.inputs
        if is_copy and tape.types[operands[1]] is tape.types[first]:
            same[first] = operands[1]
        elif signature.func is aten.detach.default:  # No gradient is left to stop.
            ops.append((signature._replace(func=aten.alias.default), operands, first, origin))
        else:
            ops.append((signature, operands, first, origin))
    results[:] = [result._replace(slot=same.get(result.slot, result.slot)) for result in results]
    needed, kept = {result.slot for result in results}, []
    for op in reversed(ops):
        # The number that an op reads from a tensor is in later ops' arguments, as a symbol.
        gives_symbol = (
            any(kind.example is not None for kind in op[0].types)
            or op[0].func is aten._local_scalar_dense.default
        )
        if gives_symbol or not needed.isdisjoint(range(op[2], op[2] + len(op[0].types))):
            needed.update(op[1])
            kept.append(op)
    return kept[::-1]


class _Builder:
    """Copies ops to a second tape. Those on memory that is ever written into go through PyTorch's
    functionalization, under a second recorder.
    """

    def __init__(self, recorder: Recorder, ops: Sequence[Op], given: Collection[int]) -> None:
        self._tape, self._given = recorder.tape, given
        writers = (op for op in ops if op[0].writes)
        self._writes_left = Counter(
            root for op in writers for root in _list_written(self._tape, [op])
        )
        self.pure = Recorder(self, recorder.fake_mode)
        tape = self.pure.tape
        tape.types, tape.numbers = list(self._tape.types), dict(self._tape.numbers)
        tape.roots, tape.inputs = list(range(len(tape.types))), dict(self._tape.inputs)
        self._functional: dict[int, torch.Tensor] = {}
        # The numbers that are arguments become tensors, even if their ops are left out.
        self._lifted = self._tape.numbers.keys() & given
        for op in self._tape.ops if self._lifted else ():
            if len(op[1]) > 1 and op[1][1] in self._lifted:
                tape.types[op[1][1]] = number_type(self._tape, op)

    def give_up(self, reason: str) -> None:
        raise Unrecordable(reason)

    def add(self, ops: Sequence[Op]) -> None:
        written, roots = self._tape.writes, self._tape.roots
        for op in ops:
            signature, operands, first, self.pure.origin = self._lift_number(op)
            slots = range(first, first + len(signature.types))
            if first in self._given and slots:
                continue
            if not signature.writes and (
                all(i < 0 or roots[operands[i]] not in written for i in signature.sources)
                or (len(slots) > 1 and all(map(self._is_settled, operands)))
            ):
                self.pure.tape.ops.append((signature, list(map(self.read, operands)), first, op[3]))
                continue
            if signature.is_random:
                raise Unrecordable(f"calls {signature.func}, which both draws and writes")
            self._writes_left.subtract(_list_written(self._tape, [op]))
            values = list(map(self._wrap, operands))
            with self._functionalizing():
                self._functional.update(zip(slots, signature.run(values), strict=True))

    def read(self, slot: int) -> int:
        """Returns the slot that holds this one's present value."""
        if slot not in self._functional:
            return slot
        with self._functionalizing():
            _torch.sync_functional(self._functional[slot])
        return self.pure.slot_of(_torch.from_functional(self._functional[slot]))

    def _is_settled(self, slot: int) -> bool:
        """Tells whether views of it can do without functionalization, which would repeat a split
        for each of its pieces.
        """
        return (
            not self._writes_left[self._tape.roots[slot]]
            and self.pure.tape.types[self.read(slot)] is self._tape.types[slot]
        )

    def _wrap(self, slot: int) -> Any:
        if not isinstance(self.pure.tape.types[slot], Type):
            return self._tape.numbers[slot]
        if slot not in self._functional:
            self._functional[slot] = _torch.to_functional(self.pure.make(slot))
        return self._functional[slot]

    def _lift_number(self, op: Op) -> Op:
        signature, operands, first, origin = op
        if len(operands) < 2 or operands[1] not in self._lifted:
            return op
        kinds: list[Any] = [self._tape.types[operands[0]], self.pure.tape.types[operands[1]]]
        args, kwargs = signature.bind(kind.template for kind in kinds)
        if signature.func._overloadname == "Scalar" and len(args) > 2:
            args, kwargs = args[:2], {"alpha": args[2]}
        lifted = describe(TAKES_NUMBER[signature.func], args, kwargs, kinds, None)
        return lifted, operands, first, origin

    @contextlib.contextmanager
    def _functionalizing(self) -> Iterator[None]:
        # A model's read of a value comes here from within an op, where PyTorch excludes the key.
        allowed = _torch.setting_key_excluded(_torch.DispatchKey.Functionalize, False)
        with torch.inference_mode(False), torch.no_grad(), allowed, self.pure:
            _torch.enable_functionalization(reapply_views=True)
            try:
                yield
            finally:
                _torch.disable_functionalization()

"""The dispatch mode that writes a tape.

Ops return plain tensors that have a type and no values. Autograd runs above the mode as usual, so
differentiating those tensors writes the backward pass on the same tape. What the mode cannot do
alone, it asks of its host: to compute a value that the model reads, or to give up recording.
"""

import bisect
import contextlib
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._torch import FakeTensorMode, TorchDispatchMode
from . import rewrites
from .draws import Draws, is_in_function
from .lazy import Lazy, derive, stays_lazy
from .signatures import TAKES_NUMBER, describe
from .tape import (
    NO_VALUES,
    Origin,
    Signature,
    Tape,
    Type,
    Unrecordable,
    contiguous_type,
    fill_holes,
    lacks_values,
    type_of,
)

Tensor = torch.Tensor
_is_grad_enabled = torch.is_grad_enabled
_saved_tensor_hooks = _torch.top_saved_tensor_hooks
_NUMBER_TAKERS = frozenset(map(id, TAKES_NUMBER))
_ADD = torch.ops.aten.add.Tensor
_SIGNATURES: dict[tuple[Any, ...], Signature] = {}
_MOST_SIGNATURES = 1 << 16


class Host(Protocol):
    def evaluate(self, slots: Sequence[int]) -> list[torch.Tensor]:
        """Returns the present, whole values of these slots. It may raise Unrecordable."""

    def give_up(self, reason: str) -> None:
        """Gives every recorded tensor its values and sets `stopped`, or raises."""

    def check_eager(self, func: Any) -> None:
        """Sees each op that runs once recording has stopped."""


class Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, host: Any, fake_mode: FakeTensorMode | None = None) -> None:
        """With a `fake_mode`, sizes and numbers that depend on data are its symbols."""
        super().__init__()
        self.host: Host = weakref.proxy(host)
        self.tape = Tape()
        self.slots: dict[int, int] = {}  # By the id of a tensor that `held` keeps alive.
        self.held: list[torch.Tensor] = []
        self.lazies: dict[int, Lazy] = {}  # By slot.
        self.adopted: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}  # Outputs, by id.
        self.met: dict[int, torch.Tensor] = {}  # By slot: real tensors that have no stand-ins.
        self.assigned: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # To `.data`, by id.
        self.sized_by_data: set[int] = set()  # The slots of constants that a read has sized.
        self.origin = Origin()
        self.stopped = False
        self.notes_sources = False
        self.poses_as_cuda = False  # The tensors are on the CPU, but the tape is for CUDA.
        self.is_for_archive = False
        self.fake_mode = fake_mode
        self.draws = Draws()
        # Python that the backward pass will run.
        self.has_functions = False
        self.has_hooks = False
        self.unpack_hooks: dict[int, Any] = {}
        self._marks: list[tuple[int, Origin]] = [(0, self.origin)]  # By autograd's node number.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # It would slow each op. Dynamo is off while a call is recorded.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.stopped:
            try:
                return self.record(func, args, kwargs)
            except Unrecordable as reason:
                self.host.give_up(str(reason))
        self.host.check_eager(func)
        return func(*args, **kwargs or {})

    def record(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        """This runs for every op of every call, so the common case is written out in one piece."""
        tape, known = self.tape, self.slots
        kinds, roots, tape_key = tape.types, tape.roots, tape.key
        key: list[Any] = [id(func)]
        operands: list[int] = []
        for value in args:
            slot = known.get(id(value))
            if slot is not None:
                operands.append(slot)
                key.append(kinds[slot])
                tape_key.append(~slot if value.requires_grad else slot)
            elif type(value) is list and (not value or type(value[0]) is int):
                key.append(tuple(value))
            elif len(key) == 2 and key[0] in _NUMBER_TAKERS and type(value) in (int, float):
                operands.append(tape.add_slot(type(value)))
                tape.numbers[operands[-1]] = value
                key.append(type(value))
            else:
                key.append(value if type(value) is int else self._read(value, operands))
        if kwargs:
            key += [(name, self._read(value, operands)) for name, value in kwargs.items()]
        try:
            signature = _SIGNATURES[tuple(key)]
        except (KeyError, TypeError):
            result = rewrites.rewrite(self, func, args, kwargs or {})
            if result is not NotImplemented:
                return result
            signature = self._describe(func, args, kwargs or {}, operands, tuple(key))

        if not _is_grad_enabled():
            tape_key.append(-signature.code)
            self.has_functions = self.has_functions or is_in_function()
        else:
            tape_key.append(signature.code)
            if hooks := _saved_tensor_hooks(False):
                self.unpack_hooks[id(hooks[1])] = hooks[1]
        origin = self.origin
        if origin.backward or self.notes_sources:
            origin = self._find_origin(func)
        if not signature.is_simple:
            return self._record_unusual(signature, operands, origin, args, kwargs or {})
        slot, kind, source = len(kinds), signature.types[0], signature.sources[0]
        tape.ops.append((signature, operands, slot, origin))
        kinds.append(kind)
        roots.append(slot if source < 0 else roots[operands[source]])
        if operands and operands[0] in self.lazies and stays_lazy(func, args, kwargs or {}):
            base = self.lazies[operands[0]]
            result = self.lazies[slot] = derive(func, (base, *args[1:]), kwargs or {}, kind)
        else:
            result = kind.make() if kind.example is None else _make_symbolic(kind)
        known[id(result)] = slot
        self.held.append(result)
        return result

    def bind(self, tensor: torch.Tensor, slot: int) -> torch.Tensor:
        if id(tensor) not in self.slots:
            self.held.append(tensor)
        self.slots[id(tensor)] = slot
        return tensor

    def make(self, slot: int) -> torch.Tensor:
        kind = self.tape.types[slot]
        return self.bind(kind.make() if kind.example is None else _make_symbolic(kind), slot)

    def add_input(self, real: torch.Tensor, kind: Type) -> int:
        slot = self.tape.add_slot(kind)
        self.tape.inputs[slot] = real
        self.tape.key.append(~kind.code if real.requires_grad else kind.code)
        return slot

    def add_constant(self, real: torch.Tensor) -> torch.Tensor:
        """Returns a stand-in for a tensor that the tape alone holds."""
        return self.make(self.add_input(real, type_of(real)))

    def add_selection(self, real: torch.Tensor) -> torch.Tensor:
        """Adds a constant whose size depends on data."""
        self.sized_by_data.add(len(self.tape.types))
        return self.add_constant(real)

    def slot_of(self, tensor: torch.Tensor) -> int:
        slot = self.slots.get(id(tensor))
        return self._meet(tensor) if slot is None else slot

    def values_of(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        slots = list(map(self.slot_of, tensors))
        with outside():
            return self.host.evaluate(slots)

    def enter_module(self, origin: Origin) -> None:
        self.origin = origin
        if not origin.backward:
            self._marks.append((_torch.next_node_number(), origin))

    def add_tangent(self, output: int) -> int:
        kind = self.tape.types[output]
        self.tape.key.append(output)
        return self.tape.add_slot(contiguous_type(kind.shape, kind.dtype, kind.device))

    def differentiate(
        self,
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        tangents: Sequence[torch.Tensor],
    ) -> Sequence[torch.Tensor | None]:
        self.origin, self.draws.is_closed = Origin(backward=True), True
        with contextlib.ExitStack() as stack:
            for real in self.met.values():  # Its hooks run when its real gradient arrives.
                if real._backward_hooks:
                    stack.callback(real._backward_hooks.update, dict(real._backward_hooks))
                    real._backward_hooks.clear()
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(_torch.without_autocast())
            # `torch.autograd.grad` would take function modes off their stack meanwhile.
            gradients: Sequence[torch.Tensor | None] = _torch.engine.run_backward(
                tuple(outputs),
                tuple(tangents),
                keep_graph=True,
                create_graph=False,
                inputs=tuple(inputs),
                allow_unreachable=True,
                accumulate_grad=False,
            )
        return gradients

    def release(self, start: int) -> None:
        """Lets go of the tensors from this position in `held` on, unless others hold them."""
        weak = [(weakref.ref(x), self.slots.pop(id(x))) for x in self.held[start:]]
        del self.held[start:]
        for reference, slot in weak:
            if (tensor := reference()) is not None:
                self.bind(tensor, slot)

    def abandon(self) -> None:
        """For a call that will never run. Python may still hold some of its tensors.

        Where their memory cannot raise an error, reading it would crash, so they move to 'meta'.
        """
        if _torch.set_access_error is None:
            for x in self.held:
                if type(x) is Tensor and lacks_values(x):
                    _torch.swap_tensor_impl(x, torch.empty(x.shape, dtype=x.dtype, device="meta"))

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forgets a backward pass."""
        self.tape.rewind(mark)
        self.slots = {key: slot for key, slot in self.slots.items() if slot < mark[1]}
        self.held = [x for x in self.held if id(x) in self.slots]
        self.met = {slot: x for slot, x in self.met.items() if slot < mark[1]}
        self.lazies = {slot: x for slot, x in self.lazies.items() if slot < mark[1]}

    def _read(self, value: Any, operands: list[int]) -> Any:
        """Returns an argument's part of the signature's key, and lists its tensors."""
        if isinstance(value, Tensor):
            slot = self.slot_of(value)
            operands.append(slot)
            self.tape.key.append(~slot if value.requires_grad else slot)
            return self.tape.types[slot]
        if isinstance(value, list | tuple):
            return tuple([self._read(item, operands) for item in value])
        # 1, 1.0 and True are equal keys, and so are 0.0 and -0.0.
        return (type(value), repr(value)) if isinstance(value, float | bool | complex) else value

    def _meet(self, real: torch.Tensor) -> int:
        output, slot = self.adopted.get(id(real), (None, 0))
        if output is not None and output() is real:
            return slot
        if lacks_values(real) and type(real) is not Lazy and not isinstance(real, DTensor):
            raise RuntimeError(NO_VALUES)
        is_subclass = _torch.dispatch_keys(real).has(_torch.DispatchKey.Python)
        if is_subclass and not isinstance(real, DTensor):
            raise Unrecordable(f"uses a tensor of the class {type(real).__name__}")
        if real.layout != torch.strided or real.is_nested or real.is_quantized:
            raise Unrecordable("uses a sparse, nested or quantized tensor")
        if not _torch.has_storage(real):
            raise Unrecordable("uses a transform of torch.func")
        slot = self.add_input(real, type_of(real))
        self.met[slot] = self.bind(real, slot)
        return slot

    def _describe(
        self, func: Any, args: Any, kwargs: dict[str, Any], operands: list[int], key: Any
    ) -> Signature:
        kinds = [self.tape.types[slot] for slot in operands]
        signature = describe(func, args, kwargs, kinds, self.fake_mode)
        if self.fake_mode is None and not rewrites.is_conditional(signature):
            if len(_SIGNATURES) >= _MOST_SIGNATURES:
                _SIGNATURES.clear()
            with contextlib.suppress(TypeError):
                _SIGNATURES[key] = signature
        return signature

    def _record_unusual(
        self, signature: Signature, operands: list[int], origin: Origin, args: Any, kwargs: Any
    ) -> Any:
        tape = self.tape
        tensors: list[Any] = []
        if signature.writes:
            leaves = [x for value in (*args, *kwargs.values()) for x in _flatten(value)]
            found = iter([x for x in leaves if isinstance(x, Tensor)])
            tensors = [None if slot in tape.numbers else next(found) for slot in operands]
            self._check_write(signature, operands, tensors)
        first = self.draws.find_repeat(signature, len(tape.types)) if signature.is_random else None
        if first is not None:
            tape.key.append(first)
            slots = range(first, first + len(signature.types))
            return fill_holes(signature.returns, map(self.make, slots))
        for index in signature.writes:
            tape.writes.setdefault(tape.roots[operands[index]], []).append(len(tape.ops))
        tape.ops.append((signature, operands, len(tape.types), origin))
        results = []
        for kind, source in zip(signature.types, signature.sources, strict=True):
            slot = tape.add_slot(kind)
            tape.roots[slot] = slot if source < 0 else tape.roots[operands[source]]
            results.append(tensors[source] if source in signature.writes else self.make(slot))
        return fill_holes(signature.returns, iter(results))

    def _check_write(self, signature: Signature, operands: list[int], tensors: list[Any]) -> None:
        tape = self.tape
        tracked = _is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
        for kind, source in zip(signature.types, signature.sources, strict=True):
            if source not in signature.writes:
                continue
            if tracked and tape.roots[operands[source]] in tape.inputs:
                raise Unrecordable("writes what needs a gradient into an argument or a buffer")
            if kind.example is None and kind.shape != tape.types[operands[source]].shape:
                raise Unrecordable(f"resizes a tensor in {signature.func}")

    def _find_origin(self, func: Any) -> Origin:
        """A backward op has the origin of the op that it differentiates."""
        origin = self.origin
        if not origin.backward:
            origin = origin._replace(source=str(find_line()))
            self._marks.append((_torch.next_node_number() - 1, origin))
            return origin
        node = _torch.current_node()
        # A checkpoint runs modules again, and the sum of two gradients belongs to no module.
        if origin.modules or node is None or (func is _ADD and not _is_grad_enabled()):
            return origin
        at = bisect.bisect_right(self._marks, node._sequence_nr(), key=lambda mark: mark[0])
        return self._marks[at - 1][1]._replace(backward=True)


def find_recorder() -> Recorder | None:
    """Returns the recorder that would see an op run here."""
    for index in range(_torch.count_modes()):
        mode = _torch.get_mode(index)
        if isinstance(mode, Recorder) and not mode.stopped:
            return mode
    return None


def _flatten(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)


def _make_symbolic(kind: Type) -> torch.Tensor:
    """Only a subclass can have symbols for sizes."""
    return Lazy.make(kind, None)  # type: ignore[arg-type]


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """Runs ops for real, in the middle of a recording."""
    with _torch.without_modes(), torch.no_grad(), _torch.without_autocast():
        yield


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.number}, in {self.function}'


def find_line() -> Line:
    """Returns the innermost running line that is neither PyTorch's nor ours."""
    frame, ours = sys._getframe(1), ("torch", "autoshard", "contextlib")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

"""A tape: the ops of one call in order, over numbered slots. Two equal tapes share a program.

A slot is a tensor or a number. Ops are kept as the model ran them, views and writes included, so
the slots that share memory have one root.
"""

import array
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import _torch

NO_VALUES = (
    "a tensor was read that has no values, since autoshard only recorded its ops: it is left over "
    "from a call that failed or from the example call, or it was used where no op can be recorded"
)

get_data = _torch.TensorBase.data.__get__
set_data = _torch.TensorBase.data.__set__


def is_about_no_values(error: Exception) -> bool:
    """The other messages are those of a PyTorch whose storages cannot have one of ours."""
    messages = NO_VALUES, "its data is not allocated yet", "Cannot access data pointer of Tensor"
    return any(message in str(error) for message in messages)


class Unrecordable(Exception):
    """The message completes "the model ...", and says what it does."""


def digest(value: Any) -> int:
    """Unlike `hash`, this is the same in every process."""
    data = value if isinstance(value, bytes) else repr(value).encode()
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 1


class Type:
    """All that is known of a tensor but its values. Equal types are one object."""

    __slots__ = "code", "device", "dtype", "example", "offset", "shape", "stride", "template"

    def __init__(self, key: tuple[Any, ...], example: torch.Tensor | None = None) -> None:
        self.shape, self.stride, self.offset, self.dtype, self.device, conj, neg = key
        self.example = example  # A fake tensor, if sizes depend on data.
        self.code = digest((*key[:4], self.device.type, conj, neg))
        if example is not None:
            return
        with torch.inference_mode(False), _torch.without_python_dispatch():
            storage = _torch.storage_from_pointer(0, self.device, 1 << 60)
            empty = torch.empty(0, dtype=self.dtype, device=self.device)
            self.template = empty.set_(storage, self.offset, self.shape, self.stride)
        if _torch.set_access_error:
            _torch.set_access_error(storage._cdata, NO_VALUES)
        else:
            _torch.forbid_writes(self.template)
        _torch.set_conj(self.template, conj)
        _torch.set_neg(self.template, neg)
        _EMPTY_STORAGES.add(storage._cdata)

    def make(self) -> torch.Tensor:
        """Returns a plain tensor whose memory raises an error if it is read."""
        tensor: torch.Tensor = get_data(self.template)
        return tensor


_TYPES: dict[tuple[Any, ...], Type] = {}
_EMPTY_STORAGES: set[int] = set()


def intern_type(*key: Any) -> Type:
    return _TYPES.get(key) or _TYPES.setdefault(key, Type(key))


def type_of(x: torch.Tensor, offset: int = 0) -> Type:
    return intern_type(
        tuple(x.shape), x.stride(), offset, x.dtype, x.device, x.is_conj(), x.is_neg()
    )


def contiguous_type(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Type:
    stride = [1] * len(shape)
    for dim in reversed(range(len(shape) - 1)):
        stride[dim] = stride[dim + 1] * max(shape[dim + 1], 1)
    return intern_type(tuple(shape), tuple(stride), 0, dtype, device, False, False)


def storage_id(x: torch.Tensor) -> int:
    return int(_torch.storage_address(x))


def lacks_values(x: torch.Tensor) -> bool:
    return _torch.has_storage(x) and storage_id(x) in _EMPTY_STORAGES


class Hole:
    """Marks the place of an operand among an op's arguments."""

    def __repr__(self) -> str:
        return "_"


HOLE = Hole()


def fill_holes(value: Any, operands: Iterator[Any]) -> Any:
    if value is HOLE:
        return next(operands)
    if isinstance(value, list | tuple):
        return type(value)([fill_holes(item, operands) for item in value])
    return value


class Signature(NamedTuple):
    """An op with its constant arguments and the types of its tensors. Many ops share one."""

    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    returns: Any  # What the op returns, with a hole for each tensor.
    types: list[Type]  # Of those tensors.
    sources: list[int]  # For each, the operand whose memory it shares, or -1.
    writes: list[int]  # The operands that are written into.
    is_random: bool
    is_simple: bool  # It returns one tensor, writes nothing and draws nothing.
    code: int

    def bind(self, operands: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        rest = iter(operands)
        args = fill_holes(self.args, rest)
        return args, {key: fill_holes(value, rest) for key, value in self.kwargs.items()}

    def run(self, operands: Iterable[Any]) -> list[torch.Tensor]:
        args, kwargs = self.bind(operands)
        return list(_pick_tensors(self.returns, self.func(*args, **kwargs)))


def _pick_tensors(pattern: Any, value: Any) -> Iterator[torch.Tensor]:
    if pattern is HOLE:
        yield value
    elif isinstance(pattern, list | tuple):
        for part, item in zip(pattern, value, strict=True):
            yield from _pick_tensors(part, item)


class Origin(NamedTuple):
    """Where an op comes from."""

    modules: tuple[str, ...] = ()  # The paths of the running modules, outermost first.
    source: str = ""
    backward: bool = False


# A signature, the slots of its operands, that of its first result, and its origin.
Op = tuple[Signature, list[int], int, Origin]


class Tape:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.types: list[Any] = []  # By slot: a Type, or the class of a number.
        self.roots: list[int] = []
        self.inputs: dict[int, torch.Tensor] = {}  # The real tensor behind a slot.
        self.numbers: dict[int, Any] = {}  # These are no part of the key, so that they can vary.
        self.writes: dict[int, list[int]] = {}  # By root: the ops that write into it.
        self.key: list[int] = []
        self._producers: dict[int, int] = {}
        self._indexed = 0

    def add_slot(self, kind: Any) -> int:
        slot = len(self.types)
        self.types.append(kind)
        self.roots.append(slot)
        return slot

    def digest(self) -> int:
        return digest(array.array("q", self.key).tobytes())

    def mark(self) -> tuple[int, int, int]:
        return len(self.ops), len(self.types), len(self.key)

    def rewind(self, mark: tuple[int, int, int]) -> None:
        """Forgets all that was recorded after `mark()`."""
        ops, slots, key = mark
        del self.ops[ops:], self.types[slots:], self.roots[slots:], self.key[key:]
        self.inputs = {slot: x for slot, x in self.inputs.items() if slot < slots}
        self.numbers = {slot: x for slot, x in self.numbers.items() if slot < slots}
        kept = {root: [i for i in writes if i < ops] for root, writes in self.writes.items()}
        self.writes = {root: writes for root, writes in kept.items() if writes}
        self._producers, self._indexed = {}, 0

    def producer(self, slot: int) -> int | None:
        for index in range(self._indexed, len(self.ops)):
            signature, _, first, _ = self.ops[index]
            for result in range(first, first + len(signature.types)):
                self._producers[result] = index
        self._indexed = len(self.ops)
        return None if slot in self.inputs else self._producers.get(slot)

    def find_needs(self, slots: Collection[int]) -> tuple[list[Op], set[int]]:
        """Returns the ops that give these slots their present values, and the slots they need."""
        needed: set[int] = set()
        starts: set[int] = set()
        pending = [(slot, len(self.ops)) for slot in slots]
        while pending:
            slot, before = pending.pop()
            indices = [i for i in self.writes.get(self.roots[slot], ()) if i < before]
            producer = self.producer(slot)
            if producer is not None:
                indices.append(producer)
            elif slot not in self.numbers:
                starts.add(slot)
            for index in set(indices) - needed:
                needed.add(index)
                pending += [(operand, index) for operand in self.ops[index][1]]
        return [self.ops[index] for index in sorted(needed)], starts

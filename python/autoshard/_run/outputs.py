"""Finds the recorded tensors that outlive a call, and puts a program's results in their places."""

import collections
import gc
import re
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from .. import _torch
from .._grid import Grid
from .._record.lazy import Lazy
from .._record.recorder import Recorder
from .._record.replay import conform
from .._record.structure import count_python_references, count_references, list_tensors
from .._record.tape import Type, lacks_values
from .._torch import pytree
from .arguments import distribute

# The dtypes that DTensor's collectives take on every backend.
_MOVABLE = frozenset(
    {
        torch.bool,
        torch.int8,
        torch.uint8,
        torch.int32,
        torch.int64,
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
        torch.complex64,
        torch.complex128,
    }
)


class Output(NamedTuple):
    slot: int
    path: str | None  # Where the model returned it, if it did.
    requires_grad: bool
    ndim: int
    is_direct: bool  # It was returned in tuples, lists and dicts, and in no other object.
    is_plain: bool  # Python holds it elsewhere too, or it shares memory, so it must be whole.
    base: int | None  # The slot of the memory that it shares with another output, or an input.


def find_outputs(recorder: Recorder, box: list[Any]) -> tuple[list[Output], list[torch.Tensor]]:
    """`box` has the only reference to what was returned. Those tensors come first, in order."""
    paths: dict[int, str] = {}
    counts = collections.Counter[int]()
    for path, key in [(path, id(x)) for path, x in list_tensors(box[0])]:
        paths.setdefault(key, path)
        counts[key] += 1
    leaves = set(map(id, pytree.tree_leaves(box)))
    kept = find_kept(recorder, 0, counts)
    returned = {id(x): x for _, x in list_tensors(box[0]) if id(x) in recorder.slots}
    tensors = [x for x in {**returned, **kept}.values() if type(x) is Lazy or _is_recorded(x)]

    tape = recorder.tape
    roots = [tape.roots[recorder.slots[id(x)]] for x in tensors]
    sharers = collections.Counter(roots)
    outputs = []
    for x, root in zip(tensors, roots, strict=True):
        slot = recorder.slots[id(x)]
        shares = type(x) is not Lazy and _can_alias(tape.types[slot], tape.types[root])
        if root in tape.inputs:
            shares = (
                shares and _is_whole(tape.inputs[root], tape.types[root]) and not recorder.assigned
            )
        else:
            shares = shares and sharers[root] > 1
        is_plain = (
            x.dtype not in _MOVABLE
            or shares
            or id(x) in kept
            or _may_be_sized_by_data(recorder, slot)
        )
        outputs.append(
            Output(
                slot,
                paths.get(id(x)),
                x.requires_grad,
                x.ndim,
                id(x) in leaves,
                is_plain,
                root if shares else None,
            )
        )
    return outputs, tensors


def find_kept(
    recorder: Recorder, start: int, known: collections.Counter[int]
) -> dict[int, torch.Tensor]:
    """Returns, by id, the recorded tensors from `start` on with references beyond `known`."""
    known = known + collections.Counter(id(x) for pair in recorder.assigned.values() for x in pair)

    held = recorder.held

    def count() -> dict[int, int]:
        counts = count_python_references(held).items()
        more = {i: n - known[id(held[i])] for i, n in counts if i >= start}
        return {i: n for i, n in more.items() if n > 0 and _is_recorded(held[i])}

    extra = count()
    if extra:
        gc.collect(0)  # The collector has been off, so the call's cycles are all young.
        extra = count()
    if extra and (recorder.has_functions or recorder.unpack_hooks):
        own = count_references([*recorder.unpack_hooks.values(), *_list_contexts(recorder)])
        extra = {i: n for i, n in extra.items() if n > own.get(id(held[i]), 0)}
    return {id(held[i]): held[i] for i in extra}


def find_unreached(outputs: Sequence[torch.Tensor], inputs: dict[int, torch.Tensor]) -> set[int]:
    """Returns the keys of the inputs that no gradient can flow to. None of them is a leaf."""
    edges = {key: (x.grad_fn, x.output_nr) for key, x in inputs.items()}
    ends = {node for node, _ in edges.values()}
    pending = [(x.grad_fn, x.output_nr) for x in outputs] if inputs else []
    seen = set(pending)
    while pending:
        node, _ = pending.pop()
        if node is not None and node not in ends:
            pending += [edge for edge in node.next_functions if edge not in seen]
            seen.update(node.next_functions)
    return {key for key, edge in edges.items() if edge not in seen}


def _list_contexts(recorder: Recorder) -> list[Any]:
    nodes = (x.grad_fn for x in recorder.held if x.requires_grad) if recorder.has_functions else ()
    return [node for node in nodes if isinstance(node, torch.autograd.function.FunctionCtx)]


def _may_be_sized_by_data(recorder: Recorder, slot: int) -> bool:
    selections, types = recorder.sized_by_data, recorder.tape.types
    sizes = {size for selection in selections for size in types[selection].shape}
    if sizes.isdisjoint(types[slot].shape):
        return False
    return not selections.isdisjoint(recorder.tape.find_needs([slot])[1])


def _is_recorded(x: torch.Tensor) -> bool:
    return type(x) is torch.Tensor and lacks_values(x)


def _can_alias(view: Type, base: Type) -> bool:
    return view.dtype == base.dtype and not view.template.is_conj() and not view.template.is_neg()


def _is_whole(real: torch.Tensor, kind: Type) -> bool:
    layout = real.shape, real.stride(), real.device
    return not isinstance(real, DTensor) and layout == (kind.shape, kind.stride, kind.device)


def share_memory(
    outputs: Sequence[Output],
    results: list[torch.Tensor],
    bases: dict[int, torch.Tensor],
    types: Sequence[Type],
) -> None:
    """Makes the results that were views of one tensor so again."""
    bases = {slot: conform(base, types[slot]) for slot, base in bases.items()}
    tracked = collections.Counter(x.base for x in outputs if x.requires_grad)
    for index, output in enumerate(outputs):
        if output.base is not None:
            base, kind = bases[output.base], types[output.slot]
            view = base.as_strided(kind.shape, kind.stride, base.storage_offset() + kind.offset)
            # Autograd refuses a write into such a view, whose gradient would miss the others.
            results[index] = (
                view if output.requires_grad and tracked[output.base] > 1 else view.detach()
            )


def deliver(recorder: Recorder, tensors: list[torch.Tensor], results: list[torch.Tensor]) -> None:
    """Gives each recorded tensor that can take it the identity of its plain result.

    Afterwards `results` has what the user is to see, and `tensors` what is in the recorded graph.
    """
    moved = {}
    for index, (recorded, result) in enumerate(zip(tensors, results, strict=True)):
        if type(recorded) is torch.Tensor and type(result) is torch.Tensor:
            _torch.swap_tensor_impl(recorded, result)
            slot = recorder.slots[id(result)] = recorder.slots.pop(id(recorded))
            recorder.adopted[id(recorded)] = weakref.ref(recorded), slot
            tensors[index], results[index], moved[id(recorded)] = result, recorded, result
    held = recorder.held
    for index in reversed(range(len(held))):  # Outputs are mostly made last.
        if not moved:
            break
        held[index] = moved.pop(id(held[index]), held[index])


class OutputPlacements:
    """Remembers how each output was first placed, so that every kind of call gives it alike."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._known: dict[tuple[str, int], str] = {}

    def find(self, path: str, ndim: int) -> str | None:
        """An output moves within a tuple when the loss is left out."""
        return self._known.get((path, ndim)) or self._known.get((_loosen(path), ndim))

    def settle(self, path: str, ndim: int, placement: str) -> str:
        known = self._known[path, ndim] = self.find(path, ndim) or placement
        self._known.setdefault((_loosen(path), ndim), known)
        return known

    def apply(self, path: str, x: torch.Tensor) -> torch.Tensor:
        if isinstance(x, DTensor):
            return x
        placement = self.settle(path, x.ndim, self._grid.replicated)
        return x if placement == self._grid.replicated else distribute(x, self._grid, placement)


def _loosen(path: str) -> str:
    return "*" + re.sub(r"^\d+_?", "", path)

"""With record="once", runs a call's program again without the model's Python."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from .._record.recorder import outside
from .._record.replay import run_ops
from .._record.structure import copy_with, list_tensors
from .._record.tape import digest
from .._torch import pytree
from .arguments import Arguments, gather_input
from .autograd_node import Execution
from .program import Program
from .recorded import RecordedCall
from .requests import list_values
from .state import State

_CONSTANTS = bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device


def find_signature(named: Mapping[str, Any], arguments: Arguments, model_digest: int) -> Hashable:
    """Returns None if an argument is an object that could change unseen."""
    leaves, tree = pytree.tree_flatten(dict(named))
    others = [None if isinstance(x, torch.Tensor) else x for x in leaves]
    if not all(isinstance(x, _CONSTANTS) for x in others):
        return None
    return model_digest, arguments.digest, str(tree), repr(others)


def can_repeat(call: RecordedCall) -> bool:
    """Only the model's Python can keep a tensor somewhere, or give a backward pass its Python."""
    recorder = call.recorder
    has_side_effects = any((x.is_plain and x.base is None) or x.path is None for x in call.outputs)
    is_unforeseeable = call.costly_reads or recorder.draws.drew_at_once or recorder.has_hooks
    return not (has_side_effects or is_unforeseeable or call.assignments or call.reads_in_backward)


class Repeat:
    """What is kept of the first call. The values that the model read must come out the same."""

    def __init__(self, call: RecordedCall, program: Program, returned: Any) -> None:
        self._runner, self._state, self._deferred = call.runner, call.state, call.deferred
        self._family, self._program, self._outputs = call.family, program, call.outputs
        self._tape, self._reads = call.tape, call.reads
        self._types, self._draws = list(call.tape.types), bool(call.recorder.draws.by_slot)
        self._inputs, self._buffers = list(call.inputs), dict(call.buffer_slots)
        self._values = {s: x for s, x in list_values(call, program).items() if s not in call.inputs}
        self._holes = [torch.empty(0) for _ in call.tensors]
        self._kept = {id(x): x for _, x in list_tensors(returned)}
        self._kept.update(zip(map(id, call.tensors), self._holes, strict=True))
        self._returned = copy_with(returned, self._kept)
        self._kept = {id(x): x for x in self._kept.values()}

    def run(self, state: State, arguments: Arguments) -> list[Any]:
        """Returns a list of what the model would, or an empty one if it must be recorded again."""
        if state is not self._state:
            return []
        values = dict(self._values)
        values.update((slot, state.inventory.buffers[name]) for name, slot in self._buffers.items())
        values.update(zip(self._inputs, (x.tensor for x in arguments.inputs), strict=True))
        if self._reads and not self._reads_same(values, arguments):
            return []
        values.update((slot, values[slot].detach()) for slot in self._family.unreached or ())
        latest = self._family.latest
        program = (
            latest[1]
            if latest and latest[1].slots == self._program.slots and not self._family.varying
            else self._program
        )
        seed = digest(int(torch.randint(1 << 62, (), device="cpu"))) if self._draws else None
        execution = Execution(
            self._runner, state, program, values, self._outputs, self._types, self._deferred, seed
        )
        results = execution.place(execution.run())
        return [
            copy_with(
                self._returned,
                {**self._kept, **dict(zip(map(id, self._holes), results, strict=True))},
            )
        ]

    def _reads_same(self, values: dict[int, torch.Tensor], arguments: Arguments) -> bool:
        given = dict(zip(self._inputs, arguments.inputs, strict=True))
        with outside():
            for ops, slots, expected in self._reads:
                starts = sorted({*slots, *(slot for op in ops for slot in op[1])} & values.keys())
                found = {
                    s: (
                        gather_input(given[s], self._runner.replicas) if s in given else values[s]
                    ).clone()
                    for s in starts
                }
                run_ops(self._tape, ops, found, slots)
                if not all(torch.equal(found[s], x) for s, x in zip(slots, expected, strict=True)):
                    return False
        return True

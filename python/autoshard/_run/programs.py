"""Keeps a model's programs by the tapes that they were compiled from."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from .._record.graph import number_type
from .._record.tape import Tape, Type
from .program import Program

_MANY_PROGRAMS = 16
_MOST_FAMILIES = 1024


@dataclasses.dataclass
class Family:
    """The programs for one forward tape, which differ in numbers and in backward passes."""

    programs: dict[Hashable, Program] = dataclasses.field(default_factory=dict)
    first_numbers: dict[int, str] = dataclasses.field(default_factory=dict)
    varying: set[int] = dataclasses.field(default_factory=set)
    tangents: list[int] | None = None  # The outputs that gradients were seen to reach.
    # The program for a call with these numbers, whose backward pass need not be recorded first.
    latest: tuple[str, Program] | None = None
    unreached: set[int] | None = None  # Inputs with a history that the backward pass leaves alone.
    eager_reason: str = ""

    def lift_numbers(self, tape: Tape) -> dict[int, Type]:
        """A number becomes an argument of the program once it has changed."""
        for slot, value in tape.numbers.items():
            if self.first_numbers.setdefault(slot, repr(value)) != repr(value):
                self.varying.add(slot)
        # The compiler must see an infinity, since a share of a sum cannot be multiplied by one.
        varying = {s for s in self.varying & tape.numbers.keys() if math.isfinite(tape.numbers[s])}
        ops = [op for op in tape.ops if len(op[1]) > 1 and op[1][1] in varying] if varying else []
        return {op[1][1]: kind for op in ops if (kind := number_type(tape, op))}


def spell_numbers(tape: Tape, without: Any = ()) -> str:
    return repr([value for slot, value in tape.numbers.items() if slot not in without])


class Programs:
    def __init__(self) -> None:
        self.families: dict[Hashable, Family] = {}
        self._compiled: set[Program] = set()

    def find_family(self, key: Hashable) -> Family:
        """Only the families that were used last are kept. A program for any size outlives them."""
        family = self.families.pop(key) if key in self.families else Family()
        self.families[key] = family
        if len(self.families) > _MOST_FAMILIES:
            del self.families[next(iter(self.families))]
        return family

    def find(
        self, family: Family, tape: Tape, lifted: dict[int, Type], build: Callable[[], Program]
    ) -> Program:
        key = tape.digest(), len(tape.inputs), tuple(lifted), spell_numbers(tape, lifted)
        if key not in family.programs:
            program = family.programs[key] = build()
            if program.original not in self._compiled and len(self._compiled) < _MANY_PROGRAMS:
                self._compiled.add(program.original)
                if len(self._compiled) == _MANY_PROGRAMS:
                    warnings.warn(
                        f"the model has been compiled {_MANY_PROGRAMS} times: each way through "
                        "its branches needs a program, and so does each shape that changes its "
                        "ops; pad batches to a few lengths, or use outputs='local'",
                        stacklevel=1,
                    )
        return family.programs[key]

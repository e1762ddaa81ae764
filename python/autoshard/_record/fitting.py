"""Finds formulas for the sizes of a tape, from calls that differ in nothing else.

Sizes that were equal in every such call are taken for one, and a size that was always a product of
others for that product. Any other that changed gets a name, and each later call says what it is.
So nothing is assumed of how the model computes its sizes: a call that breaks the pattern simply
does not match.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .outline import Size

Values = tuple[int, ...]  # Of one size, in each call.

MOST_NAMES = 32
_MOST_FACTORS = 3
# A name is at least 1. One that stands for an integer that may be smaller has this added.
_HEADROOM = 1 << 16


class Formula(NamedTuple):
    scale: int
    names: tuple[int, ...] = ()
    offset: int = 0

    def at(self, sizes: Sequence[int]) -> int:
        return self.scale * math.prod(map(sizes.__getitem__, self.names)) + self.offset

    def spell(self) -> str:
        factors = "".join(f", Symbol('s{name}')" for name in self.names)
        return f"Add(Mul(Integer({self.scale}){factors}), Integer({self.offset}))"


class Fit:
    """`samples` are the sizes of tapes with one skeleton, in its order.

    The first `given` are those of the arguments, which are free to differ though they have not.
    The first `forward` are those of the forward pass.
    """

    def __init__(self, samples: Sequence[Sequence[int]], given: int, forward: int) -> None:
        numbers: dict[Values, int] = {}
        self._classes = [numbers.setdefault(x, len(numbers)) for x in zip(*samples, strict=True)]
        self._named: list[Values] = []
        self._sources: list[tuple[int, int]] = []  # Of each name: a position, and what to add.
        self._formulas: list[Formula] = []
        for values, number in numbers.items():
            position = self._classes.index(number)
            found = self._list_fits(values) if position >= given or len(set(values)) == 1 else ()
            self._formulas.append(next(iter(found), None) or self._name(values, position))
        self._numbers = numbers
        # What else the sizes of the backward pass might be, for all that the samples tell.
        late = {number: values for values, number in numbers.items()}
        self._rivals = [
            (number, rival)
            for number in set(self._classes[forward:])
            for rival in self._list_fits(late[number])
            if rival != self._formulas[number]
        ]

    @property
    def name_count(self) -> int:
        return len(self._named)

    def _list_fits(self, values: Values) -> Iterator[Formula]:
        names = range(min(len(self._named), MOST_NAMES))
        for count in range(_MOST_FACTORS + 1 if values[0] else 1):
            for factors in itertools.combinations_with_replacement(names, count):
                scale, rest = divmod(values[0], math.prod(self._named[i][0] for i in factors))
                if not rest and all(
                    value == scale * math.prod(self._named[i][call] for i in factors)
                    for call, value in enumerate(values)
                ):
                    yield Formula(scale, factors)

    def _name(self, values: Values, position: int) -> Formula:
        shift = 0 if min(values) > 0 else _HEADROOM - min(values)
        self._named.append(tuple(value + shift for value in values))
        self._sources.append((position, shift))
        return Formula(1, (len(self._named) - 1,), -shift)

    def generalize(self, samples: Sequence[Sequence[int]]) -> list[int] | None:
        """Takes other sizes from the same calls, and gives the last call's with their formulas.

        Returns None if one of them is no size of the tape's.
        """
        sizes: dict[Values, int] = {}
        for values in set(zip(*samples, strict=True)):
            if len(set(values)) == 1:
                sizes[values] = values[0]
            elif values in self._numbers:
                sizes[values] = Size(values[-1], self._formulas[self._numbers[values]].spell())
            else:
                return None
        return [sizes[values] for values in zip(*samples, strict=True)]

    def read_names(self, sizes: Sequence[int]) -> list[int] | None:
        """`sizes` may be just the first of a tape's, if they hold every name."""
        if any(position >= len(sizes) for position, _ in self._sources):
            return None
        names = [sizes[position] + shift for position, shift in self._sources]
        return names if min(names, default=1) > 0 else None

    def pick_names(self, sizes: Mapping[int, int]) -> list[int] | None:
        """Takes some of a tape's sizes, by position. Any of a name's positions tells its value."""
        values = {self._classes[position]: size for position, size in sizes.items()}
        if any(self._classes[position] not in values for position, _ in self._sources):
            return None
        names = [values[self._classes[position]] + shift for position, shift in self._sources]
        return names if min(names, default=1) > 0 else None

    def expect(self, names: Sequence[int], count: int) -> list[int]:
        """Returns the first `count` sizes of a tape with these values for the names."""
        values = [formula.at(names) for formula in self._formulas]
        return list(map(values.__getitem__, self._classes[:count]))

    def match(self, sizes: list[int]) -> list[int] | None:
        """Returns the names' values, if the sizes of a tape or of its start follow the fit."""
        names = self.read_names(sizes)
        return names if names is not None and self.expect(names, len(sizes)) == sizes else None

    def is_unambiguous(self, names: Sequence[int]) -> bool:
        """Tells whether all formulas that fit the samples agree on the backward pass here."""
        return all(self._formulas[n].at(names) == rival.at(names) for n, rival in self._rivals)

    def confirm(self, names: Sequence[int]) -> None:
        """Notes that a backward pass has followed the fit here."""
        self._rivals = [
            (n, x) for n, x in self._rivals if self._formulas[n].at(names) == x.at(names)
        ]

"""Attention whose keys and values go round a ring of ranks.

Under a causal mask, rank r first swaps the second half of its positions with its *mirror*, the r-th
from the end. Of the four pairs of halves that meet in a step, every rank then sees two.

Operands are (query, key, value), or going backward (grad_out, query, key, value, out, logsumexp).
What travels has a row of bytes for each position.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .kernels import Tensors, wide_dtype
from .kernels_attention import attention, attention_backward, merge_attention
from .mesh import Parcel

_Form = tuple[torch.Size, torch.dtype]  # Of one position of a tensor.


class _Ring(NamedTuple):
    rank: int
    ranks: int
    length: int
    chunk: int  # The positions of a rank, but for the last ones.
    is_causal: int

    def find_halves(self, rank: int) -> tuple[range, range]:
        part = range(self.length)[rank * self.chunk :][: self.chunk]
        half = -(-self.chunk // 2) if self.is_causal else self.chunk
        return part[:half], part[half:]

    def find_pieces(self, step: int) -> list[tuple[range, slice]]:
        """Returns the positions that reach this rank in a step, and where they lie."""
        rank = (self.rank - step) % self.ranks
        first, second = self.find_halves(rank)[0], self.find_halves(self.ranks - 1 - rank)[1]
        return [(first, slice(len(first))), (second, slice(len(first), None))]

    def count(self, step: int) -> int:
        return sum(len(positions) for positions, _ in self.find_pieces(step))

    def post(self, rows: torch.Tensor, target: int, source: int, coming: int) -> Parcel:
        outgoing, incoming = [0] * self.ranks, [0] * self.ranks
        outgoing[target % self.ranks], incoming[source % self.ranks] = len(rows), coming
        return Parcel(rows, outgoing, incoming)

    def swap(self, tensors: Tensors, owner: int) -> Parcel:
        """Sends the mirror second halves, for those of the positions of `owner`."""
        mirror, kept = self.ranks - 1 - self.rank, len(self.find_halves(self.rank)[0])
        rows = _pack([x[:, :, kept:] for x in tensors])
        return self.post(rows, mirror, mirror, len(self.find_halves(owner)[1]))

    def join(
        self, tensors: Tensors, mirrored: torch.Tensor | None, wanted: Sequence[int]
    ) -> Tensors:
        """Returns the `wanted` of the tensors, with the second halves that `swap` has brought."""
        if mirrored is None:
            return tuple(tensors[i] for i in wanted)
        kept = len(self.find_halves(self.rank)[0])
        halves = zip(wanted, _unpack(mirrored, _find_forms(tensors), wanted), strict=True)
        return tuple(torch.cat([tensors[i][:, :, :kept], half], 2) for i, half in halves)


@dataclasses.dataclass
class _State:
    ring: _Ring
    scale: float | None
    queries: Tensors  # The operands that stay here.
    key_forms: Sequence[_Form]
    totals: Tensors  # So far: the output and its logsumexp, or the gradient of the queries.
    terms: Tensors = ()  # Of the last step, for the gradients of its keys and values.
    step: int = 0

    def meet(self, rows: torch.Tensor) -> Iterator[tuple[Any, ...]]:
        """Takes a step. Gives where some queries and keys lie, those keys, and the options."""
        ring, keys = self.ring, _unpack(rows, self.key_forms)
        pairs = itertools.product(ring.find_pieces(0), ring.find_pieces(self.step))
        self.step += 1
        for (asking, here), (answering, there) in pairs:
            if asking and answering and not (ring.is_causal and asking.start < answering.start):
                causal = bool(ring.is_causal) and asking == answering
                options = {"is_causal": causal, "scale": self.scale}
                yield here, there, [x[:, :, there] for x in keys], options

    def read_sums(self, rows: torch.Tensor) -> Tensors:
        return _unpack(rows, [(shape, self.totals[0].dtype) for shape, _ in self.key_forms])

    def list_results(self, sums: torch.Tensor | None) -> Tensors:
        dtype = self.queries[0].dtype
        if sums is None:
            return self.totals[0].to(dtype), self.totals[1]
        return tuple(x.to(dtype) for x in (*self.totals, *self.read_sums(sums)))

    def finish(self, sums: torch.Tensor | None, mirrored: torch.Tensor | None) -> Tensors:
        results = self.list_results(sums)
        return tuple(x.contiguous() for x in self.ring.join(results, mirrored, range(len(results))))


def _find_forms(tensors: Tensors) -> list[_Form]:
    return [(x.shape[:2] + x.shape[3:], x.dtype) for x in tensors]


def _pack(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    widths = [shape.numel() * dtype.itemsize for shape, dtype in _find_forms(tuple(tensors))]
    rows = tensors[0].new_empty((tensors[0].shape[2], sum(widths)), dtype=torch.uint8)
    for x, slot in zip(tensors, rows.split(widths, 1), strict=True):
        if x.numel():
            flat = x.movedim(2, 0).clone(memory_format=torch.contiguous_format).view(-1)
            slot.copy_(flat.view(torch.uint8).view(slot.shape))
    return rows


def _unpack(rows: torch.Tensor, forms: Sequence[_Form], wanted: Sequence[int] = (0, 1)) -> Tensors:
    slots, tensors = rows.split([shape.numel() * dtype.itemsize for shape, dtype in forms], 1), []
    for (shape, dtype), slot in ((forms[i], slots[i]) for i in wanted):
        x = rows.new_empty((len(rows), *shape), dtype=dtype)
        if x.numel():
            x.view(-1).view(torch.uint8).view(slot.shape).copy_(slot)
        tensors.append(x.movedim(0, 2))
    return tuple(tensors)


def _find_keys(operands: Tensors) -> tuple[int, int]:
    return (1, 2) if len(operands) == 3 else (2, 3)


def ring_mirror(*operands: torch.Tensor, **place: int) -> Parcel:
    ring = _Ring(**place)
    return ring.swap(operands, ring.ranks - 1 - ring.rank)


def ring_begin(
    *operands: torch.Tensor,
    mirrored: torch.Tensor | None = None,
    scale: float | None = None,
    **place: int,
) -> _State:
    ring, keys = _Ring(**place), _find_keys(operands)
    queries = ring.join(operands, mirrored, [i for i in range(len(operands)) if i not in keys])
    query, wide = queries[len(queries) > 1], wide_dtype(operands[0])
    totals: Tensors = (query.new_zeros(query.shape, dtype=wide),)
    if len(queries) == 1:
        out = query.new_zeros((*query.shape[:3], operands[2].shape[3]), dtype=wide)
        totals = out, query.new_full(query.shape[:3], -math.inf, dtype=wide)
    return _State(ring, scale, queries, _find_forms(tuple(operands[i] for i in keys)), totals)


def ring_keys(
    *operands: torch.Tensor, mirrored: torch.Tensor | None = None, **place: int
) -> torch.Tensor:
    return _pack(_Ring(**place).join(operands, mirrored, _find_keys(operands)))


def ring_pass(rows: torch.Tensor, state: _State) -> Parcel:
    ring = state.ring
    return ring.post(rows, ring.rank + 1, ring.rank - 1, ring.count(state.step + 1))


def ring_attend(state: _State, rows: torch.Tensor) -> _State:
    for here, _, keys, options in state.meet(rows):
        term, weight = attention(state.queries[0][:, :, here], *keys, **options)
        out, logsumexp = (x[:, :, here] for x in state.totals)
        logsumexp.copy_(merge_attention(out, logsumexp, term, weight))
    return state


def ring_differentiate(state: _State, rows: torch.Tensor) -> _State:
    (total,) = state.totals
    state.terms = tuple(
        total.new_zeros((*shape[:2], len(rows), *shape[2:])) for shape, _ in state.key_forms
    )
    for here, there, keys, options in state.meet(rows):
        grad_out, query, *results = (x[:, :, here] for x in state.queries)
        term, *terms = attention_backward(grad_out, query, *keys, *results, **options)
        total[:, :, here] += term
        for target, term in zip(state.terms, terms, strict=True):
            target[:, :, there] += term
    return state


def ring_sum(state: _State, sums: torch.Tensor | None = None) -> Parcel:
    """Adds the last step's terms to those of the ranks before, and passes them on."""
    ring, terms, state.terms = state.ring, state.terms, ()
    for term, earlier in zip(terms, () if sums is None else state.read_sums(sums), strict=False):
        term.add_(earlier)
    return ring.post(_pack(terms), ring.rank + 1, ring.rank - 1, ring.count(state.step))


def ring_return(state: _State, sums: torch.Tensor | None = None) -> Parcel:
    return state.ring.swap(state.list_results(sums), state.ring.rank)


def ring_output(
    state: _State,
    *,
    others: Sequence[tuple[Sequence[int], torch.dtype]],
    mirrored: torch.Tensor | None = None,
) -> Tensors:
    """`others` is as for `attention_as_traced`."""
    (out, logsumexp), (first, *rest) = state.finish(None, mirrored), others
    unused = (out.new_zeros(shape, dtype=dtype) for shape, dtype in rest)
    return out, logsumexp.view(tuple(first[0])).to(first[1]), *unused


def ring_gradients(
    state: _State, sums: torch.Tensor, *, mirrored: torch.Tensor | None = None
) -> Tensors:
    return state.finish(sums, mirrored)

"""Sorts tokens by expert, and brings them to their experts' ranks and back. None is dropped.

A token whose number is past the last expert goes to the last rank, where its products are zero.
"""

from typing import NamedTuple

import torch

from .kernels_grouped import grouped_mm
from .mesh import Parcel


class Tally(NamedTuple):
    """How a rank's sorted tokens lie. It takes the place of the counts of each expert's."""

    ends: torch.Tensor  # Of the tokens of each of this rank's experts.
    # If tokens travel: how many go to each rank and come from each, and the order by expert of
    # those that come.
    outgoing: list[int]
    incoming: list[int]
    grouping: torch.Tensor


def _count(numbers: torch.Tensor, experts: int) -> torch.Tensor:
    """Unlike bincount, this reads nothing back."""
    bins = numbers.clamp(0, experts).long()
    return bins.new_zeros(experts + 1).index_add_(0, bins, torch.ones_like(bins))


def count_tokens(numbers: torch.Tensor, *, experts: int, ranks: int) -> torch.Tensor:
    """Returns for each rank the tokens of each of its experts, and then those of none."""
    counts = _count(numbers, experts)
    table = torch.nn.functional.pad(counts[:-1].view(1, ranks, -1), (0, 1))
    table[0, -1, -1:] = counts[-1:]
    return table


def route_tokens(
    numbers: torch.Tensor,
    *,
    experts: int,
    sent: torch.Tensor | None = None,
    received: torch.Tensor | None = None,
) -> tuple[torch.Tensor, Tally]:
    """The sort is stable, so replicas agree on it, and so does a recomputation."""
    order = numbers.argsort(stable=True)
    if sent is None or received is None:
        return order, Tally(_count(numbers, experts)[:-1].cumsum(0).int(), [], [], order[:0])
    counts = received.squeeze(1)
    outgoing, incoming = torch.stack([sent[0].sum(1), counts.sum(1)]).tolist()
    owners = torch.arange(counts.shape[1], device=counts.device).repeat(len(counts))
    arrivals = owners.repeat_interleave(counts.flatten(), output_size=sum(incoming))
    ends = counts.sum(0)[:-1].cumsum(0).int()
    return order, Tally(ends, outgoing, incoming, arrivals.argsort(stable=True))


def sort_tokens(x: torch.Tensor, order: torch.Tensor, _: Tally) -> torch.Tensor:
    return x.index_select(0, order)


def unsort_tokens(rows: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    positions = torch.arange(len(order), device=order.device)
    return rows.index_select(0, torch.empty_like(order).scatter_(0, order, positions))


def send_tokens(x: torch.Tensor, order: torch.Tensor, tally: Tally) -> Parcel:
    return Parcel(sort_tokens(x, order, tally), tally.outgoing, tally.incoming)


def group_tokens(rows: torch.Tensor, _: torch.Tensor, tally: Tally) -> torch.Tensor:
    return rows.index_select(0, tally.grouping)


def return_tokens(rows: torch.Tensor, _: torch.Tensor, tally: Tally) -> Parcel:
    return Parcel(unsort_tokens(rows, tally.grouping), tally.incoming, tally.outgoing)


def routed_mm(rows: torch.Tensor, weights: torch.Tensor, tally: Tally) -> torch.Tensor:
    return grouped_mm(rows, weights, tally.ends, group_count=len(tally.ends))


def routed_outer(left: torch.Tensor, right: torch.Tensor, tally: Tally) -> torch.Tensor:
    return grouped_mm(left.mT, right, tally.ends, group_count=len(tally.ends))


def repeat_tokens(x: torch.Tensor, *, times: int) -> torch.Tensor:
    return x.repeat_interleave(times, 0)


def fold_tokens(x: torch.Tensor, *, times: int) -> torch.Tensor:
    return x.reshape(len(x) // times, times, *x.shape[1:]).sum(1, dtype=x.dtype)

"""Checks the runtime's kernels that differ from device to device, against plain arithmetic.

Each check returns pairs of a result and what it should be.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from .._runtime.kernels_attention import attention_as_traced, attention_backward
from .._runtime.kernels_grouped import grouped_mm

Pairs = list[tuple[torch.Tensor, torch.Tensor]]

_ROWS, _KEYS, _OFFSET = 24, 64, 16


def check_attention(
    like: torch.Tensor, dropout_p: float = 0, has_bias: bool = False, features: int = _KEYS
) -> Pairs:
    """A causal shard of rows. The values are the identity, so the output shows what was dropped."""
    query, key, grad, bias = (
        torch.randn(shape).to(like)
        for shape in [(2, 4, _ROWS, features), (2, 2, _KEYS, features), *[(2, 4, _ROWS, _KEYS)] * 2]
    )
    value = torch.eye(_KEYS).repeat(2, 2, 1, 1).to(like)
    operands = {
        "query": query,
        "key": key,
        "value": value,
        **({"attn_mask": bias} if has_bias else {}),
    }
    options: dict[str, Any] = {"is_causal": True, "query_offset": _OFFSET, "dropout_p": dropout_p}
    options |= {"place": [(0, 2), (0, 4), (_OFFSET, _KEYS)], "mask_grad": has_bias}
    others = [((2, 4, _ROWS), torch.float32), ((), torch.int64)]
    out, logsumexp, seed = attention_as_traced(others=others, split_alike=1, **operands, **options)
    grads = attention_backward(grad, **operands, out=out, logsumexp=logsumexp, seed=seed, **options)

    leaves = [x.double().requires_grad_() for x in operands.values()]
    keys, values = (x.repeat_interleave(2, 1) for x in leaves[1:3])
    scores = leaves[0] @ keys.mT * features**-0.5 + sum(leaves[3:])
    scores = scores + torch.full_like(scores, -math.inf).triu(_OFFSET + 1)
    kept = (out != 0) / (1 - dropout_p) if dropout_p else 1
    expected = scores.softmax(-1) * kept @ values
    expected_grads = torch.autograd.grad(expected, leaves, grad.double())
    return list(zip((out, *grads), (expected.detach(), *expected_grads), strict=True))


def check_grouped_products(like: torch.Tensor) -> Pairs:
    """The last three of four groups, of which one is empty."""
    x, y, weights = (torch.randn(shape).to(like) for shape in [(50, 20), (50, 12), (3, 20, 12)])
    runs = slice(7, 30), slice(30, 30), slice(30, 45)
    ends = torch.tensor([7, 30, 30, 45], dtype=torch.int32, device=like.device)
    rows = torch.zeros_like(y, dtype=torch.float64)
    for run, weight in zip(runs, weights, strict=True):
        rows[run] = x[run].double() @ weight.double()
    stacked = torch.stack([x[run].double().T @ y[run].double() for run in runs])
    return [
        (grouped_mm(x, weights, ends, group_offset=1, group_count=3), rows),
        (grouped_mm(x.T, y, ends, group_offset=1, group_count=3), stacked),
    ]


CHECKS: dict[str, Callable[[torch.Tensor], Pairs]] = {
    "attention": check_attention,
    "attention with dropout": lambda like: check_attention(like, 0.25),
    "attention with a learned bias": lambda like: check_attention(like, 0.25, True, 20),
    "grouped products": check_grouped_products,
}

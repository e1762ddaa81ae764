"""The recorder gives an op's results the sizes, strides and types that its kernel would."""

import itertools

import pytest
import torch

from autoshard._record.signatures import describe
from autoshard._record.tape import type_of

aten = torch.ops.aten
LAYOUTS = {
    "plain": lambda: torch.ones(2, 3, 4, 5),
    "transposed": lambda: torch.ones(2, 4, 3, 5).transpose(1, 2),
    "channels last": lambda: torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "sliced": lambda: torch.ones(2, 3, 4, 9)[..., 2:7],
    "expanded": lambda: torch.ones(2, 1, 4, 1).expand(2, 3, 4, 5),
    "bfloat16": lambda: torch.ones(2, 3, 4, 5, dtype=torch.bfloat16),
}
CALLS = {
    "mul": lambda x, y: (aten.mul.Tensor, x, y),
    "less": lambda x, y: (aten.lt.Tensor, x, y),
    "silu": lambda x, y: (aten.silu.default, x),
    "clone": lambda x, y: (aten.clone.default, x),
    "cast": lambda x, y: (aten.to.dtype, x, torch.float64),
    "move": lambda x, y: (aten.to.device, x, torch.device("cpu"), torch.float64),
    "mean": lambda x, y: (aten.mean.dim, x, [1], True),
    "mm": lambda x, y: (aten.mm.default, x[0, 0], x[0, 0].T),
    "select": lambda x, y: (aten.select.int, x, 1, 2),
    "split": lambda x, y: (aten.split.Tensor, x, 3, 3),
    "slice_backward": lambda x, y: (aten.slice_backward.default, x, [4, 3, 4, 5], 0, 1, 3, 1),
}


def summarize(kind):
    strides = [stride for size, stride in zip(kind.shape, kind.stride, strict=True) if size > 1]
    return kind.shape, strides, kind.offset, kind.dtype, kind.device


@pytest.mark.parametrize("name", CALLS)
def test_results_are_described_as_they_come(name):
    for layouts in itertools.product(LAYOUTS, repeat=2):
        func, *args = CALLS[name](*(LAYOUTS[layout]() for layout in layouts))
        kinds = [type_of(x, x.storage_offset()) for x in args if torch.is_tensor(x)]
        results = torch.utils._pytree.tree_leaves(func(*args))
        expected = [summarize(type_of(x, x.storage_offset())) for x in results]
        assert list(map(summarize, describe(func, args, {}, kinds, None).types)) == expected, (
            layouts
        )

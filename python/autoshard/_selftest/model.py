"""The decoder that the self-test trains."""

from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Sizes(NamedTuple):
    layers: int
    heads: int
    head_size: int
    vocabulary: int
    length: int
    rows: int  # Of each rank's batch.


class Block(nn.Module):
    """Causal attention with two query heads to a key head, and a gated feed-forward layer."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self.head_size = sizes.heads * sizes.head_size, sizes.head_size
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, width // 2, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> Any:
        y = self.norm_1(x)
        q, k, v = (
            part(y).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y = self.norm_2(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.heads * sizes.head_size
        self.embedding = nn.Embedding(sizes.vocabulary, width)
        self.blocks = nn.Sequential(*(Block(sizes) for _ in range(sizes.layers)))
        self.head = nn.Linear(width, sizes.vocabulary, bias=False)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.blocks(self.embedding(tokens)))
        return functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())

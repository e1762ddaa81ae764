"""Lowers a small GPT-style transformer to linalg with torch-mlir, and prints it.

    pip install torch-mlir
    python bench/lower_transformer.py > transformer.mlir
    mpirun -n 4 autoshard-run transformer.mlir --mesh x=2,y=2 --verify --plans 10

No size divides by 4, and the heads do not divide by 2.
"""

import torch
from torch import nn
from torch_mlir import fx  # type: ignore[import-not-found]

VOCABULARY, WIDTH, HEADS, LAYERS = 53, 30, 5, 2
BATCH, LENGTH = 3, 7


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 70), nn.GELU(), nn.Linear(70, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            part.view(BATCH, LENGTH, HEADS, -1).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).split(WIDTH, dim=-1)
        )
        scores = q @ k.transpose(-1, -2) / (WIDTH // HEADS) ** 0.5
        future = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        mixed = scores.masked_fill(future, -torch.inf).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)  # type: ignore[no-any-return]


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(LENGTH))
        return self.head(self.blocks(x))  # type: ignore[no-any-return]


if __name__ == "__main__":
    torch.manual_seed(0)
    ids = torch.randint(VOCABULARY, (BATCH, LENGTH))
    print(fx.export_and_import(Transformer().eval(), ids, output_type="linalg-on-tensors"))

"""Saves the training graph of an MLP for autoshard-opt: `python examples/mlp.py OUT.pt2`."""

import argparse

import torch
from torch import nn

import autoshard

TOKENS, WIDTH, HIDDEN = 4096, 512, 2048


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Linear(HIDDEN, WIDTH)

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(self.down(nn.functional.gelu(self.up(x))), target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", metavar="OUT.pt2")
    options = parser.parse_args()
    torch.manual_seed(0)
    batch = torch.randn(TOKENS, WIDTH), torch.randn(TOKENS, WIDTH)
    torch.export.save(autoshard.trace(Mlp(), batch), options.output)


if __name__ == "__main__":
    main()

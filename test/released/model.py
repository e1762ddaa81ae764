"""The model behind the files in version1/. Changing it breaks their tests."""

import torch
from torch import nn
from torch.nn import functional


class Tied(nn.Module):
    """Three alike layers, so that names fold, between an embedding and a head that share it."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6)
        self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(3))
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, labels):
        x = self.embed(ids)
        for layer in self.layers:
            x = x + torch.tanh(layer(x))
        return functional.cross_entropy(self.head(x), labels)


def batch():
    ids = torch.arange(10) * 7 % 11
    return ids, (ids + 3) % 11

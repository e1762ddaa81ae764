"""Training graphs of decoders at any size, as MLIR text.

Tracing takes seconds and a benchmark needs hundreds of sizes. So each architecture is traced once,
on the meta device, with a distinct prime for each size. Every size in that graph is a product of
those primes and small constants, and can be rewritten.
"""

import functools
import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from compiler import compile_graph
from torch import nn
from torch.nn import functional as F

import autoshard

BATCH, LENGTH, KEY_HEADS, HIDDEN, VOCABULARY = PRIMES = 1009, 1013, 1019, 1021, 1031
CACHE = Path(tempfile.gettempdir(), "autoshard-decoders")


@dataclass(frozen=True)
class Decoder:
    gated: bool  # RMSNorm, rotary positions and SwiGLU, or LayerNorm, learned ones and GELU
    layers: int
    width: int
    heads: int
    key_heads: int
    hidden: int
    vocabulary: int


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = x.float()
        return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).type_as(x) * self.weight


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    q, k, v = (part.transpose(1, 2) for part in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return mixed.transpose(1, 2).flatten(2)


class PlainBlock(nn.Module):
    def __init__(self, head: int, group: int) -> None:
        super().__init__()
        width = KEY_HEADS * group * head
        self.head = head
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, HIDDEN), nn.Linear(HIDDEN, width)

    def forward(self, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(self.norm_1(x)).unflatten(-1, (-1, 3 * self.head)).chunk(3, -1)
        x = x + self.out(attend(*parts))
        return x + self.down(F.gelu(self.up(self.norm_2(x))))  # type: ignore[no-any-return]


class GatedBlock(nn.Module):
    def __init__(self, head: int, group: int) -> None:
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False)
        width, keys = KEY_HEADS * group * head, KEY_HEADS * head
        self.head = head
        self.norm_1, self.norm_2 = RmsNorm(width), RmsNorm(width)
        self.q, self.k, self.v = linear(width, width), linear(width, keys), linear(width, keys)
        self.out, self.down = linear(width, width), linear(HIDDEN, width)
        self.gate, self.up = linear(width, HIDDEN), linear(width, HIDDEN)

    def forward(self, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        def rotate(heads: torch.Tensor) -> torch.Tensor:
            low, high = heads.chunk(2, -1)
            return heads * positions[0] + torch.cat([-high, low], -1) * positions[1]

        y = self.norm_1(x)
        q, k, v = (part(y).unflatten(-1, (-1, self.head)) for part in (self.q, self.k, self.v))
        x = x + self.out(attend(rotate(q), rotate(k), v))
        y = self.norm_2(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))  # type: ignore[no-any-return]


class Model(nn.Module):
    def __init__(self, gated: bool, layers: int, head: int, group: int) -> None:
        super().__init__()
        width, block = KEY_HEADS * group * head, GatedBlock if gated else PlainBlock
        self.gated = gated
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(block(head, group) for _ in range(layers))
        self.norm = RmsNorm(width) if gated else nn.LayerNorm(width)
        self.logits = nn.Linear(width, VOCABULARY, bias=False)
        if gated:
            self.positions: torch.Tensor = nn.Buffer(torch.empty(2, LENGTH, 1, head))
        else:
            self.positions = nn.Parameter(torch.empty(LENGTH, width))
            self.logits.weight = self.embedding.weight

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens) if self.gated else self.embedding(tokens) + self.positions
        for block in self.blocks:
            x = block(x, self.positions)
        return F.cross_entropy(self.logits(self.norm(x)).flatten(0, 1).float(), labels.flatten())


@functools.cache
def trace_template(gated: bool, layers: int, head: int, group: int) -> str:
    source = Path(__file__).read_bytes() + torch.__version__.encode()
    path = CACHE / f"{hashlib.sha256(source).hexdigest()[:12]}-{gated}-{layers}-{head}-{group}.pt2"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with torch.device("meta"):
            model = Model(gated, layers, head, group).bfloat16()
            tokens = torch.empty(BATCH, LENGTH, dtype=torch.long)
        partial = path.with_suffix(".partial.pt2")
        torch.export.save(autoshard.trace(model, (tokens, tokens)), partial)
        partial.rename(path)
    return compile_graph(path, "--pass-pipeline=builtin.module()").output


def template(decoder: Decoder) -> str:
    """Returns the decoder's graph with a prime for each size."""
    head, group = decoder.width // decoder.heads, decoder.heads // decoder.key_heads
    return trace_template(decoder.gated, decoder.layers, head, group)


def resize(text: str, decoder: Decoder, batch: int, length: int) -> str:
    """Gives a template its real sizes."""
    sizes = batch, length, decoder.key_heads, decoder.hidden, decoder.vocabulary

    def rewrite(match: re.Match[str]) -> str:
        number = int(match[0])
        for prime, size in zip(PRIMES, sizes, strict=True):
            number = number // prime * size if int(match[0]) % prime == 0 else number
        return str(number)

    return re.sub(r"(?<![\d%._])[1-9]\d{3,}(?![\d.])", rewrite, text)

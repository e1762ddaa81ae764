"""Seeded random graphs.

Each move takes a value and gives a call on it, with other operands that are earlier values where
one fits and new arguments where none does. Values are float64, so that a comparison is not turned
by the order of a sum. Many graphs share a function, to share a start of the compiler.
"""

import math
import random

import torch
from calls import Call
from graphs import Graph, compare_outputs
from simulation import Simulation
from varying import Varying

MESHES = ["x=2", "x=3", "x=4", "x=5", "a=2,b=2", "a=2,b=3", "a=3,b=2", "a=2,b=2,c=2"]
GRAPHS_PER_BATCH = 50
_SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 12)
_MOST_ELEMENTS = 1500
# Where sizes vary, they are planned at the first of these and run at all.
_VARYING = [{"m": 5, "n": 7}, {"m": 6, "n": 4}, {"m": 1, "n": 9}, {"m": 3, "n": 1}]


class _Moves:
    def __init__(self, chance, generator, sizes):
        self.chance, self.generator, self.sizes, self.values = chance, generator, sizes, []

    def size(self):
        return 0 if self.chance.random() < 0.005 else self.chance.choice(self.sizes)

    def tensor(self, *shape):
        fitting = [x for x in self.values if x.shape == shape]
        if fitting and self.chance.random() < 0.8:
            return self.chance.choice(fitting)
        return torch.randn(shape, dtype=torch.float64, generator=self.generator)

    def index(self, end, *shape):
        return torch.randint(end, shape, generator=self.generator)

    def dim(self, x):
        return self.chance.randrange(-x.dim(), x.dim())

    def pick(self, names):
        return self.chance.choice(names.split())

    def resized(self, x, dim, size):
        return [size if d == dim % x.dim() else n for d, n in enumerate(x.shape)]

    def move_unary(self, x):
        return self.pick("tanh relu neg sigmoid gelu clone abs tril"), x

    def move_scalar(self, x):
        return self.pick("add.Tensor mul.Tensor div.Tensor rsub.Scalar"), x, 1.5

    def move_binary(self, x):
        shape = [size if self.chance.random() < 0.85 else 1 for size in x.shape]
        other = self.tensor(*shape[self.chance.choice((0, 0, 0, 1, 2)) :])
        return self.pick("add.Tensor sub.Tensor mul.Tensor maximum"), x, other

    def move_mask(self, x):
        return "masked_fill.Scalar", x, self.index(2, *x.shape[-2:]).bool(), 2.0

    def move_reduce(self, x):
        dims = self.chance.sample(range(x.dim()), self.chance.randint(1, min(x.dim(), 2)))
        name = self.pick("sum.dim_IntList mean.dim amax amin logsumexp")
        return name, x, dims, self.chance.random() < 0.5

    def move_along(self, x):
        return self.pick("cumsum softmax.int log_softmax.int"), x, self.dim(x)

    def move_reshape(self, x):
        sizes, left = [], x.numel()
        for _ in range(self.chance.randint(0, 3)):
            sizes.append(self.chance.choice([n for n in range(1, 17) if left % n == 0]))
            left //= sizes[-1]
        sizes.insert(self.chance.randint(0, len(sizes)), left)
        return "reshape", x, sizes

    def move_flatten(self, x):
        start = self.chance.randrange(x.dim() - 1)
        return "flatten.using_ints", x, start, start + 1

    def move_permute(self, x):
        return "permute", x, self.chance.sample(range(x.dim()), x.dim())

    def move_expand(self, x):
        return "expand", x, [self.size(), *(self.size() if n == 1 else n for n in x.shape)]

    def move_slice(self, x):
        dim = self.dim(x)
        start = self.chance.randrange(x.shape[dim])
        end = start + self.chance.choice((start or 2, self.size()))
        return "slice.Tensor", x, dim, start, end, self.chance.choice((1, 1, 1, 2))

    def move_select(self, x):
        return "select.int", x, self.dim(x), -1

    def move_chunk(self, x):
        return "chunk", x, self.chance.randint(2, 3), self.dim(x)

    def move_join(self, x):
        dim = self.dim(x)
        size = self.chance.choice((x.shape[dim], x.shape[dim], self.size()))
        return self.pick("cat cat stack"), [x, self.tensor(*self.resized(x, dim, size))], dim

    def move_shift(self, x):
        return "roll", x, [1], [self.dim(x)]

    def move_pad(self, x):
        return "constant_pad_nd", x, [1, 2], 0.5

    def move_repeat(self, x):
        return "repeat", x, [self.chance.randint(1, 2) for _ in x.shape]

    def move_matmul(self, x):
        batch = x.shape[:-2] if self.chance.random() < 0.5 else ()
        return "matmul", x, self.tensor(*batch, x.shape[-1], self.size())

    def move_linear(self, x):
        size = self.size()
        return "linear", x, self.tensor(size, x.shape[-1]), self.tensor(size)

    def move_layer_norm(self, x):
        return "layer_norm", x, [x.shape[-1]], self.tensor(x.shape[-1]), self.tensor(x.shape[-1])

    def move_batch_norm(self, x):
        return "batch_norm", x, self.tensor(x.shape[1]), None, None, None, True, 0.1, 0.01, False

    def move_convolution(self, x):
        groups = math.gcd(x.shape[1], self.chance.choice((1, 2, 3)))
        channels = groups * self.size()
        weight, bias = self.tensor(channels, x.shape[1] // groups, 3), self.tensor(channels)
        return "conv1d", x, weight, bias, [1], [1], [1], groups

    def move_attention(self, x):
        keys = self.resized(x, -2, self.size())
        causal = self.chance.random() < 0.5
        name = "scaled_dot_product_attention"
        return name, x, self.tensor(*keys), self.tensor(*keys), None, 0.0, causal

    def move_embedding(self, x):
        rows, _ = x.shape
        return "embedding", x, self.index(rows, self.size(), self.size())

    def move_gather(self, x):
        dim = self.dim(x)
        return "gather", x, dim, self.index(x.shape[dim], *self.resized(x, dim, self.size()))

    def move_index(self, x):
        dim = self.chance.randrange(x.dim())
        return "index.Tensor", x, [*[None] * dim, self.index(x.shape[dim], self.size())]

    def move_scatter_add(self, x):
        dim = self.dim(x)
        shape = self.resized(x, dim, self.size())
        return "scatter_add", x, dim, self.index(x.shape[dim], *shape), self.tensor(*shape)

    def move_cross_entropy(self, x):
        target = self.index(x.shape[1], x.shape[0], *x.shape[2:])
        return "cross_entropy_loss", x, target, None, self.chance.randrange(3)


_MOVES = [move for name, move in vars(_Moves).items() if name.startswith("move_")]
# Views and sums carry shards and partial values from op to op, so they come more often.
_MOVES += [_Moves.move_reshape, _Moves.move_permute, _Moves.move_binary, _Moves.move_reduce] * 2


def _grow(graph, moves, varying):
    """Adds one graph, and returns its calls."""
    chance, calls = moves.chance, []
    start = moves.tensor(*(moves.size() for _ in range(chance.randint(1, 4))))
    moves.values.append(start)
    if varying and not varying.vary(Call("alias", (start,), {})):
        return calls
    length = chance.randint(3, 8)
    for _ in range(10 * length):
        x = moves.values[-1] if chance.random() < 0.7 else chance.choice(moves.values)
        try:
            name, *args = chance.choice(_MOVES)(moves, x)
            call = Call(name, tuple(args), {})
        except (IndexError, RuntimeError, ValueError):
            continue  # The move does not suit this shape.
        call, *others = (varying.vary(call) or [None]) if varying else [call]
        if call and all(
            y.numel() <= _MOST_ELEMENTS and y.dim() < 6 and y.isfinite().all()
            for each in (call, *others)
            for y in each.results
        ):
            moves.values += graph.add(call)
            calls.append(call)
        if len(calls) == length:
            break
    return calls


def find_faults(seed, sizes_vary=False):
    """Compiles one batch of graphs under a random plan, and describes each that is wrong."""
    chance, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    graph, outputs, owners = Graph(), [], []
    varying = Varying(_VARYING[0], _VARYING[1:]) if sizes_vary else None
    graph.example = varying and varying.example
    while len(owners) < 2 * GRAPHS_PER_BATCH:
        if calls := _grow(
            graph, _Moves(chance, generator, _SIZES + (5, 7) * 4 * sizes_vary), varying
        ):
            outputs += calls[-1].results[-1], chance.choice(calls).results[0]
            owners += calls, calls
    graph.parameters = {x for x in graph.arguments if chance.random() < 0.3}
    mesh = MESHES[seed % len(MESHES)]
    text = graph.compile(outputs, mesh, "--emit=python", "--random-plan", str(seed))
    faults = compare_outputs(Simulation(text, graph.example), graph.arguments, outputs)
    for run, sizes in enumerate(varying.runs if varying else ()):
        there = ([varying.tensors[x][run] for x in xs] for xs in (graph.arguments, outputs))
        found = compare_outputs(Simulation(text, sizes), *there)
        faults |= {index: f"at {sizes} {fault}" for index, fault in found.items()}
    return [
        f"seed {seed} on {mesh}: output {index} {fault}, in\n  "
        + "\n  ".join(map(str, owners[index]))
        for index, fault in faults.items()
    ]

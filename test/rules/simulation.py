"""Runs a per-rank program for every rank of a mesh, in one process.

The program becomes a generator that yields before each wait, and the ranks advance in turns, each
with its own state of the random generator. All but the transport is the real runtime.
"""

import collections
import functools
import itertools
import math
import re
from unittest import mock

import torch

from autoshard._verify.verify import load_program

# Like gloo at its worst, a maximum or a minimum passes over NaN.
_REDUCTIONS = {"sum": torch.add, "max": torch.fmax, "min": torch.fmin}
_BLOCKING = re.compile(r"^    (\[\w+\] = mesh\.\w+\(\w+, )(mesh\..*)(\.wait\(\)\))$", re.M)
_EXCHANGE = re.compile(r"^    (\w+ = )(mesh\.exchange\(.*)(\.wait\(\))$", re.M)
_WAIT = re.compile(r"^    (?=.* = (.* )?pending\w*\.wait\(\)\)?$)", re.M)


def _as_generator(text):
    start = text.index("\ndef program(")
    end = text.index("\n    )\n", text.index("\n    return (", start)) + len("\n    )\n")
    body = text[start:end]
    for pattern in _BLOCKING, _EXCHANGE:
        body = pattern.sub(r"    pending = \2\n    \1pending\3", body)
    return text[:start] + _WAIT.sub("    yield\n    ", body) + "    yield\n" + text[end:]


class _Transport:
    """One rank's end of a group. `log` has, for each launch, what each rank has put in."""

    def __init__(self, log, rank, size):
        self.rank, self.size = rank, size
        self._log, self._launches = log, itertools.count()

    def _launch(self, kind, pieces, finish):
        """`pieces` go to each rank in turn, and `finish` takes those that came to this one."""
        posts = self._log[next(self._launches)]
        posts[self.rank] = kind, pieces

        def wait():
            kinds = [posts.get(peer, [None])[0] for peer in range(self.size)]
            assert kinds == [kind] * self.size, f"the ranks would hang: they launched {kinds}"
            finish([posts[peer][1][self.rank] for peer in range(self.size)])

        return wait

    def _move(self, kind, received, counts, pieces):
        def finish(parts):
            assert [len(part) for part in parts] == list(counts), "the ranks' counts differ"
            received.copy_(torch.cat(parts))

        return self._launch(kind, pieces, finish)

    def _reduce(self, kind, result, pieces, reduction):
        def finish(terms):
            assert all(term.shape == result.shape for term in terms), "the ranks' counts differ"
            result.copy_(functools.reduce(_REDUCTIONS[reduction], terms))

        return self._launch((kind, reduction), pieces, finish)

    def all_gather(self, received, sent, counts):
        return self._move("all_gather", received, counts, [sent.clone()] * self.size)

    def all_to_all(self, received, sent, incoming, outgoing):
        return self._move("all_to_all", received, incoming, sent.clone().split_with_sizes(outgoing))

    def all_reduce(self, result, sent, reduction):
        return self._reduce("all_reduce", result, [sent.clone()] * self.size, reduction)

    def reduce_scatter(self, result, sent, counts, reduction):
        pieces = sent.clone().split_with_sizes(counts)
        return self._reduce("reduce_scatter", result, pieces, reduction)


class Simulation:
    """The ranks of an emitted program. `names` are its top-level names."""

    def __init__(self, text, sizes=None):
        self.names = load_program(_as_generator(text))
        self._sizes = sizes or {}
        self.axes = self.names["MESH"]
        self.coordinates = list(itertools.product(*map(range, self.axes.values())))
        self._logs = collections.defaultdict(lambda: collections.defaultdict(dict))
        self.meshes = [self._make_mesh(rank) for rank in range(len(self.coordinates))]

    def _peers(self, rank, varying):
        """The ranks that differ from `rank` only on the axes where `varying` is true."""
        own = self.coordinates[rank]
        return tuple(
            peer
            for peer, at in enumerate(self.coordinates)
            if all(free or a == b for free, a, b in zip(varying, at, own, strict=True))
        )

    def reduce(self, terms, rank, entries):
        """Combines the terms of a partial value, whose placement has these entries."""
        kinds = {entry[2:-1] for entry in entries if entry[0] == "P"}
        if not kinds:
            return terms[rank]
        (kind,) = kinds
        terms = [terms[peer] for peer in self._peers(rank, [entry[0] == "P" for entry in entries])]
        assert len({term.shape for term in terms}) == 1, "the terms of a reduction differ in shape"
        return functools.reduce(_REDUCTIONS[kind], terms)

    def distribute(self, whole, shape, placement):
        """Returns each rank's part. No term of a partial sum is zero, so none can be left out."""
        entries = placement.split(",")
        sharded = placement.replace("P(sum)", "R")
        parts = []
        for mesh, at in zip(self.meshes, self.coordinates, strict=True):
            term = whole
            for entry, size, index in zip(entries, self.axes.values(), at, strict=True):
                if entry == "P(sum)" and whole.dtype in (torch.float16, torch.bfloat16):
                    term = term * (2, -1, 0)[min(index, 2)]  # Other terms would round.
                elif entry == "P(sum)":
                    noise = (torch.arange(whole.numel()) % 3 + 1).view(whole.shape).to(whole.dtype)
                    term = noise if index else term - (size - 1) * noise
            parts.append(mesh.shard(term.contiguous(), shape, sharded))
        return parts

    def run(self, wholes):
        """Shards the arguments, and returns the ranks' parts of each result."""
        distribute = functools.cache(self.distribute)
        rows = self.names["ARGUMENTS"]
        parts = [distribute(whole, *row[-2:]) for whole, row in zip(wholes, rows, strict=True)]
        runs = [
            self.names["program"](mesh, *(part[rank] for part in parts))
            for rank, mesh in enumerate(self.meshes)
        ]
        states, results = [torch.get_rng_state()] * len(runs), []
        while not results:
            for rank, run in enumerate(runs):
                torch.set_rng_state(states[rank])
                try:
                    next(run)
                except StopIteration as end:
                    results.append(end.value)
                states[rank] = torch.get_rng_state()
        assert all(state.equal(states[0]) for state in states), "the ranks' generators came apart"
        return list(zip(*results, strict=True))

    def _make_mesh(self, rank):
        @functools.cache
        def transport_of(peers):
            return _Transport(self._logs[peers], peers.index(rank), len(peers))

        @functools.cache
        def find_transport(axes, _device_type):
            return transport_of(self._peers(rank, [name in axes.split(",") for name in self.axes]))

        with mock.patch.multiple(
            torch.distributed,
            get_world_size=lambda *_: math.prod(self.axes.values()),
            get_rank=lambda *_: rank,
            get_backend_config=lambda *_: "cpu:gloo",
        ):
            mesh = self.names["Mesh"](self.axes).at_sizes(self._sizes)
        mesh._transport = find_transport
        return mesh

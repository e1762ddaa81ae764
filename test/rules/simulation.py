"""Runs a per-rank program for every rank of a mesh, in one process.

Each rank is a thread, and only the one that holds the turn runs, with its own state of the random
generator. Local forms need no collective but all-reduce, so no other is simulated.
"""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

_REDUCTIONS = {"P(sum)": torch.add, "P(max)": torch.fmax, "P(min)": torch.fmin}


class Simulation:
    """The ranks of the program whose top-level names are `names`."""

    def __init__(self, names):
        self.axes = names["MESH"]
        self.coordinates = list(itertools.product(*map(range, self.axes.values())))
        self.meshes = [self._make_mesh(names["Mesh"], r) for r in range(len(self.coordinates))]
        self._program = names["program"]
        self._turn = threading.Lock()
        self._barrier = threading.Barrier(len(self.meshes))
        self._terms = [None] * len(self.meshes)

    def reduce(self, terms, rank, entries):
        """Combines the terms of the ranks that differ from `rank` only where `entries` are partial.

        Like gloo at its worst, a maximum or a minimum passes over NaN.
        """
        peers = [
            peer
            for peer, at in enumerate(self.coordinates)
            if all(
                entry in _REDUCTIONS or a == b
                for entry, a, b in zip(entries, at, self.coordinates[rank], strict=True)
            )
        ]
        total = terms[peers[0]]
        for peer in peers[1:]:
            assert terms[peer].shape == total.shape, "the terms of a reduction differ in shape"
            (combine,) = {_REDUCTIONS[entry] for entry in entries if entry in _REDUCTIONS}
            total = combine(total, terms[peer])
        return total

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

    def run(self, arguments):
        """Takes each rank's arguments, and returns each rank's results."""
        seeded = torch.get_rng_state()

        def run_rank(rank):
            with self._turn:
                torch.set_rng_state(seeded)
                try:
                    return self._program(self.meshes[rank], *arguments[rank]), torch.get_rng_state()
                except BaseException:
                    self._barrier.abort()
                    raise

        with ThreadPoolExecutor(len(self.meshes)) as pool:
            futures = [pool.submit(run_rank, rank) for rank in range(len(self.meshes))]
        for future in futures:
            if not isinstance(future.exception(), threading.BrokenBarrierError):
                future.result()
        results, states = zip(*(future.result() for future in futures), strict=True)
        assert all(state.equal(states[0]) for state in states), "the ranks' generators came apart"
        return results

    def _meet(self):
        state = torch.get_rng_state()
        self._turn.release()
        try:
            self._barrier.wait()
        finally:
            self._turn.acquire()
            torch.set_rng_state(state)

    def _make_mesh(self, mesh_class, rank):
        def all_reduce(x, axes, shape, source, target):
            entries = zip(self.axes, source.split(","), strict=True)
            entries = [entry if name in axes.split(",") else "R" for name, entry in entries]
            self._terms[rank] = x
            self._meet()
            total = self.reduce(self._terms, rank, entries)
            self._meet()
            return total

        with mock.patch.multiple(
            torch.distributed,
            get_world_size=lambda *_: math.prod(self.axes.values()),
            get_rank=lambda *_: rank,
            get_backend=lambda *_: "gloo",
        ):
            mesh = mesh_class(self.axes)
        mesh.all_reduce = all_reduce
        return mesh

"""Calibrates this machine on two gloo ranks, then compares predicted steps with measured ones.

A step is the forward and backward passes under `parallelize`, and AdamW. A model's plans take
turns, and each one's best step counts, since other jobs only ever add time.
"""

import argparse
import copy
import functools
import math
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn import functional

import autoshard
from autoshard._verify.ranks import run_on_ranks

RANKS = 2
TARGET_ERROR = 0.2


class Residual(nn.Module):
    def __init__(self, up: nn.Module, down: nn.Module) -> None:
        super().__init__()
        self.up, self.down = up, down

    def forward(self, x: torch.Tensor) -> Any:
        return x + self.down(functional.gelu(self.up(x)))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> Any:
        q, k, v = self.up(self.norm(x)).unflatten(-1, (-1, 192)).transpose(1, 2).chunk(3, -1)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.down(mixed.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(self.blocks(x), target)


def feed_forward(width: int) -> nn.Module:
    return Residual(nn.Linear(width, 4 * width), nn.Linear(4 * width, width))


def convolve(channels: int) -> nn.Module:
    return Residual(*(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2)))


# Each model's blocks, and the shape of its whole batch.
MODELS: dict[str, tuple[Callable[[], list[nn.Module]], tuple[int, ...]]] = {
    "MLP": (lambda: [feed_forward(512) for _ in range(4)], (512, 512)),
    "transformer": (lambda: [b(256) for b in (Attention, feed_forward) * 3], (8, 384, 256)),
    "convolutions": (lambda: [convolve(96) for _ in range(3)], (16, 96, 24, 24)),
}
PLANS: dict[str, dict[str, Any]] = {
    "data parallel": {"batch_axis": "x", "place": {"blocks.*": "R"}},
    "FSDP": {"batch_axis": "x", "place": {"blocks.*": "S(0)"}},
    "tensor parallel": {"place": {"*.up.weight": "S(0)", "*.down.weight": "S(1)"}},
}


def measure(name: str, cluster: Path, rounds: int) -> dict[str, tuple[float, float]]:
    """Returns the predicted and the measured seconds of each plan."""
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("x",))
    make_blocks, shape = MODELS[name]
    model, whole = Model(make_blocks()), tuple(torch.randn(2, *shape))
    mine = tuple(x.chunk(RANKS)[dist.get_rank()] for x in whole)
    runs = {}
    for plan, options in PLANS.items():
        batch = mine if "batch_axis" in options else whole
        tags: Any = {type(block): "fully_shard" for block in model.blocks if plan == "FSDP"}
        ours: Any = autoshard.parallelize(
            copy.deepcopy(model), batch, mesh, cluster=str(cluster), tags=tags, **options
        )
        runs[plan] = ours, batch, torch.optim.AdamW(ours.parameters(), lr=1e-4)
    best = dict.fromkeys(PLANS, math.inf)
    for _ in range(rounds):
        for plan, (ours, batch, optimizer) in runs.items():
            dist.barrier()
            start = time.perf_counter()
            ours(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            best[plan] = min(best[plan], time.perf_counter() - start)
    return {plan: (runs[plan][0].plan["step_seconds"], best[plan]) for plan in PLANS}


def compare(cluster: Path, rounds: int) -> int:
    print(f"{cluster.read_text()}\n{'':32}predicted ms  measured ms   error")
    worst = 0.0
    for name in MODELS:
        ranks = run_on_ranks(RANKS, functools.partial(measure, name, cluster, rounds), 900)
        for plan in PLANS:
            predicted, measured = max(rank[plan] for rank in ranks)
            error = predicted / measured - 1
            worst = max(worst, abs(error))
            times = f"{1e3 * predicted:12.1f}{1e3 * measured:13.1f}"
            print(f"{name:14}{plan:18}{times}{error:+8.1%}", flush=True)
    return int(worst > TARGET_ERROR)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="timed steps of each plan")
    parser.add_argument("--cluster", type=Path, help="use this file, and do not calibrate")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*assumed from the cpu preset")  # One node has no network.
    if options.cluster:
        return compare(options.cluster, options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder, "cluster.xml")
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        command = [f"--nproc-per-node={RANKS}", "-m", "autoshard", "calibrate", "-o", str(cluster)]
        subprocess.run([*torchrun, *command], check=True)
        return compare(cluster, options.rounds)


if __name__ == "__main__":
    raise SystemExit(main())

"""Times an AdamW step on two gloo ranks beside DDP, FSDP2 and DTensor tensor parallel.

Each baseline is compared with autoshard pinned to the same placements, and the best of them with
autoshard's own plan. FSDP2 is also compared with the eager fallback, and on a small Llama with and
without Inductor. The contenders take turns in a shuffled order, so a busy machine slows them alike,
and a speed-up is the median over the rounds of the ratio within a round.
"""

import argparse
import copy
import functools
import operator
import random
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

import autoshard
from autoshard._verify.ranks import run_on_ranks

RANKS = 2
BLOCKS = 4
MODELS = {"compute-heavy": (128, 4096), "parameter-heavy": (512, 32)}  # Width, rows in a batch.
LLAMA = "Llama"
BASELINES = "DDP", "FSDP2", "tensor parallel"
OWN, FALLBACK, LOCAL = "own plan", "fallback", "local outputs"


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> Any:
        return x + self.down(functional.gelu(self.up(x)))


class Model(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(BLOCKS)))

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(self.blocks(x), target)


class Measured(NamedTuple):
    step_seconds: dict[str, list[float]]
    setup_seconds: dict[str, float]
    placements: dict[str, str]


def make_step(model: nn.Module, batch: tuple[torch.Tensor, ...]) -> Callable[[], torch.Tensor]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> torch.Tensor:
        loss: torch.Tensor = model(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def make_baselines(model: Model, mesh: DeviceMesh) -> list[nn.Module]:
    sharded, split = copy.deepcopy(model), copy.deepcopy(model)
    for module in *sharded.blocks, sharded:
        fully_shard(module, mesh=mesh)
    for block in split.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    replicated = nn.parallel.DistributedDataParallel(
        copy.deepcopy(model), gradient_as_bucket_view=True
    )
    return [replicated, sharded, split]


def make_eager(model: Model, batch: Any, mesh: DeviceMesh, falls_back: bool) -> nn.Module:
    """To fall back, it must try to record: the tag asks for a program, and the hook prevents it."""
    model = copy.deepcopy(model)
    tags = {Block: ["fully_shard", "recompute"] if falls_back else ["fully_shard"]}
    autoshard.parallelize(model, batch, mesh, tags=tags, cluster="cpu", outputs="local")
    if falls_back:
        warnings.filterwarnings("ignore", ".*runs it eagerly")
        model.blocks[1].register_forward_pre_hook(lambda _, args: args[0].data_ptr() and None)
    return model


def measure(width: int, rows: int, rounds: int) -> Measured:
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("dp",))
    model, whole = Model(width), tuple(torch.randn(2, rows, width))
    mine = tuple(x.chunk(RANKS)[dist.get_rank()] for x in whole)
    settings: list[tuple[tuple[torch.Tensor, ...], dict[str, Any]]] = [
        (mine, {"batch_axis": "dp", "place": {"blocks.*": "R"}}),
        (mine, {"batch_axis": "dp", "place": {"blocks.*": "S(0)"}, "tags": {Block: "fully_shard"}}),
        (whole, {"place": {"*.up.weight": "S(0)", "*.down.weight": "S(1)"}}),
    ]
    steps = {}
    for name, baseline, (batch, options) in zip(
        BASELINES, make_baselines(model, mesh), settings, strict=True
    ):
        ours = autoshard.parallelize(copy.deepcopy(model), batch, mesh, cluster="cpu", **options)
        steps[name], steps[f"as {name}"] = make_step(baseline, batch), make_step(ours, batch)
    for name in FALLBACK, LOCAL:
        steps[name] = make_step(make_eager(model, mine, mesh, name == FALLBACK), mine)
    start = time.perf_counter()
    own = autoshard.parallelize(model, mine, mesh, cluster="cpu", batch_axis="dp")
    plan: Any = own.plan
    setup = {**plan["setup_seconds"], "total": time.perf_counter() - start}
    steps[OWN] = make_step(own, mine)

    return Measured(time_steps(steps, rounds), setup, plan["placements"])


class Llama(nn.Module):
    def __init__(self) -> None:
        from transformers import LlamaConfig, LlamaForCausalLM

        super().__init__()
        sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": BLOCKS}
        heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
        self.net: Any = LlamaForCausalLM(LlamaConfig(vocab_size=2048, **sizes, **heads))

    def forward(self, ids: torch.Tensor) -> Any:
        return self.net(ids, labels=ids, use_cache=False).loss


def measure_llama(rounds: int) -> dict[str, list[float]]:
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("dp",))
    model, batch = Llama(), (torch.randint(2048, (RANKS, 4, 128))[dist.get_rank()],)
    options: dict[str, Any] = {"batch_axis": "dp", "cluster": "cpu", "optimizer": "adamw+fused"}
    like_fsdp: dict[str, Any] = {
        "tags": {type(model.net.model.layers[0]): "fully_shard", "": "fully_shard"}
    }
    steps = {}
    for suffix in "", ", compiled":
        theirs = copy.deepcopy(model)
        for layer in theirs.net.model.layers:
            if suffix:
                layer.compile()
            fully_shard(layer, mesh=mesh)
        fully_shard(theirs, mesh=mesh)
        steps[f"FSDP2{suffix}"] = make_step(theirs, batch)
        for name, placing in (f"as FSDP2{suffix}", like_fsdp), (f"{OWN}{suffix}", {}):
            ours = autoshard.parallelize(
                copy.deepcopy(model), batch, mesh, compile=bool(suffix), **options, **placing
            )
            steps[name] = make_step(ours, batch)
    return time_steps(steps, rounds)


def time_steps(steps: dict[str, Callable[[], torch.Tensor]], rounds: int) -> dict[str, list[float]]:
    # The second loss depends on the first gradients, so all must be doing the same training.
    losses = torch.stack([(step(), step())[1] for step in steps.values()])
    dist.all_reduce(losses)
    torch.testing.assert_close(losses, losses[0].expand_as(losses), rtol=1e-4, atol=0)
    times: dict[str, list[float]] = {name: [] for name in steps}
    for seed in range(rounds):
        for name, step in random.Random(seed).sample(list(steps.items()), len(steps)):
            dist.barrier()
            start = time.perf_counter()
            step()
            dist.barrier()
            times[name].append(time.perf_counter() - start)
    return times


def print_rows(
    title: str, rounds: dict[str, list[float]], rows: list[tuple[str, str, str]]
) -> None:
    """A row is a label, and the names of their contender and ours."""
    print(f"{title:28}{'theirs ms':>10}{'ours ms':>10}{'speed-up':>10}")
    for label, *names in rows:
        theirs, ours = (rounds[name] for name in names)
        times = f"{1e3 * statistics.median(theirs):10.1f}{1e3 * statistics.median(ours):10.1f}"
        print(f"  {label:26}{times}{statistics.median(map(operator.truediv, theirs, ours)):9.2f}x")


def report_llama(rounds: dict[str, list[float]]) -> None:
    rows = []
    for suffix in "", ", compiled":
        theirs = f"FSDP2{suffix}"
        rows += [(theirs, theirs, f"as {theirs}"), (f"{OWN}, {theirs}", theirs, f"{OWN}{suffix}")]
    print_rows(LLAMA, rounds, rows)


def report(title: str, measured: Measured) -> None:
    rounds = measured.step_seconds
    seconds = {name: statistics.median(times) for name, times in rounds.items()}
    best = min(BASELINES, key=seconds.__getitem__)
    rows = [(name, name, f"as {name}") for name in BASELINES] + [(f"{OWN}, {best}", best, OWN)]
    rows += [(f"{name}, FSDP2", "FSDP2", name) for name in (FALLBACK, LOCAL)]
    print_rows(title, rounds, rows)
    up, down = (measured.placements[f"blocks.1.{name}.weight"] for name in ("up", "down"))
    print(f"  own plan: up {up}, down {down}")
    print("  parallelize:", ", ".join(f"{k} {v:.2f} s" for k, v in measured.setup_seconds.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41, help="timed steps of each contender")
    parser.add_argument("--models", nargs="+", choices=[*MODELS, LLAMA], default=[*MODELS, LLAMA])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for title in options.models:
        if title == LLAMA:
            on_llama = functools.partial(measure_llama, options.rounds)
            report_llama(run_on_ranks(RANKS, on_llama, 1200)[0])
        else:
            on_mlp = functools.partial(measure, *MODELS[title], options.rounds)
            report(title, run_on_ranks(RANKS, on_mlp, 600)[0])


if __name__ == "__main__":
    main()

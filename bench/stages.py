"""Times an AdamW step on two gloo ranks, with a pipeline and with routed tokens.

The pipeline stands beside `torch.distributed.pipelining` with a cut made by hand, and a small
Mixtral beside FSDP2. The method is that of training.py.
"""

import argparse
import copy
import functools
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn import functional
from training import BLOCKS, RANKS, Model, make_step, print_rows, time_steps

import autoshard
from autoshard._verify.ranks import run_on_ranks

WIDTH, ROWS, MICROBATCHES = 256, 2048, 8


def measure_pipeline(rounds: int) -> dict[str, list[float]]:
    torch.manual_seed(0)
    mesh, rank = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("pp",)), dist.get_rank()
    model, (x, target) = Model(WIDTH), torch.randn(2, ROWS, WIDTH)
    part = copy.deepcopy(model.blocks[rank * BLOCKS // RANKS : (rank + 1) * BLOCKS // RANKS])
    stage = PipelineStage(part, rank, RANKS, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICROBATCHES, functional.mse_loss)
    optimizer = torch.optim.AdamW(part.parameters(), lr=1e-4, fused=True)

    def step_by_hand() -> torch.Tensor:
        losses: list[torch.Tensor] = []
        if rank:
            schedule.step(target=target, losses=losses, return_outputs=False)
        else:
            schedule.step(x)
        optimizer.step()
        optimizer.zero_grad()
        return RANKS * torch.stack(losses).mean().detach() if rank else torch.zeros(())

    options: dict[str, Any] = {"pipeline": "pp", "microbatches": MICROBATCHES, "cluster": "cpu"}
    ours = autoshard.parallelize(model, (x, target), mesh, **options)
    return time_steps({"theirs": step_by_hand, "ours": make_step(ours, (x, target))}, rounds)


class Mixtral(nn.Module):
    def __init__(self) -> None:
        from transformers import MixtralConfig, MixtralForCausalLM

        super().__init__()
        sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
        self.net: Any = MixtralForCausalLM(MixtralConfig(vocab_size=2048, **sizes, **heads))

    def forward(self, ids: torch.Tensor) -> Any:
        return self.net(ids, labels=ids, use_cache=False).loss


def measure_experts(rounds: int) -> dict[str, list[float]]:
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("dp",))
    model, batch = Mixtral(), (torch.randint(2048, (RANKS, 4, 128))[dist.get_rank()],)
    theirs = copy.deepcopy(model)
    for module in *theirs.net.model.layers, theirs:
        fully_shard(module, mesh=mesh)
    options: dict[str, Any] = {"batch_axis": "dp", "cluster": "cpu", "optimizer": "adamw+fused"}
    ours: Any = autoshard.parallelize(model, batch, mesh, **options, place={"*.experts.*": "S(0)"})
    if dist.get_rank() == 0:
        print("Mixtral's tokens travel on", ours.plan.get("routed_axes"))
    return time_steps({"theirs": make_step(theirs, batch), "ours": make_step(ours, batch)}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pipeline", "experts"])
    parser.add_argument("--rounds", type=int, default=21, help="timed steps of each contender")
    options = parser.parse_args()
    torch.set_num_threads(1)
    parts = {"pipeline": (measure_pipeline, "1F1B by hand"), "experts": (measure_experts, "FSDP2")}
    for part in options.parts:
        measure, label = parts[part]
        rounds = run_on_ranks(RANKS, functools.partial(measure, options.rounds), 600)[0]
        print_rows(part, rounds, [(label, "theirs", "ours")])


if __name__ == "__main__":
    main()

"""Times an AdamW step on two gloo ranks, with a pipeline and with routed tokens.

The pipeline stands beside `torch.distributed.pipelining` with a cut made by hand. A small Mixtral
stands beside FSDP2 and, with --other, the plan of another build of autoshard-opt. The method is
that of training.py.
"""

import argparse
import copy
import functools
import os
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
from autoshard._compile.compiler import find_compiler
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


def measure_experts(rounds: int, other: str | None) -> dict[str, list[float]]:
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("dp",))
    model, batch = Mixtral(), (torch.randint(2048, (RANKS, 4, 128))[dist.get_rank()],)
    theirs = copy.deepcopy(model)
    for module in *theirs.net.model.layers, theirs:
        fully_shard(module, mesh=mesh)
    options: dict[str, Any] = {"batch_axis": "dp", "optimizer": "adamw+fused"}
    options["place"], steps = {"*.experts.*": "S(0)"}, {"theirs": make_step(theirs, batch)}
    compilers = {"ours": find_compiler(), **({"other": other} if other else {})}
    for name, compiler in compilers.items():
        os.environ.update(AUTOSHARD_OPT=compiler, AUTOSHARD_CACHE="off")
        sharded: Any = autoshard.parallelize(
            copy.deepcopy(model), batch, mesh, cluster="cpu", **options
        )
        steps[name] = make_step(sharded, batch)
        steps[name]()
        axes = sharded.plan.get("routed_axes")
        assert axes or name != "ours", "the tokens do not travel"
        if dist.get_rank() == 0:
            print(f"{name}: the", "tokens travel" if axes else "experts are gathered")
    steps["theirs"]()
    return time_steps(steps, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pipeline", "experts"])
    parser.add_argument("--rounds", type=int, default=21, help="timed steps of each contender")
    parser.add_argument("--other", metavar="PROGRAM", help="also time its plan for the experts")
    options = parser.parse_args()
    torch.set_num_threads(1)
    experts = functools.partial(measure_experts, other=options.other)
    parts: dict[str, Any] = {
        "pipeline": (measure_pipeline, {"theirs": "1F1B by hand"}),
        "experts": (experts, {"theirs": "FSDP2", "other": "the other build"}),
    }
    for part in options.parts:
        measure, labels = parts[part]
        rounds = run_on_ranks(RANKS, functools.partial(measure, options.rounds), 600)[0]
        print_rows(
            part, rounds, [(labels[name], name, "ours") for name in labels if name in rounds]
        )


if __name__ == "__main__":
    main()

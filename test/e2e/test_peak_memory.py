"""What a rank allocates during a training step adds up to what the plan predicts.

The allocator's own events are counted, so copies, staging buffers and kernels' scratch all show.
"""

import contextlib
import gc
import itertools

import pytest
import torch
import torch._dynamo  # Tracing imports it. Here it is imported once, and not on each rank.
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

import autoshard
from autoshard._verify.ranks import run_on_ranks


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [
            nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)) for _ in range(4)
        ]
        self.layers = nn.Sequential(*blocks)

    def forward(self, x):
        return {"loss": functional.mse_loss(self.layers(x), x)}


def mlp():
    return Mlp(), {"x": torch.randn(1024, 128)}, "layers.*"


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.GELU()) for _ in range(4)]
        self.layers = nn.Sequential(*blocks)

    def forward(self, x):
        return {"loss": self.layers(x).square().mean()}


def convolutions():
    return Convolutions(), {"x": torch.randn(8, 32, 24, 24)}, "layers.*"


def wide_mlp():
    return Mlp(), {"x": torch.randn(16, 128)}, "layers.*"


def tokens():
    ids = torch.randint(256, (4, 64))
    return {"input_ids": ids, "labels": ids.clone(), "use_cache": False}


def gpt2():
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = GPT2Config(vocab_size=256, n_positions=64, n_embd=128, n_layer=2, n_head=4, **dropouts)
    return GPT2LMHeadModel(config), tokens(), "GPT2Block"


def llama():
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes)
    return LlamaForCausalLM(config), tokens(), "LlamaDecoderLayer"


def count_bytes(tree):
    tensors = [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]
    storages = [(x.to_local() if isinstance(x, DTensor) else x).untyped_storage() for x in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def shard(build, mesh, tag=None, **options):
    torch.manual_seed(0)
    model, batch, block = build()
    tags = {block: tag} if tag else None
    return autoshard.parallelize(model, (), mesh, batch, tags=tags, cluster="cpu", **options), batch


def measure(model, batch, flavour="fused", accumulation=None):
    """Returns the predicted peak, and this rank's in a step that has optimizer state."""
    flags = {"foreach": False} if flavour == "plain" else {flavour: True}
    optimizer = torch.optim.AdamW(model.parameters(), **flags)

    def step():
        if accumulation:
            with model.no_sync() if accumulation == "no_sync" else contextlib.nullcontext():
                model(**batch)["loss"].backward()
        model(**batch)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    gc.collect()
    held = count_bytes([*model.parameters(), *model.buffers(), *optimizer.state.values(), batch])
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = [event.nbytes() for event in events if event.name() == "[memory]"]
    return model.plan["peak_bytes"], held + max(itertools.accumulate(changes))


def measure_fullest(model, batch):
    """Returns the peak of the fullest rank, over the predicted one."""
    predicted, measured = measure(model, batch)
    peak = torch.tensor(measured)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    return peak.item() / predicted


def measure_plans(build, ranks):
    mesh = init_device_mesh("cpu", (ranks,), mesh_dim_names=("dp",))

    def run(tag=None, **options):
        return measure(*shard(build, mesh, tag, optimizer="adamw+fused", **options))

    peaks = {"searched": run(), "fully_shard": run("fully_shard")}
    limit = int(0.9 * peaks["searched"][0])
    return {**peaks, "limited": run(memory_limit=limit)}, limit


@pytest.mark.parametrize(("build", "ranks"), [(mlp, 3), (gpt2, 2), (llama, 2)])
def test_measured_peaks_are_as_predicted_and_within_the_limit(build, ranks):
    for peaks, limit in run_on_ranks(ranks, lambda: measure_plans(build, ranks)):
        ratios = {name: measured / predicted for name, (predicted, measured) in peaks.items()}
        assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.1)
        assert peaks["limited"][1] <= limit < peaks["searched"][1]


def measure_loops(build, loops):
    """Returns measured peaks over a limit just above the peak that is predicted without one."""
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("dp",))
    limit = int(1.1 * shard(build, mesh, optimizer="adamw")[0].plan["peak_bytes"])
    model, batch = shard(build, mesh, optimizer="adamw", memory_limit=limit)
    return {loop: measure(model, batch, *loop)[1] / limit for loop in loops}


@pytest.mark.parametrize("build", [mlp, wide_mlp, convolutions, gpt2, llama])
def test_the_limit_holds_for_each_optimizer_with_and_without_accumulation(build):
    loops = list(itertools.product(["plain", "foreach", "fused"], [None, "synced", "no_sync"]))
    for shares in run_on_ranks(2, lambda: measure_loops(build, loops), timeout_seconds=600):
        assert max(shares.values()) <= 1, shares

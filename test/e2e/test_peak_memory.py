"""What a rank allocates during a training step adds up to what the plan predicts.

The allocator's own events are counted, so copies, staging buffers and kernels' scratch all show.
"""

import gc
import itertools

import pytest
import torch
import torch._dynamo  # Tracing imports it. Here it is imported once, and not on each rank.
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


def measure(model, batch, mesh, **options):
    """Returns the predicted peak, and this rank's in a step that has optimizer state."""
    model = autoshard.parallelize(model, (), mesh, kwargs=batch, cluster="cpu", **options)
    # The plan leaves out an optimizer's temporaries, and the fused one has none.
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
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


def measure_plans(build, ranks):
    mesh = init_device_mesh("cpu", (ranks,), mesh_dim_names=("dp",))

    def run(tag=None, **options):
        torch.manual_seed(0)
        model, batch, block = build()
        return measure(model, batch, mesh, tags={block: tag} if tag else None, **options)

    peaks = {"searched": run(), "fully_shard": run("fully_shard")}
    limit = int(0.9 * peaks["searched"][0])
    return {**peaks, "limited": run(memory_limit=limit)}, limit


@pytest.mark.parametrize(("build", "ranks"), [(mlp, 3), (gpt2, 2), (llama, 2)])
def test_measured_peaks_are_as_predicted_and_within_the_limit(build, ranks):
    for peaks, limit in run_on_ranks(ranks, lambda: measure_plans(build, ranks)):
        ratios = {name: measured / predicted for name, (predicted, measured) in peaks.items()}
        assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.1)
        assert peaks["limited"][1] <= limit < peaks["searched"][1]

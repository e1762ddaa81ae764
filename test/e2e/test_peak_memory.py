"""The tensors that a rank holds during a training step add up to what the plan predicts."""

import gc
import weakref

import pytest
import torch
import torch._dynamo  # Tracing imports it. Here it is imported once, and not on each rank.
from autoshard.ranks import run_on_ranks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

import autoshard


class Meter(TorchDispatchMode):
    """Adds up the storages that ops use or return, for as long as each lives."""

    def __init__(self):
        super().__init__()
        self.live = {}
        self.peak_bytes = 0

    def count(self, values):
        for x in tree_leaves(values):
            if isinstance(x, DTensor):
                x = x._local_tensor
            if type(x) in (torch.Tensor, nn.Parameter) and not x.is_meta:
                storage = x.untyped_storage()
                self.live[id(storage)] = weakref.ref(storage), storage.nbytes()
        self.live = {key: row for key, row in self.live.items() if row[0]() is not None}
        self.peak_bytes = max(self.peak_bytes, sum(size for _, size in self.live.values()))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # It comes back as ops on shards.
        result = func(*args, **(kwargs or {}))
        self.count((args, result))
        return result


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)) for _ in range(4)]
        self.layers = nn.Sequential(*blocks)

    def forward(self, x):
        return {"loss": functional.mse_loss(self.layers(x), x)}


def mlp():
    return Mlp(), {"x": torch.randn(256, 128)}, "layers.*"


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


def measure(model, batch, mesh, **options):
    """Returns the plan, and this rank's peak in a step that has optimizer state."""
    model = autoshard.parallelize(model, (), mesh, kwargs=batch, cluster="cpu", **options)
    # The plan leaves out an optimizer's temporaries, and the fused one has none.
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        model(**batch)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    with Meter() as meter:
        meter.count([*model.parameters(), *model.buffers(), *optimizer.state.values()])
        step()
    return model.plan, meter.peak_bytes

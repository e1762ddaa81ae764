"""Graphs traced for CUDA, on a machine that need not have a GPU."""

import copy
import json

import models
import pytest
import torch
import transformers
from sharding import assert_same_step, on_mesh
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import autoshard
from autoshard._compile.compiler import run_compiler

aten = torch.ops.aten
FLASH = aten._scaled_dot_product_flash_attention.default
EFFICIENT = aten._scaled_dot_product_efficient_attention.default
FOR_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default


class Running(nn.Linear):
    def __init__(self, function):
        super().__init__(8, 8)
        self.function = function

    def forward(self, x):
        return self.function(super().forward, x)


def trace(function, device="cuda", train=False):
    return autoshard.trace(Running(function), (torch.ones(2, 8),), train=train, device=device)


def find(program, op):
    return program.graph.find_nodes(op="call_function", target=op)


def list_dtypes(program):
    return [node.meta["val"].dtype for node in program.graph.output_node().args[0]]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_model_sees_the_device(device):
    seen = []

    def part(linear, x):
        made = torch.ones(8, device=device) + torch.tensor(2.0).to(device)
        y = linear(x) * made + torch.arange(8, device=x.device)
        seen.append((y.device.type, y.is_cuda, made.is_cpu))
        return (y.cuda() if x.is_cuda else y).sin().sum()

    trace(lambda *args: checkpoint(part, *args, use_reentrant=False), device, train=True)
    assert seen == [(device, device == "cuda", device == "cpu")] * 2
    assert not torch.ones(1).is_cuda


def test_other_devices_are_refused():
    with pytest.raises(ValueError, match="device must be 'cpu' or 'cuda', not 'tpu'"):
        trace(None, "tpu")


def mixing(linear, x):
    y = linear(x)
    with torch.autocast("cuda", enabled=False):
        exact = linear(x)
    return y, y.relu(), functional.layer_norm(y, (8,)), y.log_softmax(1), y.sum(), y.exp(), exact


def test_autocast_is_that_of_cuda():
    def inside(*args):
        with torch.autocast("cuda", torch.bfloat16):
            return mixing(*args)

    expected = [torch.bfloat16] * 2 + [torch.float32] * 5
    assert list_dtypes(trace(inside)) == expected
    assert list_dtypes(trace(mixing)) == [torch.float32] * 7
    with pytest.warns() as caught, torch.autocast("cuda", torch.bfloat16):
        assert list_dtypes(trace(mixing)) == expected
    assert "taken as enabled" in str(caught[-1].message)
    assert not torch.is_autocast_enabled("cuda")


@pytest.mark.parametrize(
    ("device", "op", "shapes", "options"),
    [
        ("cuda", EFFICIENT, [(2, 4, 6, 8)] * 3, {"dropout_p": 0.5, "is_causal": True}),
        ("cuda", EFFICIENT, [(2, 4, 6, 8), (2, 4, 7, 8), (2, 4, 7, 3)], {}),
        ("cuda", EFFICIENT, [(4, 6, 8)] * 3, {"attn_mask": torch.ones(6, 6, dtype=torch.bool)}),
        ("cuda", FLASH, [(2, 4, 6, 8), (2, 2, 6, 8), (2, 2, 6, 8)], {"enable_gqa": True}),
        ("cpu", FOR_CPU, [(2, 4, 6, 8), (2, 4, 7, 8), (2, 4, 7, 3)], {"is_causal": True}),
        ("cpu", FOR_CPU, [(3, 2, 4, 6, 5)] * 2 + [(3, 2, 4, 6, 8)], {"attn_mask": torch.eye(6)}),
    ],
)
def test_attention_stays_one_op(device, op, shapes, options, tmp_path):
    class Attending(nn.Module):
        def forward(self, *operands):
            return functional.scaled_dot_product_attention(*operands, **options).sin().sum()

    operands = [torch.randn(shape, requires_grad=True) for shape in shapes]
    program = autoshard.trace(Attending(), operands, device=device)
    assert len(find(program, op)) == 1
    assert not find(program, aten.bmm.default)
    torch.export.save(program, tmp_path / "model.pt2")
    assert not run_compiler(tmp_path / "model.pt2", ["--mesh", "x=2"])[1]
    if device == "cpu":
        loss = Attending()(*operands)
        actual = program.graph_module(*program.constants.values(), *operands)
        torch.testing.assert_close(actual, (loss, *torch.autograd.grad(loss, operands)))


SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
STOCK = {
    "GPT2LMHeadModel": {},
    "LlamaForCausalLM": {"intermediate_size": 48, "num_key_value_heads": 2},
    "BertForMaskedLM": {"intermediate_size": 48},
}


@pytest.mark.parametrize("name", STOCK)
def test_peak_of_a_stock_model_is_linear_in_the_length(name, tmp_path):
    kind, peaks = getattr(transformers, name), []
    with torch.device("meta"):
        model = kind(kind.config_class(**SIZES, **STOCK[name], max_position_embeddings=8192))
    for length in 2048, 8192:
        ids = torch.zeros(2, length, dtype=torch.int64, device="meta")
        batch = {"input_ids": ids, "labels": ids, "use_cache": False}
        program = autoshard.trace(model.train(), (), batch, device="cuda")
        values = [node.meta.get("val") for node in program.graph.nodes]
        assert all(x.numel() < length**2 for x in values if isinstance(x, torch.Tensor))
        torch.export.save(program, tmp_path / "model.pt2")
        options = ["--mesh", "x=1", "--recompute", "never", "--microbatches", "1", "--emit=json"]
        peaks.append(json.loads(run_compiler(tmp_path / "model.pt2", options)[0])["peak_bytes"])
    assert 2 * peaks[0] < peaks[1] <= 4 * peaks[0]
    if name == "LlamaForCausalLM":
        assert [node.args[1].meta["val"].shape[1] for node in find(program, FLASH)] == [2, 2]


@on_mesh(dp=2)
def test_a_graph_for_cuda_trains_as_the_model_does(mesh):
    for name in "llama.train", "gpt2.train":
        model, args = models.build(name)
        program = autoshard.trace(copy.deepcopy(model), args, device="cuda")
        sharded = autoshard.parallelize(program, args, mesh, random_plan=1, fallback=False)
        assert_same_step(sharded, model, *args)

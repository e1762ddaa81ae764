"""Stock models, traced for CUDA and run on fake CUDA tensors."""

import contextlib
import json

import fake_cuda
import pytest
import torch
import transformers
from torch import nn

import autoshard
from autoshard._compile.compiler import run_compiler

TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
DECODER = {**TEXT, "intermediate_size": 48, "num_key_value_heads": 2}
# The class, its sizes, and the op that must run in bfloat16 under autocast. Dropout is left on.
MODELS = {
    "llama": ("LlamaForCausalLM", DECODER, "mm"),
    "gpt2": ("GPT2LMHeadModel", TEXT, "addmm"),
    "bert": ("BertForMaskedLM", {**TEXT, "intermediate_size": 48}, "addmm"),
    "convnext": (
        "ConvNextForImageClassification",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "convolution",
    ),
    "mixtral": ("MixtralForCausalLM", {**DECODER, "num_local_experts": 4}, "mm"),
}
# The second has uneven shards, and the third whatever a draw gives.
PLANS = [
    ["--mesh=dp=2", "--place=input*=S(0)", "--place=*.weight=R", "--recompute=never"],
    ["--mesh=dp=3", "--place=input*=S(0)", "--place=*.weight=S(0)", "--recompute=never"],
    ["--mesh=a=2,b=2", "--random-plan=1"],
]
COLLECTIVES = {
    "allgather_base": "all_gather",
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "reduce_scatter_base": "reduce_scatter",
    "reduce_scatter": "reduce_scatter",
    "alltoall_base": "all_to_all",
}


class Loss(nn.Module):
    def __init__(self, net, autocast):
        super().__init__()
        self.net, self.autocast = net, autocast

    def forward(self, inputs, labels):
        options = {"use_cache": False} if self.net.can_generate() else {}
        with torch.autocast("cuda", torch.bfloat16) if self.autocast else contextlib.nullcontext():
            return self.net(inputs, labels=labels, **options).loss


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    return fake_cuda.build_guard(tmp_path_factory.mktemp("guard"))


def save(name, autocast, path):
    kind = getattr(transformers, MODELS[name][0])
    model = Loss(kind(kind.config_class(**MODELS[name][1])), autocast).train()
    batch = torch.randint(64, (2, 6, 32)).unbind()
    if name == "convnext":
        batch = torch.randn(6, 3, 16, 16), torch.randint(2, (6,))
    torch.export.save(autoshard.trace(model, batch, device="cuda"), path)


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize("name", MODELS)
def test_a_step_on_a_gpu(name, autocast, guard, tmp_path):
    path = tmp_path / "model.pt2"
    save(name, autocast, path)
    texts, reports = [], []
    for number, options in enumerate(PLANS):
        planned = tmp_path / f"{number}.mlir"
        planned.write_text(run_compiler(path, options)[0])
        texts.append(run_compiler(planned, ["--emit=python"])[0])
        reports.append(json.loads(run_compiler(planned, ["--emit=json"])[0]))
    dtype = torch.bfloat16 if autocast else torch.float32
    attention = f"_scaled_dot_product_{'cudnn' if autocast else 'efficient'}_attention"
    runs = fake_cuda.run(texts, guard)
    for run, report in zip(runs, reports, strict=True):
        assert run.faults == []
        kinds = [COLLECTIVES[kind] for kind, _ in run.collectives]
        assert kinds == [row["kind"] for row in report["collectives"]]
    for run, report in zip(runs[:2], reports[:2], strict=True):
        assert [size for _, size in run.collectives] == [x["bytes"] for x in report["collectives"]]
        assert run.ops[MODELS[name][2], dtype]
        fused = {key: count for key, count in run.ops.items() if "attention" in key[0]}
        kernels = [] if name == "convnext" else [attention, f"{attention}_backward"]
        assert fused == {(kernel, dtype): 1 for kernel in kernels}
        grouped = sum(count for (op, _), count in run.ops.items() if op == "_grouped_mm")
        assert grouped == (6 if name == "mixtral" else 0)
        exact = {kind for op, kind in run.ops if op in ("native_layer_norm", "nll_loss_forward")}
        assert exact == {torch.float32}


def test_the_harness_notices_what_would_stall_or_fail(guard):
    head = """
import torch
MESH = {"x": 1}
ARGUMENTS = [("x", "input", 0, torch.float32, (2, 2), "R")]
RESULTS = [("y", "output", 0, None, torch.float32, (2, 2), "R")]
from autoshard._runtime.mesh import Mesh
def program(mesh, x):
    return """
    mistakes = (
        "[x + torch.ones(2).to(x.device)]",
        "[x.half()]",
        "[torch.mm(x, x.half())]",
    )
    for run in fake_cuda.run([head + mistake for mistake in mistakes], guard):
        assert len(run.faults) == 1
    for read in "x.tolist()", "x[x > 0]":
        with pytest.raises(Exception, match=r"DataDependent|DynamicOutputShape"):
            fake_cuda.run([head + read], guard)

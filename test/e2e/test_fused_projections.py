"""Queries with fewer keys and values, from one weight, are as tensor parallel as from three."""

import architectures
import models
import pytest
import torch
from sharding import assert_same_step, count_compiles, on_mesh, shard
from test_models import assert_all_verify, plan, program
from torch import nn
from torch.nn import functional

import autoshard
from autoshard._compile.compiler import run_compiler


class Attention(nn.Module):
    """Four query heads to a key head. `kind` is how the projections are written."""

    def __init__(self, kind, width, head):
        super().__init__()
        self.kind, self.head, self.sizes = kind, head, [width, width // 4, width // 4]
        widths = self.sizes if kind == "apart" else [sum(self.sizes)]
        self.qkv = nn.ModuleList(nn.Linear(width, each, bias=kind == "split") for each in widths)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x):
        parts = [linear(x) for linear in self.qkv]
        if self.kind == "split":
            parts = parts[0].split(self.sizes, -1)
        elif self.kind == "slices":
            y, (q, k, _) = parts[0], self.sizes
            parts = y[..., :q], y[..., q : q + k], y[..., -k:]
        q, k, v = (part.view(*x.shape[:2], -1, self.head).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Model(nn.Sequential):
    def forward(self, x):
        return super().forward(x).square().mean()


def save(path, kind, shape=(2, 7, 32), head=4, tracer=autoshard.trace):
    torch.manual_seed(0)
    model = Model(*(Attention(kind, shape[2], head) for _ in range(2)))
    torch.export.save(tracer(model, (torch.randn(shape),)), path)
    return path


@pytest.mark.parametrize("kind", ["split", "slices"])
@pytest.mark.parametrize("pins", [[], ["--place=*.qkv.*.weight=S(0)"]])
def test_neither_the_weight_nor_its_result_is_gathered(tmp_path, kind, pins):
    with torch.device("meta"):
        fused, apart = (
            plan(save(tmp_path / f"{each}.pt2", each, (1, 512, 8192), 128), "tp=8", *pins)
            for each in (kind, "apart")
        )
    hidden_bytes = 4 * 512 * 8192
    moved = [row["bytes"] for row in fused["collectives"] if row["kind"] != "all_to_all"]
    assert max(moved) <= hidden_bytes
    assert fused["compute_seconds"] < 1.05 * apart["compute_seconds"]
    assert fused["step_seconds"] < (1.3 if pins else 1.15) * apart["step_seconds"]
    assert fused["step_seconds"] >= fused["step_bound_seconds"]


@pytest.mark.parametrize(
    ("mesh", "options"),
    [("x=2", ["--microbatches=2"]), ("x=3", ["--tag=recompute=path:0"]), ("x=2,y=2", [])],
)
def test_random_plans_agree_with_one_device(tmp_path, mesh, options):
    paths = [save(tmp_path / f"{kind}.pt2", kind) for kind in ("split", "slices")]
    if not options:
        paths.append(save(tmp_path / "forward.pt2", "split", tracer=torch.export.export))
    pairs = [(p, program(p, mesh, *options, f"--random-plan={n}")) for p in paths for n in (1, 2)]
    assert_all_verify(pairs)
    assert not any("slice_backward" in text.split("def program(")[1] for _, text in pairs)


def test_a_saved_plan_says_that_it_is_for_the_parts(tmp_path):
    path, saved = save(tmp_path / "model.pt2", "split"), tmp_path / "plan.xml"
    run_compiler(path, ["--mesh=x=2", "--random-plan=1", "-o", str(saved)])
    assert 'unfused="true"' in saved.read_text()
    lines = (
        program(path, "x=2", each).split("import ", 1)[1]
        for each in ("--random-plan=1", f"--plan={saved}")
    )
    assert next(lines) == next(lines)
    run_compiler(path, ["--mesh=x=1", "-o", str(saved)])
    assert "unfused" not in saved.read_text()


@on_mesh(tp=2)
def test_phi3_trains_at_any_length(mesh):
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 53}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2, **architectures.TOKEN_IDS}
    model = models.LanguageModel(architectures.make("Phi3ForCausalLM", **sizes, **heads))
    batches = [torch.randint(53, (2, 3, length)).unbind() for length in (7, 10, 13, 9, 5)]
    sharded = shard(model, batches[0], mesh, random_plan=1)
    compiles = count_compiles()
    for batch in batches:
        assert_same_step(sharded, model, *batch)
    assert compiles() == 1

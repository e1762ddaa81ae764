"""A model that is cut into stages gives one device's results, however it is cut and scheduled."""

import functools
import itertools
import json
import shutil
import tempfile

import architectures
import models
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from sharding import count_compiles, on_mesh, shard
from test_models import assert_all_verify, plan, program
from test_peak_memory import llama, measure_fullest, mlp
from test_peak_memory import shard as shard_to_measure
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._shards import gather_whole

SCHEDULES = "1f1b", "interleaved", "zero-bubble"
# Its devices are so slow that a small model is worth splitting, and its links too slow for weights.
SLOW_LINKS = """<cluster version="2" preset="h100">
  <device name="h100" op-us="0.01"><flops type="float32" tera-per-second="0.01"/></device>
  <link gb-per-second="0.05"/>
</cluster>"""


class Towers(nn.Module):
    """Two towers with one table, a skip over both, a scalar parameter and a written buffer."""

    def __init__(self, dropout=0.0):
        super().__init__()

        def tower():
            layers = [(nn.Linear(12, 12), nn.Tanh(), nn.Dropout(dropout)) for _ in range(3)]
            return nn.Sequential(*(module for layer in layers for module in layer))

        self.table = nn.Embedding(11, 12)
        self.left, self.right = tower(), tower()
        self.head = nn.Linear(12, 11)
        self.head.weight = self.table.weight
        self.scale = nn.Parameter(torch.tensor(0.7))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, tokens, labels):
        self.calls += 1
        first = self.table(tokens)
        logits = self.head(self.left(first) * self.right(self.table(tokens.flip(1))) + first)
        loss = functional.cross_entropy(self.scale * logits.flatten(0, 1), labels.flatten())
        return {"loss": loss, "logits": logits}


def make_batch(rows=6, length=5):
    tokens, labels = torch.randint(11, (2, rows, length))
    labels[0] = labels[2, 1:] = -100
    return tokens, labels


class Loss(nn.Module):
    """Gives a model positional inputs, and its loss as its one output."""

    def __init__(self, net, names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *args):
        return self.net(**dict(zip(self.names, args, strict=True)))["loss"]


def build(name):
    if name == "towers":
        return Towers(), dict(zip(("tokens", "labels"), make_batch(), strict=True))
    if name == "t5":
        sizes = {"d_model": 12, "d_kv": 4, "d_ff": 20, "num_layers": 2, "num_heads": 3}
        model = architectures.make(
            "T5ForConditionalGeneration", **sizes, vocab_size=11, decoder_start_token_id=0
        )
        model.config.use_cache = False
        return model, {"input_ids": make_batch(6, 7)[0], "labels": make_batch()[1]}
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3}
    model = architectures.make(
        "ViTForImageClassification", **sizes, intermediate_size=20, image_size=8, patch_size=4
    )
    return model, {"pixel_values": torch.randn(6, 3, 8, 8), "labels": torch.randint(2, (6,))}


@pytest.fixture(scope="module")
def traced(tmp_path_factory, archive):
    folder = tmp_path_factory.mktemp("pipelines")

    @functools.cache
    def save(name):
        if name in models.NAMES:
            return archive(name)
        torch.manual_seed(0)
        model, inputs = build(name)
        graph = autoshard.trace(Loss(model, list(inputs)), tuple(inputs.values()))
        torch.export.save(graph, folder / f"{name}.pt2")
        return folder / f"{name}.pt2"

    return save


def staged(path, mesh, *options):
    return program(path, mesh, "--pipeline", "pp", *options)


@pytest.mark.parametrize("mesh", ["pp=2", "pp=3", "pp=2,x=2"])
def test_each_schedule_agrees_with_one_device(traced, mesh):
    paths = [traced(name) for name in ("gpt2.train", "llama.train", "t5", "vit", "towers")]
    pairs = [
        (path, staged(path, mesh, "--schedule", schedule, "--random-plan", str(3 * i + j + 1)))
        for i, path in enumerate(paths)
        for j, schedule in enumerate(SCHEDULES)
    ]
    assert_all_verify(pairs)
    assert sum("pipeline.run(" in text for _, text in pairs) >= 10


def test_searched_plans_forward_passes_and_tags_agree_too(traced):
    path, tag = traced("causal.train"), "=class:CausalBlock"
    cases = [
        (path, "x=2,pp=2", "--microbatches", "3"),
        (path, "x=2,pp=2", "--microbatches", "2", "--tag", f"fully_shard{tag}"),
        (path, "pp=4", "--random-plan", "4", "--microbatches", "3", "--tag", f"recompute{tag}"),
        (path, "pp=4", "--microbatches", "3", "--place", "head.weight=O(0)"),
        (path, "pp=4", "--microbatches", "3", "--every-stage", "*.norm.*"),
        (traced("llama"), "pp=2,x=2", "--random-plan", "1"),
    ]
    assert_all_verify([(case[0], staged(*case)) for case in cases])
    assert plan(path, *cases[3][1:], "--pipeline=pp")["placements"]["head.weight"] == "O(0)"
    assert plan(path, *cases[4][1:], "--pipeline=pp")["placements"]["blocks.1.norm.bias"] == "R"


def test_a_saved_plan_gives_the_same_program(traced, tmp_path):
    path, saved = traced("towers"), tmp_path / "plan.xml"
    options = "--random-plan", "3", "--microbatches", "4", "--place", "net.head.bias=O(0),R"
    run_compiler(path, ["--mesh=pp=2,x=2", "--pipeline=pp", *options, "-o", str(saved)])
    assert program(path, "pp=2,x=2", "--plan", str(saved)) == staged(path, "pp=2,x=2", *options)
    with pytest.raises(CompilerError, match="the plan has no pipeline on the axis 'x'"):
        program(path, "pp=2,x=2", "--plan", str(saved), "--pipeline=x")
    saved.write_text(saved.read_text().replace('cuts="', 'cuts="99999 '))
    with pytest.raises(CompilerError, match=r"plan\.xml:\d+.*rising cuts"):
        program(path, "pp=2,x=2", "--plan", str(saved))


def test_the_report_accounts_for_the_step(traced):
    options = "--pipeline=pp", "--microbatches=8", "--stages=2", "--schedule"
    plain, filled = (
        plan(traced("llama.train"), "pp=2", *options, name) for name in ("1f1b", "zero-bubble")
    )
    assert (plain["pipeline"], plain["schedule"], plain["microbatches"]) == ("pp", "1f1b", 8)
    assert [stage["rank"] for stage in plain["stages"]] == [0, 1]
    assert plain["stages"][0]["first"].endswith("embed_tokens")
    assert plain["stages"][1]["last"].endswith("lm_head")
    parts = [plain[f"{name}_seconds"] for name in ("compute", "exposed", "bubble", "optimizer")]
    assert sum(parts) == pytest.approx(plain["step_seconds"])
    assert plain["step_bound_seconds"] < filled["step_seconds"] < plain["step_seconds"]
    assert "bubble" in plain["summary"]


def test_hidden_sends_slow_the_kernels(traced, tmp_path):
    def predict(share):
        link = f'<link gb-per-second="0.1" compute-share="{share}"/>'
        cluster.write_text(f'<cluster version="2" preset="h100">{link}</cluster>')
        options = "--pipeline=pp", "--microbatches=8", "--stages=2", "--schedule=1f1b"
        return plan(traced("llama.train"), "pp=2", *options, f"--cluster={cluster}")

    cluster = tmp_path / "cluster.xml"
    free, shared = predict(0), predict(1)
    assert free["compute_seconds"] == shared["compute_seconds"]
    assert free["step_seconds"] * 1.001 < shared["step_seconds"]


def test_auto_adds_a_pipeline_only_where_it_pays(traced, tmp_path):
    path, cluster = traced("llama.train"), tmp_path / "slow.xml"
    cluster.write_text(SLOW_LINKS)

    def choose(*options):
        words = ["--devices=2", "--pipeline=auto", "--emit=json", *options]
        return json.loads(run_compiler(path, words)[0])["pipeline"]

    assert choose() is None
    assert choose("--cluster", str(cluster)) == "pp"


def whole_gradients(model):
    return {name: gather_whole(x.grad) for name, x in model.named_parameters()}


@on_mesh(pp=2, dp=2)
def test_an_unchanged_script_follows_one_process(mesh):
    """It accumulates, clips, evaluates, meets a shorter batch, and uses the logits once."""
    model, own = Towers(), mesh.get_local_rank("dp")
    options = {"pipeline": "pp", "batch_axis": "dp", "microbatches": 3}
    sharded = shard(model, make_batch(3), mesh, **options)
    assert {sharded.plan["placements"][name][:4] for name in ("table.weight", "head.bias")} == {
        "O(0)",
        "O(1)",
    }
    optimizers = [torch.optim.AdamW(m.parameters(), 0.01) for m in (sharded, model)]

    def run(batch):
        mine = [x.chunk(2)[own] for x in batch]
        return sharded(*mine), model(*batch)

    for step in range(5):
        with sharded.no_sync():
            for out in run(make_batch()):
                out["loss"].backward()
        outputs = run(make_batch(4 if step == 2 else 6))
        assert_close(*(out["loss"] for out in outputs))
        for out in outputs:
            (3 * out["loss"] + (out["logits"].square().mean() if step == 3 else 0)).backward()
        norms = [torch.nn.utils.clip_grad_norm_(m.parameters(), 0.5) for m in (sharded, model)]
        assert_close(*norms)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        assert_close(*(out["loss"] for out in run(make_batch(4, 7))))
    state = autoshard.full_state_dict(sharded)[0]
    if state:
        assert_close(state, model.state_dict(), atol=1e-4, rtol=1e-4)


@on_mesh(x=2)
def test_a_checkpoint_loads_onto_another_cut_or_none(mesh):
    model, batch = Towers(), make_batch()
    folder = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folder)

    def start(**options):
        sharded = shard(model, batch, mesh, **options)
        return sharded, torch.optim.AdamW(sharded.parameters(), 0.01)

    def step(sharded, optimizer):
        optimizer.zero_grad()
        loss = sharded(*batch)["loss"]
        loss.backward()
        optimizer.step()
        return loss.item()

    def state_of(*pair):
        return dict(zip(("model", "optimizer"), get_state_dict(*pair), strict=True))

    first = start(pipeline="x", microbatches=3)
    step(*first)
    dcp.save(state_of(*first), checkpoint_id=folder[0])
    expected = [step(*first) for _ in range(2)]
    for options in {"pipeline": "x", "random_plan": 2}, {"tags": {nn.Linear: "fully_shard"}}:
        pair = start(**options)
        assert pair[0].plan["placements"] != first[0].plan["placements"]
        state = state_of(*pair)
        dcp.load(state, checkpoint_id=folder[0])
        set_state_dict(*pair, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        assert [step(*pair) for _ in range(2)] == pytest.approx(expected, rel=1e-5)
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(folder[0])


class Masks(nn.Module):
    """Each layer's bias has the sum of its own mask as its gradient."""

    def __init__(self):
        super().__init__()
        self.biases = nn.ParameterList(torch.ones(4, 64) for _ in range(4))

    def forward(self, x):
        for bias in self.biases:
            x = x + functional.dropout(bias * x.detach().sign(), 0.5)
        return x.sum()


@on_mesh(pp=2)
def test_stages_and_microbatches_draw_masks_of_their_own(mesh):
    x = torch.ones(2, 4, 64)
    sharded = shard(Masks(), (x,), mesh, pipeline="pp", microbatches=2)
    loss = sharded(x)
    loss.backward()
    gradients = list(whole_gradients(sharded).values())
    assert_close(loss, x.sum() + sum(gradients).sum())
    assert all(set(each.unique().tolist()) == {0, 2, 4} for each in gradients)
    assert len({tuple(each.flatten().tolist()) for each in gradients}) == 4


@on_mesh(pp=2)
def test_later_calls_and_the_fallback_leave_parameters_in_their_stages(mesh):
    model, batch = Towers(), make_batch()
    sharded = shard(model, batch, mesh, pipeline="pp", ignore="head.bias", fallback=True)
    with torch.no_grad():
        compiles = count_compiles()
        for length in range(2, 8):
            later = make_batch(3, length)
            assert_close(sharded(*later)["loss"], model(*later)["loss"])
        assert compiles() <= 2
    x = torch.randn(3, 12)
    with pytest.warns(UserWarning, match="called alone"):
        assert_close(sharded.right(x), model.right(x))
    for each in sharded, model:
        each(*batch)["loss"].backward()
    assert_close(sharded.head.bias.grad, model.head.bias.grad)


@on_mesh(pp=2)
def test_what_a_pipeline_cannot_do_is_refused(mesh):
    model, batch = Towers(), make_batch()
    with pytest.raises(ValueError, match="pipeline is 'stage', but the mesh has"):
        shard(model, batch, mesh, pipeline="stage")
    with pytest.raises(ValueError, match="cannot both split the batch and hold"):
        shard(model, batch, mesh, pipeline="pp", batch_axis="pp")
    with pytest.raises(CompilerError, match="the pipeline's axis takes only R or O"):
        shard(model, batch, mesh, pipeline="pp", place={"head.bias": "S(0)"})


@on_mesh(pp=2)
def test_measured_peaks_are_as_predicted(mesh):
    for build in mlp, llama:
        options = {"pipeline": "pp", "microbatches": 4, "optimizer": "adamw+fused"}
        ratio = measure_fullest(*shard_to_measure(build, mesh, **options))
        assert ratio == pytest.approx(1, abs=0.1)


@on_mesh(pp=2)
def test_ops_on_lists_reach_every_stage(mesh):
    model, batch = Towers(), make_batch()
    pair = shard(model, batch, mesh, pipeline="pp", microbatches=3), model
    averages = [AveragedModel(m, multi_avg_fn=get_ema_multi_avg_fn(0.5)) for m in pair]
    for kind, option in itertools.product(
        (torch.optim.AdamW, torch.optim.SGD), ("foreach", "fused")
    ):
        for each, average in zip(pair, averages, strict=True):
            optimizer = kind(each.parameters(), 0.01, **{option: True})
            each(*batch)["loss"].backward()
            torch.nn.utils.clip_grad_norm_(each.parameters(), 0.3, foreach=True)
            torch.nn.utils.clip_grad_value_(each.parameters(), 0.01, foreach=True)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
            average.update_parameters(each)
    for ours, theirs in pair, averages:
        whole = [gather_whole(x) for x in ours.parameters()]
        assert_close(whole, list(theirs.parameters()), atol=1e-4, rtol=1e-4)

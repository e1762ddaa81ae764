"""Deferred initialisation: meta, fake and real tensors become the shards of one model."""

import contextlib
import copy
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from autoshard._state.initialize import materialize
from autoshard._verify.ranks import run_on_ranks

KINDS = {
    "meta": lambda: torch.device("meta"),
    "fake": FakeTensorMode,
    "real": contextlib.nullcontext,
}


def place(model, matrix, vector=None):
    vector = vector or matrix.replace("S(1)", "S(0)")
    parameters = model.named_parameters(remove_duplicate=False)
    return {name: matrix if p.ndim > 1 else vector for name, p in parameters}


def wholes(model):
    tensors = {**dict(model.named_buffers()), **model.state_dict()}
    return {name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in tensors.items()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def three_layers(kinds):
    layers = []
    for kind, sizes in zip(kinds, [(7, 5), (5, 5), (5, 1)], strict=True):
        with KINDS[kind]():
            layers.append(nn.Linear(*sizes))
    return nn.Sequential(*layers)


def seeded(model, mesh, placement, seed=0, **options):
    torch.manual_seed(seed)
    materialize(model, mesh, place(model, placement), **options)
    return wholes(model)


def test_every_ordering_of_meta_fake_and_real():
    def check():
        mesh = init_device_mesh("cpu", (2,))
        deferred = seeded(three_layers(["meta"] * 3), mesh, "R")
        assert 0.2 < deferred["0.weight"].abs().max() <= 7**-0.5
        for kinds in itertools.product(KINDS, repeat=3):
            model = three_layers(kinds)
            real = {k: x for k, x in model.state_dict().items() if kinds[int(k[0])] == "real"}
            assert_same(seeded(model, mesh, "S(0)"), {**deferred, **real})
            assert all(type(p.to_local()) is torch.Tensor for p in model.parameters())
            assert model[2].weight.to_local().shape == (1 - dist.get_rank(), 5)

    run_on_ranks(2, check)


class Awkward(nn.Module):
    """Its initialiser depends on data, returns to tensors, uses views and assigns."""

    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.empty(5, 3))
        self.second = nn.Parameter(torch.empty(5, 3))
        self.square = nn.Parameter(torch.empty(3, 3), requires_grad=False)
        self.twice = nn.Parameter(torch.empty(5, 3))
        self.register_buffer("steps", torch.empty(3, dtype=torch.int64), persistent=False)
        self.norm = nn.BatchNorm1d(3)

    def reset_parameters(self):
        row = self.first.data[4]
        nn.init.trunc_normal_(self.first)
        nn.init.trunc_normal_(self.second)
        nn.init.orthogonal_(self.square)
        row.fill_(self.second.tolist()[0][0])
        self.twice.data = 2 * self.first
        self.steps = torch.arange(3)


def test_a_seed_gives_one_model_on_any_mesh():
    def build():
        with torch.device("meta"):
            return Awkward()

    def check():
        line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
        # Only the first rank's seed counts.
        expected = seeded(build(), line, "R", seed=dist.get_rank())
        for mesh, placement in [(line, "S(1)"), (square, "S(0),S(0)"), (square, "S(1),S(0)")]:
            model = build()
            assert_same(seeded(model, mesh, placement), expected)
        assert not model.square.requires_grad and model.first.requires_grad
        assert type(model.steps) is torch.Tensor and "steps" not in model.state_dict()
        assert not torch.equal(seeded(build(), line, "R", seed=1)["first"], expected["first"])
        return expected

    state = run_on_ranks(4, check)[3]
    assert not torch.equal(state["first"][:4], state["second"][:4])
    assert_same(state["first"][4], state["second"][0, 0].expand(3))
    assert_same(state["twice"], 2 * state["first"])
    assert_same(state["steps"], torch.arange(3))
    assert_same(state["norm.running_var"], torch.ones(3))
    torch.testing.assert_close(state["square"] @ state["square"].T, torch.eye(3))


def test_which_initialiser_wins():
    class Inherited(nn.Sequential):
        def _init_weights(self, module):
            if isinstance(module, nn.Linear):
                module.weight.fill_(2)

    class Own(nn.Linear):
        def _init_weights(self, value=3):
            self.weight.fill_(value)

    def check():
        with torch.device("meta"):
            model = nn.Sequential(Inherited(nn.Linear(4, 3), nn.LayerNorm(3)), Own(3, 3))
        return seeded(model, init_device_mesh("cpu", (2,)), "S(0)")

    state = run_on_ranks(2, check)[0]
    assert_same(state["0.0.weight"], torch.full((3, 4), 2.0))
    assert 0 < state["0.0.bias"].abs().max() <= 0.5
    assert_same(state["0.1.weight"], torch.ones(3))
    assert_same(state["1.weight"], torch.full((3, 3), 3.0))


def test_only_one_tensor_is_whole_at_a_time():
    class Watcher(nn.Sequential):
        def reset_parameters(self):
            for parameter in self.parameters():
                parameter.normal_()
                counts.append(sum(p.untyped_storage().nbytes() > 0 for p in self.parameters()))

    def check():
        model = Watcher(*three_layers(["meta"] * 3))
        materialize(model, init_device_mesh("cpu", (2,)), place(model, "S(0)"))
        return counts, model[0].weight.to_local().untyped_storage().nbytes()

    counts = []
    assert run_on_ranks(2, check) == [([1] * 6, 3 * 7 * 4), ([1] * 6, 2 * 7 * 4)]


def test_real_values_come_from_the_first_rank():
    def check():
        torch.manual_seed(dist.get_rank())
        model = three_layers(["real", "real", "meta" if dist.get_rank() else "real"])
        return seeded(model, init_device_mesh("cpu", (2,)), "R")

    torch.manual_seed(0)
    expected = three_layers(["real"] * 3).state_dict()
    assert_same(run_on_ranks(2, check), [expected, expected])


def test_ignored_tensors_are_left_alone():
    def check():
        mesh = init_device_mesh("cpu", (2,))
        for select in [
            lambda m: "1",
            lambda m: ["1.*"],
            lambda m: m[1],
            lambda m: m[1].parameters(),
        ]:
            model = three_layers(["meta", "real", "meta"])
            model.reset_parameters = model[1].reset_parameters
            weight, values = model[1].weight, model[1].weight.detach().clone()
            placements = {k: v for k, v in place(model, "S(0)").items() if k[0] != "1"}
            materialize(model, mesh, placements, ignore=select(model))
            assert model[1].weight is weight and torch.equal(weight, values)
            assert isinstance(model[2].weight, DTensor)

    run_on_ranks(2, check)


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_attention_heads": 2}
    options = {"tie_word_embeddings": True, "pad_token_id": 3, "initializer_range": 0.5}
    return LlamaForCausalLM(LlamaConfig(vocab_size=51, num_hidden_layers=1, **sizes, **options))


def test_transformers_initialisers_ties_and_rotary_buffers():
    def check():
        with torch.device("meta"):
            model = llama()
        state = seeded(model, init_device_mesh("cpu", (2,)), "S(0)")
        assert model.lm_head.weight is model.model.embed_tokens.weight
        return state

    state = run_on_ranks(2, check)[1]
    assert_same(state["model.rotary_emb.inv_freq"], llama().model.rotary_emb.inv_freq)
    assert_same(state["model.norm.weight"], torch.ones(32))
    assert_same(state["lm_head.weight"][3], torch.zeros(32))
    assert state["model.layers.0.mlp.up_proj.weight"].std() == pytest.approx(0.5, rel=0.15)


def test_checkpoints(tmp_path):
    source = llama()
    source.save_pretrained(tmp_path / "one")
    source.save_pretrained(tmp_path / "many", max_shard_size="8KB")
    assert len(list(tmp_path.glob("many/*.safetensors"))) > 1
    gpt2 = GPT2LMHeadModel(GPT2Config(vocab_size=11, n_embd=4, n_layer=1, n_head=2))
    gpt2.transformer.save_pretrained(tmp_path / "base")

    def check():
        line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
        saved = copy.deepcopy(source)
        materialize(saved, line, place(saved, "S(1)"))
        dcp.save({"model": saved.state_dict()}, checkpoint_id=tmp_path / "dcp")
        for path in ["one", "one/model.safetensors", "many", "dcp"]:
            with torch.device("meta"):
                model = llama()
            state = seeded(model, square, "S(0),S(1)", checkpoint=tmp_path / path)
            assert_same(state, wholes(source))
        with torch.device("meta"):
            model = GPT2LMHeadModel(gpt2.config)
        assert_same(seeded(model, line, "S(1)", checkpoint=tmp_path / "base"), wholes(gpt2))

    run_on_ranks(4, check)


def test_a_checkpoint_fills_only_deferred_modules(tmp_path):
    def build():
        return nn.Sequential(nn.BatchNorm1d(1), nn.BatchNorm1d(1))

    saved = {name: x + 5 for name, x in build().state_dict().items()}
    save_file(saved, tmp_path / "model.safetensors")

    def check():
        model = build()
        model[0].weight = nn.Parameter(torch.empty(1, device="meta"))
        model[0].bias = nn.Parameter(torch.empty(1, device="meta"))
        with pytest.warns(UserWarning, match="not read for '1.weight', '1.bias'"):
            return seeded(model, init_device_mesh("cpu", (2,)), "S(0)", checkpoint=tmp_path)

    expected = {k: saved[k] if k[0] == "0" else x for k, x in build().state_dict().items()}
    assert_same(run_on_ranks(2, check)[1], expected)


def test_errors_reach_every_rank_and_leave_the_model_as_it_was(tmp_path):
    save_file({"weight": torch.ones(4, 3)}, tmp_path / "short")
    save_file({"weight": torch.ones(3, 4), "bias": torch.ones(4)}, tmp_path / "turned")

    def half(self):
        self.bias.zero_()
        self.weight[:2].zero_()

    def fails_on_one_rank(self):
        self.weight.zero_()
        self.bias.zero_()
        assert dist.get_rank() == 0, "only here"
        self.weight.add_(1)

    def check():
        mesh = init_device_mesh("cpu", (2,))

        def fails(message, reset=nn.Linear.reset_parameters, weight="S(0)", **options):
            model = type("Layer", (nn.Linear,), {})(3, 4, device="meta")
            type(model).reset_parameters = reset
            before = model.weight
            placements = {"bias": "R", "weight": weight} if weight else {"bias": "R"}
            with pytest.raises(Exception, match=message):
                materialize(model, mesh, placements, **options)
            assert model.weight is before

        fails("nothing initialises all of 'weight', 'bias'", reset=None)
        fails("nothing initialises all of 'weight':", reset=half)
        fails("nothing initialises all of 'weight'", reset=lambda self: self.weight.mul_(2))
        fails("only here", reset=fails_on_one_rank)
        fails(r"called numpy\(\)", reset=lambda self: self.weight.detach().numpy())
        fails("'weight' has no placement", weight=None)
        fails("it is a 2-D tensor", weight="S(2)")
        fails("the mesh is 1-D", weight="R,R")
        fails("stored as R, S", weight="P(sum)")
        fails("different models or placements: see 'weight'", weight=f"S({dist.get_rank()})")
        fails("cannot ignore 'wieght'", ignore=["wieght"])
        fails("is not a safetensors file", checkpoint=tmp_path / "absent")
        fails("does not hold 'bias'", checkpoint=tmp_path / "short")
        fails(r"has shape \[4, 3\], but \[3, 4\]", checkpoint=tmp_path / "turned")

    run_on_ranks(2, check)


class Large(nn.Linear):
    """Its weight is only filled, and its table is filled and then written in part."""

    def __init__(self):
        super().__init__(1000, 1020, bias=False)
        self.table = nn.Parameter(torch.empty(3, 200, 130))

    def reset_parameters(self):
        self.weight.data.normal_().uniform_(0, 1).mul_(2).sub_(1)
        if hasattr(self, "table"):
            nn.init.normal_(self.table, std=3)
            self.table.data[1] = 0


def test_a_rank_draws_only_around_its_shard_of_a_large_tensor():
    class Counting(TorchDispatchMode):
        drawn = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.drawn += args[0].numel() if func is torch.ops.aten.uniform_.default else 0
            return func(*args, **kwargs or {})

    def check():
        mesh, found = init_device_mesh("cpu", (2,)), []
        for placement, most in ("R", 1.1), ("S(0)", 0.8), ("S(1)", 0.8):
            with torch.device("meta"):
                model = Large()
            torch.manual_seed(0)
            with Counting() as counting:
                materialize(model, mesh, place(model, placement))
            assert 0 < counting.drawn < most * model.weight.numel()
            found.append(wholes(model))
            assert_same(found[-1], found[0])
        weight, table = found[0]["weight"], found[0]["table"]
        assert abs(weight.mean()) < 0.01 and abs(weight.var() - 1 / 3) < 0.01
        assert weight.unique().numel() > 0.9 * weight.numel()  # No tile repeats another.
        assert not table[1].any() and abs(table[::2].std() - 3) < 0.1

    run_on_ranks(2, check)

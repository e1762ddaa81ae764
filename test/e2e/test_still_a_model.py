"""What can be done to a plain model can be done to a sharded one, or is refused with a way out."""

import copy
import io
import tempfile
import warnings

import models
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from sharding import assert_same_gradients, assert_same_step, count_calls, on_mesh, shard, whole
from test_local_outputs import measure_peak
from test_parallelize_options import shared_folder
from torch import nn
from torch.autograd import forward_ad
from torch.distributed.tensor import DTensor
from torch.nn.attention.flex_attention import flex_attention
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

import autoshard
from autoshard._compile import planning
from autoshard._compile.compiler import CompilerError

pytestmark = pytest.mark.filterwarnings("ignore:.*runs it eagerly")

SPLIT = {"*.weight": "S(0)"}


def assert_same_weights(sharded, model, **tolerances):
    assert_close(autoshard.full_state_dict(sharded)[0], model.state_dict(), **tolerances)


@on_mesh(dp=2)
def test_parameters_keep_attributes_hooks_ties_and_optimizers(mesh):
    (model, args), (other, _) = models.build("mlp.train"), models.build("mlp.train")
    plain, seen = copy.deepcopy(model), []
    weight = other.layers[0].weight = model.layers[0].weight
    weight.skip_decay, mask = True, torch.rand(weight.shape)
    weight.register_post_accumulate_grad_hook(seen.append)
    for each in model, plain:
        each.layers[0].weight.register_hook(lambda gradient: gradient * mask)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.5) for each in (model, plain)]
    model, other = (autoshard.parallelize(each, args, mesh, place=SPLIT) for each in (model, other))
    assert model.layers[0].weight.skip_decay
    assert other.layers[0].weight is model.layers[0].weight
    assert_same_step(model, plain, *args)
    for optimizer in optimizers:
        optimizer.step()
    assert_same_weights(model, plain)
    assert len(seen) == 1


@on_mesh(dp=2)
def test_data_can_be_assigned_between_calls(mesh):
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3), nn.Linear(3, 2)), torch.randn(6, 4)
    sharded = shard(model, (x,), mesh, place={"0.*": "S(0)", "1.*": "R", "2.*": "O(1)"})
    for each in sharded, model:
        each(x).square().sum().backward()
        for parameter in each.parameters():
            parameter.grad.data = parameter.grad.data.clamp(-0.5, 0.5)
            parameter.data = parameter.data - parameter.grad
        each[0].bias.data = torch.arange(5.0)
        each[2].bias.data = torch.ones(2)
    assert_same_weights(sharded, model)
    assert_close(whole(sharded(x)), model(x))
    with pytest.raises(ValueError, match="change shapes before parallelize"):
        sharded[0].bias.data = torch.ones(6)


@on_mesh(dp=2)
def test_transforms_around_the_model_are_refused(mesh):
    x = torch.randn(6, 4)
    sharded = shard(nn.Linear(4, 2), (x,), mesh, place={"weight": "S(0)"})
    with pytest.raises(NotImplementedError, match="inside the model's forward"):
        torch.func.grad(lambda x: sharded(x).sum())(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        sharded(forward_ad.make_dual(x, x))


@on_mesh(dp=2)
def test_other_references_to_parameters(mesh):
    class Listing(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.decayed = [self.weight]

        def forward(self, x):
            return super().forward(x).sin().mean() + self.decayed[0].square().sum()

    model, x = Listing(), torch.randn(3, 4)
    sharded = copy.deepcopy(model)
    old = sharded.weight
    autoshard.parallelize(sharded, (x,), mesh, place={"weight": "S(0)"}, fallback=False)
    assert_same_step(sharded, model, x)
    with pytest.warns(UserWarning, match="parallelize has replaced"):
        old.sum().backward()


@on_mesh(dp=2)
def test_a_checkpoint_around_the_whole_model(mesh):
    model, args = models.build("mlp.train")
    for outputs in "whole", "local":
        model.zero_grad()
        sharded = shard(model, args, mesh, place=SPLIT, outputs=outputs)
        for each in sharded, model:
            torch.utils.checkpoint.checkpoint(each, *args, use_reentrant=False).backward()
        assert_same_gradients(sharded, model)


@on_mesh(dp=2)
def test_copies_and_submodules(mesh):
    model, (x, y) = models.build("mlp.train")
    sharded = shard(model, (x, y), mesh, place=SPLIT, fallback=True)
    means = [AveragedModel(each) for each in (sharded, model)]
    for _ in range(2):
        for each, mean in zip((sharded, model), means, strict=True):
            with torch.no_grad():
                each.layers[0].weight.mul_(2)
            mean.update_parameters(each)
    assert_same_step(*means, x, y)
    assert sharded.layers[0].weight.grad is None
    assert_close(whole(copy.deepcopy(sharded.layers)(x)), model.layers(x))
    for each in sharded, model:
        each.layers[2](each.layers[0](x)).square().mean().backward()
    assert_same_gradients(sharded, model)
    with pytest.raises(RuntimeError, match="Linear called alone"):
        shard(model, (x, y), mesh).layers[0](x)
    with pytest.raises(TypeError, match="full_state_dict"):
        torch.save(sharded, io.BytesIO())


@on_mesh(pp=2, tp=2)
def test_each_slice_of_a_mesh_has_its_own_model(mesh):
    model, (x, y) = models.build("mlp.train")
    stage = mesh.get_local_rank("pp")
    args = x[: 5 + stage] + stage, y[: 5 + stage]
    assert_same_step(shard(model, args, mesh["tp"], random_plan=1 + stage), model, *args)


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.extra = base, nn.Linear(base.in_features, base.out_features)

    def forward(self, x):
        return self.base(x) + self.extra(x)


@on_mesh(dp=2)
def test_an_adapter_added_afterwards_takes_the_first_ranks_values(mesh):
    model, args = models.build("mlp.train")
    for outputs in "whole", "local":
        plain, sharded = (
            copy.deepcopy(model),
            shard(model, args, mesh, place=SPLIT, outputs=outputs),
        )
        for each, seed in (plain, 0), (sharded, dist.get_rank()):
            torch.manual_seed(seed)
            each.layers[2] = Adapted(each.layers[2].requires_grad_(False))
        assert_same_step(sharded, plain, *args)
        for each in sharded, plain:
            torch.optim.AdamW(each.parameters(), foreach=True).step()
        assert_same_weights(sharded, plain)


def test_generate_to_unequal_lengths_and_checkpointing_afterwards():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=8, num_hidden_layers=4, use_cache=False, **sizes)
    )
    ids = torch.randint(8, (8, 64))

    @on_mesh(dp=2)
    def run(mesh):
        mine = ids.chunk(2)[dist.get_rank()]
        batch, options = {"input_ids": mine, "labels": mine}, {"batch_axis": "dp", "place": SPLIT}
        sharded, peaks = shard(model, (), mesh, kwargs=batch, **options), []
        for _ in range(2):
            sharded.zero_grad()
            sharded(**batch).loss.backward()
            peaks.append(measure_peak(lambda: sharded(**batch).loss.backward()))
            sharded.gradient_checkpointing_enable()
        assert peaks[1] < 0.6 * peaks[0]
        (2 * model(input_ids=ids, labels=ids).loss).backward()
        assert_same_gradients(sharded, model)

        sharded = shard(model, (), mesh, kwargs=batch, fallback=True, **options).eval()
        asked = {"min_new_tokens": 2 + dist.get_rank(), "max_new_tokens": 2 + dist.get_rank()}
        asked.update(inputs=mine[:, :4], use_cache=True, do_sample=False)
        assert torch.equal(sharded.generate(**asked), model.eval().generate(**asked))
        with pytest.raises(ValueError, match="full_state_dict"):
            sharded.save_pretrained("unused")

    run()


@on_mesh(dp=2)
def test_a_saved_plan_keeps_its_settings_in_later_programs(mesh):
    model, (x, y) = models.build("mlp.train")
    options = {"tags": {"layers": "recompute"}, "rules": {"aten.gelu": "r _ -> r _"}}
    first = shard(model, (x, y), mesh, memory_limit="1MiB", cluster="a100", **options)
    keeper, folder = shared_folder()
    with keeper:
        first.save_plan(folder / "plan.xml")
        dist.barrier()
        second = shard(model, (x, y), mesh, plan=folder / "plan.xml")
    runs = count_calls(planning, "run_compiler")
    assert_same_step(second, model, x[:4], y[:4])
    if dist.get_rank() == 0:
        assert {"recompute=path:layers", "--rules", "1048576", "--cluster"} <= set(runs[0][1])
    with pytest.raises(CompilerError, match="fits"):
        second(x.repeat(9999, 1), y.repeat(9999, 1))


@on_mesh(dp=2)
def test_a_plan_of_an_older_tracer_keeps_its_placements(mesh):
    model, args = models.build("mlp.train")
    first = shard(model, args, mesh, place={"*.0.weight": "S(1)"})
    model.layers[1] = nn.Tanh()
    keeper, folder = shared_folder()
    with keeper:
        first.save_plan(folder / "new.xml")
        if dist.get_rank() == 0:
            (folder / "old.xml").write_text((folder / "new.xml").read_text().rpartition("<!--")[0])
        with pytest.raises(CompilerError, match="another graph"):
            shard(model, args, mesh, plan=folder / "new.xml")
        with warnings.catch_warnings(record=True, action="always") as caught:
            second = shard(model, args, mesh, plan=folder / "old.xml")
    assert any("planned again" in str(w.message) for w in caught) == (dist.get_rank() == 0)
    assert second.plan["placements"]["layers.0.weight"] == "S(1)"


@on_mesh(dp=2)
def test_a_scaler_sees_an_overflow_on_any_rank(mesh):
    model, args = models.build("mlp.train")
    for first, last in ("R", "S(0)"), ("O(0)", "O(1)"):
        sharded = shard(model, args, mesh, place={"*.0.*": first, "*.4.*": last})
        optimizer = torch.optim.SGD(sharded.parameters(), lr=0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
        scaler.scale(sharded(*args)).backward()
        if dist.get_rank() == 1:
            sharded.layers[4].weight.grad.to_local()[-1, -1] = torch.inf
        scaler.step(optimizer), scaler.update()
        assert scaler.get_scale() == 4
        assert_same_weights(sharded, model)


@on_mesh(dp=2, tp=2)
def test_a_named_optimizer_can_step_or_is_refused(mesh):
    model, x = nn.Sequential(nn.Linear(8, 3, False), nn.Linear(3, 1, False)), torch.randn(9, 8)
    for kind in torch.optim.Muon, torch.optim.Adafactor:
        for plan in range(3):
            plain, sharded = (
                copy.deepcopy(model),
                shard(model, (x,), mesh, optimizer=kind, random_plan=plan),
            )
            for each in sharded, plain:
                whole(each(x)).sin().sum().backward()
                kind(each.parameters(), lr=0.01).step()
            assert_same_weights(sharded, plain, rtol=0, atol=2e-3)
        with pytest.raises(CompilerError, match=r"optimizer of '1\.weight' cannot step"):
            shard(model, (x,), mesh, optimizer=kind, place={"1.weight": "S(0),R"})


@on_mesh(dp=2)
def test_states_that_would_load_wrongly_are_refused(mesh):
    model, args = models.build("mlp.train")
    sharded, file = shard(model, args, mesh, place=SPLIT), io.BytesIO()
    torch.save(sharded.state_dict(), file)
    sharded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    saved = [file.getvalue()]
    dist.broadcast_object_list(saved)
    with pytest.raises((ValueError, RuntimeError), match="another rank's shard"):
        sharded.load_state_dict(torch.load(io.BytesIO(saved[0])))
    sharded.load_state_dict(model.state_dict())
    assert isinstance(sharded.layers[0].weight, DTensor)
    assert_same_weights(sharded, model)

    with tempfile.NamedTemporaryFile() as weights, torch.device("meta"):
        narrow = torch.ones(2, 2, device="cpu").to(torch.float8_e4m3fn)
        safetensors.torch.save_file({"weight": narrow}, weights.name)
        deferred = nn.Linear(2, 2, bias=False)
        with torch.device("cpu"), pytest.raises(ValueError, match=r"float8.*scales"):
            shard(deferred, (torch.ones(2),), mesh, checkpoint=weights.name)


@on_mesh(dp=2)
def test_what_shards_cannot_do_is_refused_with_a_way_out(mesh):
    wrapper, args = models.build("llama")
    model = shard(wrapper.net, args, mesh, kwargs={"use_cache": False})
    with pytest.raises(NotImplementedError, match="before parallelize"):
        model.resize_token_embeddings(models.VOCABULARY + 1)
    assert model.resize_token_embeddings(models.VOCABULARY) is model.model.embed_tokens

    row = shard(nn.Linear(4, 1, bias=False), (torch.ones(2, 4),), mesh, place={"weight": "S(0)"})
    row(torch.ones(2, 4)).sum().backward()
    with pytest.raises(ValueError, match="optimizer='muon'"):
        torch.optim.Muon(row.parameters()).step()
    with pytest.raises(NotImplementedError, match="use Adam"):
        torch.optim.SparseAdam(row.parameters()).step()


@on_mesh(dp=2)
def test_a_higher_order_op_runs_eagerly(mesh):
    class Attending(nn.Linear):
        def forward(self, x):
            return flex_attention(*[super().forward(x)] * 3)

    model, x = Attending(4, 4), torch.randn(1, 2, 5, 4)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        assert_close(shard(model, (x,), mesh, fallback=True)(x), model(x))


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
def test_a_profile_has_the_ops_that_ran_and_not_those_that_were_recorded(capfd):
    @on_mesh(dp=1)
    def check(mesh):
        model, x = nn.Sequential(nn.Tanh(), nn.Linear(3, 4), nn.Sigmoid()), torch.ones(2, 3)
        sharded = shard(model, (x,), mesh, fallback=True)
        for count in 1, 2:  # Run eagerly, an op is seen both above and below the recorder.
            with torch.profiler.profile(record_shapes=True) as profile:
                sharded(x).sum().backward()
            names = [event.name for event in profile.events()]
            assert (names.count("aten::sigmoid"), names.count("aten::sigmoid_backward")) == (
                count,
                1,
            )
            sharded[1].register_forward_pre_hook(lambda _, args: args[0].data_ptr() and None)

    check()
    assert "Exception in RecordFunction" not in capfd.readouterr().err

"""Python's state changes between calls and within them, and the sharded model keeps up."""

import collections
import copy
import random
import types
import warnings

import numpy
import pytest
import torch
import torch.distributed as dist
from sharding import assert_same_gradients, assert_same_step, count_compiles, on_mesh, shard, whole
from torch import nn
from torch.distributed.tensor import DTensor
from torch.testing import assert_close

SPLIT = {"*.weight": "S(0)"}


def leave_the_tape(x):
    """No recorded tensor has an address."""
    x.data_ptr()


class Restless(nn.Module):
    """Reads and writes all the kinds of state that `change` alters."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.norm = nn.BatchNorm1d(4)
        self.order, self.table, self.gain = [0, 1, 2], {"shift": 0.0}, numpy.float64(1)
        self.calls, self.notes, self.is_noisy, self.stop_at = 0, [], False, None

    def forward(self, x):
        self.calls += 1
        for position, index in enumerate(self.order):
            x = self.layers[index](x).tanh() * self.gain + self.table["shift"]
            self.notes.append(x.square().mean())
            if position == self.stop_at:
                leave_the_tape(x)
        if self.is_noisy:
            x = x * random.choice([1, 2]) + torch.from_numpy(numpy.random.rand(4)).float()
            x = x + torch.rand(4)
        return self.norm(x).sin().mean()


def change(model, choice, value):
    """Returns whether the next call is to have gradients."""
    hooks = vars(model).setdefault("hooks", [])
    layer = model.layers[int(3 * value)]
    match choice:
        case 0:
            model.gain = numpy.exp(-value)
        case 1:
            model.table["shift"] = value
        case 2:
            model.order.reverse()
        case 3:
            hooks.append(layer.register_forward_hook(lambda m, args, y: y + args[0]))
        case 4 if hooks:
            hooks.pop().remove()
        case 5:
            model.is_noisy = not model.is_noisy
        case 6:
            model.train(not model.training)
        case 7:
            layer.bias.requires_grad_(not layer.bias.requires_grad)
    return choice != 8


def seed_all(seed):
    random.seed(seed), numpy.random.seed(seed), torch.manual_seed(seed)


def take_step(model, x, with_gradients):
    model.zero_grad()
    with torch.set_grad_enabled(with_gradients):
        loss = model(x) + sum(model.notes)
    if with_gradients:
        loss.backward()
    model.notes.clear()
    gradients = {name: whole(p.grad) for name, p in model.named_parameters()}
    return loss.detach(), model.calls, gradients, dict(model.named_buffers())


@pytest.mark.filterwarnings("ignore:.*(runs it eagerly|compiled 16 times)")
@on_mesh(dp=2)
def test_recorded_and_eager_calls_follow_one_process_as_state_changes(mesh):
    for seed in range(2):
        seed_all(seed)
        draw, model, x = random.Random(seed), Restless(), torch.randn(6, 4)
        part = x.chunk(2)[dist.get_rank()]
        recorded = shard(model, (part,), mesh, batch_axis="dp", random_plan=seed)
        eager = shard(model, (part,), mesh, batch_axis="dp", place=SPLIT, fallback=True)
        for step, choice in enumerate(draw.sample(range(9), 9) + draw.choices(range(9), k=3)):
            value, eager.stop_at, results = draw.random(), draw.randrange(3), []
            for each in model, recorded, eager:
                with_gradients = change(each, choice, value)
                seed_all(step if each is model else step + 100 * dist.get_rank())
                results.append(take_step(each, x if each is model else part, with_gradients))
            print(f"seed {seed}, step {step}, change {choice}")
            assert_close(results[1:], [results[0]] * 2, rtol=1e-3, atol=1e-4)


class Acting(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.a, self.b, self.act, self.log = nn.Linear(4, 4), nn.Linear(4, 4), act, []
        self.register_buffer("memory", torch.zeros(4))
        self.strength = 1.0

    def forward(self, x):
        return self.b(self.act(self, self.a(x))).sin().mean()


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, owner):
        ctx.owner = owner
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.owner.strength, None


def assign_activation(self, h):
    h.data = h.data.sign()
    return h


def assign_weight(self, h):
    self.b.weight.data = 0.5 * (self.b.weight.data + self.a.weight.data)
    return h


def swap_weight_and_back(self, h):
    old, self.b.bias.data = self.b.bias.data, self.a.bias.data * 3
    h = h + self.b.bias
    self.b.bias.data = old
    return h


def write_weight(self, h):
    self.b.weight.data.mul_(0.9)
    return h


def keep_in_buffer(self, h):
    previous, self.memory = self.memory.detach(), h.mean(0)
    return h + previous


def hook_on_node(self, h):
    h.grad_fn.register_prehook(lambda gradients: (gradients[0] * self.strength,))
    return h


def count_gradients(self, h):
    h.register_hook(lambda gradient: self.log.append(1))
    return h


def read_values(self, h):
    self.log.append(round(h.detach().numpy().sum().item(), 3))
    return h * 2 if h.sum() > 0 else h - max(h[0].tolist())


def read_after_writes(self, h):
    h = h.clone()
    h[1:].add_(100).relu_()
    self.memory.copy_(h.detach().mean(0))
    self.log += [round(h.sum().item(), 1), bool(self.memory.min() > 50), round(h.tolist()[1][0])]
    return h / 100


def read_beside_a_changing_number(self, h):
    scaled = h * self.strength
    self.log.append(round(h.sum().item(), 2))
    return scaled


def catch_failed_factorization(self, h):
    try:
        return h + torch.linalg.cholesky(h.T @ h + 100 * (3 - 2 * self.strength) * torch.eye(4))[0]
    except torch.linalg.LinAlgError:
        return h * 2


def overwrite_array(self, h):
    array = numpy.ones(4, numpy.float32)
    h = h * torch.from_numpy(array)
    array += self.strength
    return h.detach() * torch.from_numpy(array)


def differentiate(self, h):
    return h + torch.autograd.grad(h.sin().sum(), h, create_graph=True)[0]


def keep_gradient(self, h):
    h.register_hook(lambda gradient: self.log.append(gradient))
    return h


def read_gradient(self, h):
    h.register_hook(lambda gradient: gradient / gradient.abs().max().item())
    return h


def accumulate_with_gradient(self, h):
    self.memory = torch.zeros(4) if self.memory.requires_grad else self.memory
    return h + self.memory.add_(h.mean(0))


def checkpoint_reentrantly(self, h):
    return torch.utils.checkpoint.checkpoint(lambda y: y @ self.b.weight, h, use_reentrant=True)


def freeze_for_a_while(self, h):
    self.b.requires_grad_(False)
    h = h + h @ self.b.weight
    self.b.weight.requires_grad = True
    return h


PLANNED = [
    assign_activation,
    assign_weight,
    swap_weight_and_back,
    write_weight,
    keep_in_buffer,
    hook_on_node,
    count_gradients,
    read_values,
    read_after_writes,
    read_beside_a_changing_number,
    catch_failed_factorization,
    overwrite_array,
    differentiate,
    lambda self, h: Scale.apply(h, self),
]
UNPLANNED = [
    keep_gradient,
    read_gradient,
    accumulate_with_gradient,
    checkpoint_reentrantly,
    freeze_for_a_while,
]


def compare_acts(acts, mesh, **options):
    for act in acts:
        print(act.__name__)
        model, x = Acting(act), torch.randn(6, 4)
        sharded = shard(model, (x,), mesh, place=SPLIT, **options)
        for step in range(3):
            for each in sharded, model:
                loss = each(x * (-1) ** step)
                each.strength = step + 2.0
                loss.backward()
            assert_same_gradients(sharded, model)
            assert_close({k: whole(v) for k, v in sharded.state_dict().items()}, model.state_dict())
            assert_close(sharded.log, model.log)


@on_mesh(dp=2)
def test_habits_that_are_planned(mesh):
    compare_acts(PLANNED, mesh)


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
@on_mesh(dp=2)
def test_habits_when_the_call_runs_eagerly(mesh):
    def then_leave(act):
        def both(self, h):
            h = act(self, h)
            leave_the_tape(h)
            return h

        return both

    compare_acts([*UNPLANNED, *map(then_leave, PLANNED)], mesh, fallback=True)
    compare_acts(PLANNED + UNPLANNED, mesh, fallback=True, outputs="local")


@on_mesh(dp=2)
def test_the_example_call_leaves_no_trace_in_the_models_objects(mesh):
    def use_state(self, h):
        state = self.state
        state.step += 1
        state.counts[0] += 1
        draws = state.numpy.random() + state.python.random() + torch.rand((), generator=state.torch)
        h = h * (state.step + state.counts[0] + draws) + sum(state.recent)
        state.recent.append(h.detach())
        return h

    model, x = Acting(use_state), torch.randn(6, 4)
    model.state = types.SimpleNamespace(
        step=0,
        counts=numpy.zeros(2),
        recent=collections.deque(maxlen=2),
        numpy=numpy.random.default_rng(1),
        python=random.Random(2),
        torch=torch.Generator().manual_seed(3),
    )
    sharded = shard(model, (x,), mesh, place=SPLIT)
    for _ in range(3):
        assert_close(sharded(x), model(x))


@on_mesh(dp=2)
def test_kept_tensors_are_real_and_share_memory(mesh):
    def keep(self, h):
        self.kept = h.detach() * 2
        self.row = self.kept[1]
        return h

    model, x = Acting(keep), torch.randn(6, 4)
    sharded = shard(model, (x,), mesh, place={"x": "S(0)"})
    assert not hasattr(sharded, "kept")
    for each in sharded, model:
        each(x)
        each.kept.add_(1)
    assert_close([sharded.kept, sharded.row], [model.kept, model.row])


@on_mesh(dp=2)
def test_gradients_of_kept_activations(mesh):
    for is_inside in True, False:

        def keep(self, h, is_inside=is_inside):
            self.kept = h
            return h.retain_grad() or h if is_inside else h

        model, x = Acting(keep), torch.randn(6, 4)
        sharded = shard(model, (x,), mesh, place=SPLIT, fallback=True)
        with pytest.warns(UserWarning, match="retain_grad"):
            for each in sharded, model:
                loss = each(x)
                each.kept.retain_grad()
                (loss + each.kept.sum()).backward()
        assert_close(sharded.kept.grad, model.kept.grad)
        assert_same_gradients(sharded, model)


@on_mesh(dp=2)
def test_ranks_whose_python_differs_get_an_error(mesh):
    model, x = Acting(lambda self, h: h * self.strength + self.memory), torch.randn(6, 4)
    sharded = shard(model, (x,), mesh, fallback=True)
    sharded.strength = 1.0 + dist.get_rank()
    with pytest.raises(ValueError, match="ran different ops or used different numbers"):
        sharded(x)
    sharded.strength, sharded.memory = 1.0, torch.full((4,), float(dist.get_rank()))
    with pytest.raises(ValueError, match="met different values"):
        sharded(x)
    sharded.memory.zero_()
    sharded.act = lambda self, h: h / (1 / (1 - dist.get_rank()))
    with pytest.raises((ZeroDivisionError, RuntimeError), match="division by zero"):
        sharded(x)
    sharded.act = lambda self, h: (dist.get_rank() and leave_the_tape(h), h)[1]
    with pytest.warns(UserWarning, match="runs it eagerly"):
        assert_same_step(sharded, model, x)


@on_mesh(dp=2)
def test_record_once_skips_python_but_not_its_reads(mesh):
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x, mask):
            self.calls += 1
            return {"loss": (super().forward(x) * (1 if mask.all() else mask)).square().mean()}

    model, x = Counting(4, 4), torch.randn(3, 6, 4)
    compiles = count_compiles()
    sharded = shard(model, (x[0], torch.ones(4)), mesh, place={"weight": "S(0)"}, record="once")
    for batch, mask in [*((rows, torch.ones(4)) for rows in x), (x[0], torch.arange(4.0))]:
        losses = [each(batch, mask)["loss"] for each in (sharded, model)]
        assert_close(*losses)
        sum(losses).backward()
        assert_same_gradients(sharded, model)
    assert (sharded.calls, compiles()) == (2, 2)


@on_mesh(dp=2)
def test_the_fallback_warns_once_with_the_line_or_is_an_error(mesh):
    model, x = Acting(lambda self, h: leave_the_tape(h) or h), torch.randn(6, 4)
    line = leave_the_tape.__code__.co_firstlineno + 2
    with warnings.catch_warnings(record=True, action="always") as caught:
        sharded = shard(model, (x,), mesh, fallback=True)
        for _ in range(2):
            assert_same_step(sharded, model, x)
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, line)]
    assert sharded.a.weight.placements[0].is_shard()
    with pytest.raises(RuntimeError, match=rf"test_python_state.py:{line}: .*fallback=True"):
        shard(model, (x,), mesh)


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
@on_mesh(dp=2)
def test_a_checkpoint_repeats_its_masks_after_a_switch(mesh):
    class Dropping(nn.Linear):
        def forward(self, x):
            drop = nn.functional.dropout
            y = torch.utils.checkpoint.checkpoint(
                lambda: drop(drop(x * self.bias)).square(), use_reentrant=False
            )
            leave_the_tape(y)
            return y

    sharded = shard(Dropping(64, 64), (torch.ones(64),), mesh, fallback=True)
    output = sharded(torch.ones(64))
    output.sum().backward()
    assert_close(whole(sharded.bias.grad), 2 * output / whole(sharded.bias))


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
@on_mesh(dp=2)
def test_second_derivatives_are_right_or_refused(mesh):
    model, x = Acting(lambda self, h: h.tanh()), torch.randn(6, 4, requires_grad=True)
    sharded = shard(model, (x,), mesh, place=SPLIT, fallback=True)
    for each in sharded, model:
        score = each(x)
        (slope,) = torch.autograd.grad(score, x, create_graph=True)
        (score + 100 * slope.square().sum()).backward()
    assert_same_gradients(sharded, model)
    (slope,) = torch.autograd.grad(sharded(x), sharded.a.weight, create_graph=True)
    with pytest.raises(NotImplementedError, match="differentiated again"):
        slope.square().sum().backward()


@pytest.mark.filterwarnings("ignore:.*runs it eagerly")
@on_mesh(dp=2)
def test_an_output_is_of_one_kind_in_every_call(mesh):
    model, x = Acting(lambda self, h: h), torch.randn(6, 4)
    network = nn.Sequential(model.a, nn.Dropout(0.0), copy.deepcopy(model.b))
    for placement in "R", "S(0)":
        sharded = shard(network, (x,), mesh, place={"out0": placement}, fallback=True)
        outputs = [sharded(x)]
        with torch.inference_mode():
            outputs.append(sharded.eval()(x.repeat(999, 1)))
        sharded[1].register_forward_hook(lambda m, args, y: leave_the_tape(y))
        outputs.append(sharded(x))
        assert [isinstance(y, DTensor) for y in outputs] == [placement != "R"] * 3
        assert_close(whole(outputs[2]), network(x))

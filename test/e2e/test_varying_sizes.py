"""One program serves calls of many shapes, and gives the numbers of one process at each.

Set AUTOSHARD_TEST_ALL=1 for fifty shapes of every model, on both meshes and with both kinds of
outputs.
"""

import copy
import itertools
import math
import os
import random

import pytest
import torch
import torch.distributed as dist
import transformers
from sharding import count_calls, count_compiles, import_tracer, on_mesh, shard, whole
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn import functional
from torch.testing import assert_close

from autoshard._compile.compiler import CompilerError
from autoshard._run.recorded import RecordedCall
from autoshard._shards import Layout
from autoshard._verify.ranks import run_on_ranks

TESTS_ALL = bool(os.environ.get("AUTOSHARD_TEST_ALL"))
WORDS = 50
SIZES = {"vocab_size": WORDS, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4}


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 3, stride=2, padding=1)
        self.norm, self.mix, self.head = nn.GroupNorm(2, 6), nn.Linear(6, 8), nn.Linear(8, 5)

    def forward(self, images, labels):
        x = functional.avg_pool2d(functional.gelu(self.norm(self.stem(images))), 2)
        x = self.mix(x.permute(0, 2, 3, 1)).tanh().mean((1, 2))
        return {"loss": functional.cross_entropy(self.head(x), labels)}


def build(name):
    t = transformers
    if name == "llama":
        config = t.LlamaConfig(**SIZES, intermediate_size=24, num_key_value_heads=2)
        model = t.LlamaForCausalLM(config)
    elif name == "gpt2":
        model = t.GPT2LMHeadModel(t.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0))
    elif name == "bert":
        model = t.BertForMaskedLM(t.BertConfig(**SIZES, intermediate_size=24))
    elif name == "t5":
        config = t.T5Config(**SIZES, d_ff=24, d_kv=4, num_layers=1, decoder_start_token_id=0)
        model = t.T5ForConditionalGeneration(config)
    else:
        return ConvNet()
    model.config.use_cache = False
    return model.eval()  # Which has no dropout.


def make_batch(name, rows, length, other):
    if name == "convnet":
        images = torch.randn(rows, 3, 3 + 2 * length, 4 + other)
        return {"images": images, "labels": torch.randint(5, (rows,))}
    ids = torch.randint(1, WORDS, (rows, length))
    labels = torch.randint(1, WORDS, (rows, other)) if name == "t5" else ids
    batch = {"input_ids": ids, "labels": labels}
    if name == "bert":  # As a padding collator makes it.
        batch["attention_mask"] = torch.ones_like(ids).index_fill(1, torch.tensor(length - 1), 0)
    return batch


def draw_shapes(count):
    """Some have one row, and many have fewer rows or tokens than there are ranks."""
    shapes = list(itertools.product(range(1, 7), range(2, 14)))
    chance = random.Random(0)
    chance.shuffle(shapes)
    shapes.sort(key=lambda shape: shape not in [(4, 8), (3, 11)])
    return [(*shape, chance.randrange(2, 12)) for shape in shapes[:count]]


def check_many_shapes(name, axes, outputs, seed):
    torch.manual_seed(0)
    model, shapes, compiles = build(name), draw_shapes(50 if TESTS_ALL else 16), count_compiles()
    mesh = init_device_mesh("cpu", tuple(axes.values()), mesh_dim_names=tuple(axes))
    axis = next(iter(axes))
    parts, part = (axes[axis], mesh.get_local_rank(axis)) if outputs == "local" else (1, 0)
    options = {"outputs": outputs, "batch_axis": axis if outputs == "local" else None}
    example = make_batch(name, *shapes[0])
    sharded = shard(model, (), mesh, kwargs=example, random_plan=seed, **options)
    for index in range(len(shapes)):
        # With local outputs, each part of the batch has a shape of its own.
        batches = [make_batch(name, *shapes[(index + i) % len(shapes)]) for i in range(parts)]
        losses = [model(**batch)["loss"] for batch in batches]
        (sum(losses) / parts).backward()
        loss = sharded(**batches[part])["loss"]
        loss.backward()
        assert_close(loss, losses[part], msg=lambda text, i=index: f"{shapes[i]}: {text}")
        for ours, theirs in zip(sharded.parameters(), model.parameters(), strict=True):
            expected = Layout.of(ours).take(theirs.grad)
            assert_close(ours.grad.to_local(), expected, rtol=1e-3, atol=2e-5)
            ours.grad = theirs.grad = None
    # Each part of the batch compiles for itself, but for the example, which with local outputs
    # gives no program. A convolution's rounded sizes may agree by chance in the first two shapes.
    assert (compiles() - 1) / parts <= (3 if (name, outputs) == ("convnet", "local") else 2)


NAMES = "llama", "gpt2", "bert", "t5", "convnet"
MESHES = {"x": 3}, {"dp": 2, "tp": 2}
CASES = list(itertools.product(NAMES, MESHES, ("whole", "local")))
if not TESTS_ALL:
    CASES = [CASES[i] for i in (2, 4, 11, 12, 18)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "axes", "outputs"), CASES, ids=str)
def test_many_shapes_take_three_compiles(name, axes, outputs):
    import_tracer()
    build(name)
    seed = 1 + CASES.index((name, axes, outputs))
    run_on_ranks(
        math.prod(axes.values()), lambda: check_many_shapes(name, axes, outputs, seed), 600
    )


class Mean(nn.Module):
    """`finish` takes the hidden states and gives a loss."""

    def __init__(self, finish=torch.mean):
        super().__init__()
        self.up, self.finish = nn.Linear(6, 10), finish

    def forward(self, x):
        return self.finish(self.up(x).tanh())


def follow(model, mesh, shapes, **options):
    """Returns the number of compiles."""
    compiles, sharded = count_compiles(), None
    for shape in shapes:
        x = torch.randn(*shape, 6)
        sharded = sharded or shard(model, (x,), mesh, **{"random_plan": 3, **options})
        losses = [m(x) for m in (sharded, model)]
        assert_close(*losses, msg=lambda text, shape=shape: f"{shape}: {text}")
        for m, loss in zip((sharded, model), losses, strict=True):
            m.zero_grad()
            loss.backward()
        assert_close(whole(sharded.up.weight.grad), model.up.weight.grad)
    return compiles()


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (2 if gradient.shape[1] < 12 else 3)


LENGTHS = [(3, length) for length in range(4, 16)]


@on_mesh(x=2)
def test_python_may_do_anything_with_a_size(mesh):
    cases = {
        lambda h: h[:, 1:].sum() / (h.shape[1] - 1): 2,
        lambda h: (h * h.shape[1] ** -0.5).square().sum(): 3,
        lambda h: (
            functional.pad(h, (0, 0, 0, -h.shape[1] % 4)).unflatten(1, (-1, 4)).amax(2).sum()
        ): 4,
        lambda h: h[:, -(h.shape[1] // 2) :].square().mean(): 3,
        lambda h: h.sum() if h.shape[1] < 9 else h.square().sum(): 4,
        lambda h: h[h[..., 0].detach() > -2].mean(): 4,
        lambda h: Halve.apply(h).sum(): 3,
    }
    counts = [follow(Mean(finish), mesh, LENGTHS) for finish in cases]
    assert all(count <= most for count, most in zip(counts, cases.values(), strict=True)), str(
        counts
    )


@on_mesh(x=2)
def test_a_count_that_only_seemed_fixed_is_not_trusted(mesh):
    """Only the backward pass of the mean has the number of tokens, which is 24 for a long while."""
    shapes = [(2, 12), (3, 8), (4, 6), (6, 4), (8, 3), (12, 2), (5, 5), (3, 7), (2, 9)]
    assert follow(Mean(), mesh, shapes) == 3


@on_mesh(x=2)
def test_a_new_length_soon_needs_no_backward_pass_recorded(mesh):
    recorded = count_calls(RecordedCall, "record_backward")
    assert follow(Mean(), mesh, LENGTHS) == 2
    assert len(recorded) == 5


@on_mesh(x=2)
def test_a_call_that_would_not_fit_is_planned_again_or_refused(mesh):
    model, compiles = Mean(), count_compiles()
    options = {"memory_limit": "600KB", "microbatches": 1, "place": {"up.weight": "S(0)"}}
    sharded = shard(model, (torch.randn(2, 20, 6),), mesh, **options)
    stored = sharded.up.weight.to_local()
    counts = []
    for length in 30, 100, 3000:
        x = torch.randn(2, length, 6)
        assert_close(sharded(x), model(x))
        counts.append(compiles())
    assert counts == [2, 2, 3]
    assert sharded.up.weight.to_local().data_ptr() == stored.data_ptr()
    with pytest.raises(CompilerError, match="no plan fits"):
        sharded(torch.randn(2, 100_000, 6))


@on_mesh(dp=2)
def test_a_short_last_batch_and_a_copy_use_the_same_program(mesh):
    model, compiles = Mean(), count_compiles()
    sharded = shard(model, (torch.randn(4, 5, 6),), mesh, batch_axis="dp")
    for rows, length in (6, 7), (8, 3), (3, 9), (2, 4):
        x = torch.randn(rows, length, 6)
        assert_close(copy.deepcopy(sharded)(x.chunk(2)[dist.get_rank()]), model(x))
    assert compiles() == 2

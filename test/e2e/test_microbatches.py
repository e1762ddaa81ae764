"""A batch in microbatches gives the whole batch's loss and gradients, or is refused."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.ranks import run_on_ranks
from autoshard._verify.verify import load_program, verify_programs

ROWS, LENGTH, WIDTH, CLASSES = 8, 3, 6, 5


class Net(nn.Module):
    """Two layers with a tied head, and a loss that the test chooses."""

    def __init__(self, loss):
        super().__init__()
        self.loss = loss
        self.table = nn.Embedding(CLASSES, WIDTH)
        self.block = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU())
        self.head = nn.Linear(WIDTH, CLASSES)
        self.head.weight = self.table.weight
        self.register_buffer("weights", torch.arange(1.0, CLASSES + 1))

    def forward(self, tokens, labels):
        return self.loss(self, self.head(self.block(self.table(tokens))), tokens, labels)


def cross_entropies(net, y, _, labels):
    flat = y.flatten(0, 1), labels.flatten()
    return (
        F.cross_entropy(*flat)
        + F.cross_entropy(*flat, net.weights, label_smoothing=0.1)
        + F.cross_entropy(y.transpose(1, 2), labels, net.weights)
        + F.cross_entropy(*flat, reduction="sum") / 7
    )


def means(_net, y, tokens, labels):
    target = (tokens[..., None] == torch.arange(CLASSES)).to(y.dtype)
    mask = labels >= 0
    return (
        F.mse_loss(y, target)
        + F.binary_cross_entropy_with_logits(y, target)
        + F.binary_cross_entropy(y.sigmoid(), target)
        + F.smooth_l1_loss(y, target, reduction="sum")
        + y.mean(0).sum()
        + (y.square().sum(-1) * mask).sum() / mask.sum()
    )


def lookups(net, y, tokens, _):
    last = y[torch.arange(ROWS), tokens[:, 0] % LENGTH]
    picked = y.flatten(0, 1)[torch.arange(ROWS * LENGTH), tokens.flatten()]
    bags = [F.embedding_bag(tokens, net.table.weight, mode=mode) for mode in ("mean", "max")]
    scaled = F.embedding_bag(tokens, net.table.weight, mode="sum", per_sample_weights=y[..., 0])
    rows = net.table.weight[tokens]
    return sum(x.sin().mean() for x in (last, picked, *bags, scaled, rows))


def layouts(net, y, *_):
    time_first = net.head(net.table.weight.new_ones(WIDTH)) * y.transpose(0, 1).flatten(0, 1)
    first, second = torch.cat([y, y.cos()]).tanh().chunk(2)
    third = torch.cat([y.sin(), y])[ROWS:]
    return time_first.sin().mean() + (first * second * third)[:, 1:].squeeze().mean()


def root_mean_square(_net, y, *_):
    return y.square().mean().sqrt()


def contrastive(_net, y, *_):
    return F.cross_entropy(y[:, 0] @ y[:, 1].T, torch.arange(ROWS))


def largest_first(_net, y, *_):
    return y.flatten().sort().values[-4:].sum()


def own_labels(_net, y, *_):
    return F.cross_entropy(y[:, 0], y[:, 1].argmax(-1))


def dropped(net, y, *_):
    """The loss is linear in the bias that is added last, so the bias and its gradient give it."""
    return F.dropout(net.head.bias.expand_as(y) * y.detach().sign(), 0.5).sum()


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("microbatches")

    @functools.cache
    def save(loss, dtype=torch.float32):
        torch.manual_seed(0)
        tokens, labels = torch.randint(CLASSES, (2, ROWS, LENGTH))
        # However the rows are dealt out, some microbatch has no label, and another only one.
        labels[:5] = labels[6] = labels[7, 1:] = -100
        path = folder / f"{loss.__name__}.{dtype}.pt2"
        torch.export.save(autoshard.trace(Net(loss).to(dtype), (tokens, labels)), path)
        return path

    return save


def program(path, mesh, count, *options):
    options = ["--mesh", mesh, "--microbatches", str(count), *options, "--emit=python"]
    text = run_compiler(path, options)[0]
    assert ("for trip in range(" in text) == (count > 1)
    return text


def assert_all_verify(pairs):
    assert list(verify_programs(pairs)) == [[]] * len(pairs)


def test_every_kind_of_loss_is_the_whole_batchs(traced):
    paths = [traced(loss) for loss in (cross_entropies, means, lookups, layouts)]
    plans = [(2, ["--random-plan", "1"]), (3, ["--random-plan", "2"]), (ROWS, [])]
    assert_all_verify(
        [(path, program(path, "x=2", count, *plan)) for path in paths for count, plan in plans]
    )


def test_tags_and_two_axes(traced):
    path = traced(cross_entropies)
    tags = ["--tag", "recompute=class:Sequential", "--tag", "fully_shard@x=class:Sequential"]
    plans = [(2, []), (3, ["--random-plan", "3"]), (4, ["--random-plan", "4"])]
    assert_all_verify([(path, program(path, "x=2,y=2", n, *tags, *plan)) for n, plan in plans])


def test_narrow_floats_are_summed_in_float32(traced):
    paths = [traced(cross_entropies, torch.float16), traced(means, torch.bfloat16)]
    pairs = [(path, program(path, "x=2", 3)) for path in paths]
    assert_all_verify(pairs)
    for _, text in pairs:
        assert set(re.findall(r"if trip else \w+\.to\(torch\.(\w+)", text)) == {"float32"}


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (contrastive, "'aten.mm' relates each row of the batch to the others"),
        (largest_first, "'aten.sort.*' needs the rows of the batch together"),
        (root_mean_square, "'aten.mean' sums over the batch, and 'aten.mul.Tensor' needs that sum"),
        (own_labels, "'aten.nll_loss_forward' divides by a count that depends on the parameters"),
    ],
)
def test_what_would_cross_between_microbatches_is_named(traced, loss, reason):
    with pytest.raises(CompilerError, match=reason):
        program(traced(loss), "x=2", 2)


def with_tangent(path, second):
    """Makes the seed of the backward pass an argument. A `second` one forces a second sweep."""
    text = run_compiler(path, ["--mesh", "x=2", "--autoshard-tag"])[0]
    seed = re.search(r'(%\d+) = "aten.ones"\(\) \{autoshard.backward.*-> tensor<f32>.*\n', text)
    text = re.sub(seed[1] + r"\b", "%seed", text.replace(seed[0], ""))
    names = ["seed", "unused"][: 1 + second]
    arguments = "".join(
        f', %{x}: tensor<f32> {{autoshard.role = "tangent", autoshard.name = "{x}"}}' for x in names
    )
    edited = path.with_suffix(f".{second}.mlir")
    edited.write_text(text.replace(") -> (", f"{arguments}) -> (", 1))
    return edited


def run_in_two_calls(texts):
    """Returns each program's whole results, by name, and its arguments."""

    def run(names):
        mesh, draws, wholes = names["Mesh"](names["MESH"]), torch.Generator().manual_seed(1), {}
        shards = {"forward": [], "backward": []}
        for name, role, _, dtype, shape, placement in names["ARGUMENTS"]:
            sizes = [torch.Size(n).numel() if isinstance(n, tuple) else n for n in shape]
            whole = torch.rand(sizes, generator=draws) * (1 if dtype.is_floating_point else CLASSES)
            wholes[name] = whole = whole.to(dtype)
            part = "backward" if role == "tangent" else "forward"
            shards[part].append(mesh.shard(whole, shape, placement))
        torch.manual_seed(2)
        outputs, saved = names["forward"](mesh, *shards["forward"])
        torch.manual_seed(3)
        results = [*outputs, *names["backward"](mesh, saved, *shards["backward"])]
        for (_, role, _, of, _, shape, placement), x in zip(names["RESULTS"], results, strict=True):
            key = f"{names['ARGUMENTS'][of][0]}.grad" if role == "gradient" else role
            wholes[key] = mesh.unshard(x, shape, placement)
        return {name: x.tolist() for name, x in wholes.items()}

    programs = [load_program(text) for text in texts]
    by_program = run_on_ranks(2, lambda: [run(names) for names in programs])[0]
    return [{name: torch.tensor(x) for name, x in wholes.items()} for wholes in by_program]


def loops_of(text, function):
    return text.split(f"\ndef {function}(")[1].split("\ndef ")[0].count("for trip in range(")


@pytest.mark.parametrize(
    ("loss", "second", "backward_loops"),
    [
        (cross_entropies, False, 0),
        (lookups, False, 0),
        (means, True, 2),
        (root_mean_square, False, 2),
    ],
)
def test_a_program_with_tangents_keeps_its_two_calls(traced, loss, second, backward_loops):
    path = with_tangent(traced(loss), second)
    texts = [program(path, "x=2", 1), program(path, "x=2", 3)]
    texts += [program(path, "x=2", 2, "--random-plan", str(seed)) for seed in (1, 2)]
    assert (loops_of(texts[1], "forward"), loops_of(texts[1], "backward")) == (2, backward_loops)
    whole, *others = run_in_two_calls(texts)
    for results in others:
        assert_close(results, whole, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("second", [False, True])
def test_the_backward_pass_sees_the_masks_of_the_forward_pass(traced, second):
    path = with_tangent(traced(dropped), second)
    texts = [program(path, "x=2", 2 + seed % 2, "--random-plan", str(seed)) for seed in range(1, 5)]
    for r in run_in_two_calls(texts):
        assert_close(r["head.bias"] @ r["head.bias.grad"], r["loss"] * r["seed"])


ROWS_OUT = """
func.func @main(%w: tensor<64xf32> {autoshard.role = "parameter", autoshard.name = "w"},
                %x: tensor<8x64xf32> {autoshard.name = "x"},
                %dy: tensor<8x64xf32> {autoshard.role = "tangent", autoshard.name = "dy"})
    -> (tensor<8x64xf32> {autoshard.of = 2},
        tensor<64xf32> {autoshard.role = "gradient", autoshard.of = 0},
        tensor<8x64xf32> {autoshard.role = "gradient", autoshard.of = 1}) {
  %h = "aten.mul.Tensor"(%x, %w) : (tensor<8x64xf32>, tensor<64xf32>) -> tensor<8x64xf32>
  %y, %mask = "aten.native_dropout"(%h) {p = 0.5, train = true}
      : (tensor<8x64xf32>) -> (tensor<8x64xf32>, tensor<8x64xi1>)
  %dh = "aten.native_dropout_backward"(%dy, %mask) {autoshard.backward, scale = 2.0}
      : (tensor<8x64xf32>, tensor<8x64xi1>) -> tensor<8x64xf32>
  %terms = "aten.mul.Tensor"(%dh, %x) {autoshard.backward}
      : (tensor<8x64xf32>, tensor<8x64xf32>) -> tensor<8x64xf32>
  %dw = "aten.sum.dim_IntList"(%terms) {autoshard.backward, dim = [0]}
      : (tensor<8x64xf32>) -> tensor<64xf32>
  %dx = "aten.mul.Tensor"(%dh, %w) {autoshard.backward}
      : (tensor<8x64xf32>, tensor<64xf32>) -> tensor<8x64xf32>
  return %y, %dw, %dx : tensor<8x64xf32>, tensor<64xf32>, tensor<8x64xf32>
}
"""


def test_rows_come_out_in_order_and_each_has_its_own_mask(tmp_path):
    path = tmp_path / "rows.mlir"
    path.write_text(ROWS_OUT)
    plans = [(count, seed) for count in (2, 3, 8) for seed in "12"]
    for r in run_in_two_calls([program(path, "x=2", n, "--random-plan", s) for n, s in plans]):
        scale = 2.0 * (r["output"] != 0)
        assert len(scale.unique(dim=0)) == len(scale)
        assert_close(r["output"], r["x"] * r["w"] * scale)
        assert_close(r["x.grad"], r["dy"] * r["w"] * scale)
        assert_close(r["w.grad"], (r["dy"] * r["x"] * scale).sum(0))

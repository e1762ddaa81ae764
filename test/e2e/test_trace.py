"""Traced graphs, saved and loaded again, against eager PyTorch."""

import gc
import linecache
import re

import models
import pytest
import torch
from torch import nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.testing import assert_close

import autoshard
from autoshard._compile.compiler import run_compiler
from autoshard._runtime.launch import Archive

aten = torch.ops.aten


def run(path):
    """Returns the outputs of an archive's graph by (kind, target), in order."""
    archive = Archive(path)
    signature, inputs = archive.exported.graph_signature, iter(archive.inputs)
    operands = [
        next(inputs) if spec.kind == InputKind.USER_INPUT else archive.state[spec.target]
        for spec in signature.input_specs
    ]
    with torch.no_grad():
        outputs = archive.exported.graph_module(*operands)
    return {(s.kind, s.target): x for s, x in zip(signature.output_specs, outputs, strict=True)}


def save(program, folder):
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


def assert_gradients_match(outputs, model):
    """Expects the gradients that `backward()` left on the model, and no others."""
    actual = [
        (model.get_parameter(name), gradient)
        for (kind, name), gradient in outputs.items()
        if kind == OutputKind.GRADIENT_TO_PARAMETER
    ]
    expected = {p: p.grad for p in model.parameters() if p.grad is not None}
    assert len(actual) == len(expected)
    for parameter, gradient in actual:
        assert_close(gradient, expected.pop(parameter))


@pytest.mark.parametrize("name", models.NAMES)
def test_archive_computes_what_the_model_does(name, tmp_path):
    model, args = models.build(name)
    program = autoshard.trace(model, args, train=name.endswith(".train"))
    outputs, expected = run(save(program, tmp_path)), model(*args)
    assert_close(next(iter(outputs.values())), expected)
    if name.endswith(".train"):
        expected.backward()
    assert_gradients_match(outputs, model)


def test_ops_carry_their_module_and_phase(archive):
    graph = torch.export.load(archive("mlp.train")).graph
    found = {
        node.target: (list(node.meta["nn_module_stack"].values()), node.meta.get("custom"))
        for node in graph.nodes
        if node.op == "call_function"
    }
    stack = [
        ("", "models.Mlp"),
        ("layers", "torch.nn.modules.container.Sequential"),
        ("layers.1", "torch.nn.modules.activation.GELU"),
    ]
    assert found[aten.gelu.default] == (stack, None)
    assert found[aten.gelu_backward.default] == (stack, {"phase": "backward"})
    assert found[aten.mse_loss.default] == (stack[:1], None)
    for op in aten.mse_loss.default, aten.mse_loss_backward.default:
        (node,) = graph.find_nodes(op="call_function", target=op)
        file, line = re.match(r'File "(.*)", line (\d+)', node.meta["stack_trace"]).groups()
        assert "mse_loss" in linecache.getline(file, int(line))


def test_meta_model_gives_the_same_graph_with_fused_attention(archive, tmp_path):
    with torch.device("meta"):
        model, args = models.build("causal.train")
    program = torch.export.load(save(autoshard.trace(model, args), tmp_path))
    targets = [node.target for node in program.graph.nodes]
    assert targets == [
        node.target for node in Archive(archive("causal.train")).exported.graph.nodes
    ]
    assert aten._scaled_dot_product_flash_attention_for_cpu_backward.default in targets
    assert all(tensor.is_meta for tensor in program.state_dict.values())


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Awkward(nn.Module):
    """Has tied, frozen and unused parameters, and every kind of state and input."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.frozen, self.unused = (nn.Linear(3, 3) for _ in range(4))
        self.second.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("shift", torch.randn(3), persistent=False)
        self.gain = torch.randn(3)

    def forward(self, pair, power, *, target):
        x = self.norm(self.frozen(self.first(pair[0]))) * self.gain + self.shift
        y = self.second(Reverse.apply(x)) * pair[1] + torch.tensor([1.0, 2.0, 3.0])
        return {"loss": (y - target).pow(power).mean(), "y": y}


def test_every_kind_of_state_and_input(tmp_path):
    model, x, target = Awkward(), torch.randn(5, 3), torch.randn(5, 3, requires_grad=True)
    before = [*model.parameters(), *model.buffers(), model.gain]
    program = autoshard.trace(model, ([x, x], 2), {"target": target})
    after = [*model.parameters(), *model.buffers(), model.gain]
    assert list(map(id, after)) == list(map(id, before))
    assert program.graph_signature.user_inputs == ("pair_0", "pair_1", 2, "target")

    outputs = run(save(program, tmp_path))
    loss = model([x, x], 2, target=target)["loss"]
    loss.backward()
    assert_close(outputs[OutputKind.LOSS_OUTPUT, None], loss)
    assert_close(outputs[OutputKind.BUFFER_MUTATION, "norm.running_var"], model.norm.running_var)
    assert_close(outputs[OutputKind.GRADIENT_TO_USER_INPUT, "target"], target.grad)
    assert_gradients_match(outputs, model)
    assert model.norm.num_batches_tracked == 1


def test_forward_graph_keeps_every_output(tmp_path):
    model, x = Awkward().eval(), torch.randn(5, 3)
    program = autoshard.trace(model, ([x, x], 2), {"target": x}, train=False)
    loaded = torch.export.load(save(program, tmp_path)).module()
    assert_close(loaded([x, -x], 2, target=2 * x), model([x, -x], 2, target=2 * x))


class Selecting(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        either = torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))
        return y[x[:, 0] > 0].view(-1).sum() / (2 * (x > 0).sum().item() + 1) + either.mean()


def test_sizes_and_numbers_may_depend_on_data(tmp_path):
    model, x = Selecting(3, 2), torch.randn(7, 3)
    program = autoshard.trace(model, (x,))
    program.example_inputs = (-x,), {}
    path = save(program, tmp_path)
    outputs, loss = run(path), model(-x)
    loss.backward()
    assert_close(outputs[OutputKind.LOSS_OUTPUT, None], loss)
    assert_gradients_match(outputs, model)
    assert "depend on data" in run_compiler(path, ["--mesh", "x=2"])[1]


def test_training_needs_a_scalar_loss():
    model, args = models.build("mlp")
    weight = model.layers[0].weight
    with pytest.raises(ValueError, match=r"shape \[10, 5\].*train=False"):
        autoshard.trace(model, args)
    assert model.layers[0].weight is weight
    assert model(*args).shape == (10, 5)


def test_training_needs_something_to_train():
    model, args = models.build("mlp.train")
    with pytest.raises(ValueError, match="nothing that requires a gradient"):
        autoshard.trace(model.requires_grad_(False), args)


def test_a_failed_trace_leaves_nothing_that_disturbs_a_later_one():
    class Failing(nn.Module):
        def forward(self, x):
            raise ValueError("no")

    with pytest.raises(ValueError, match="no") as failure:
        autoshard.trace(nn.Sequential(nn.Linear(2, 2), Failing()), (torch.ones(2),))
    with torch.fx.traceback.annotate({"later": 1}):
        del failure
        gc.collect()
        assert torch.fx.traceback.get_current_meta()["custom"] == {"later": 1}


def test_one_hot_reads_no_values():
    class Classifying(nn.Linear):
        def forward(self, x, labels):
            return (super().forward(x) * nn.functional.one_hot(labels, 3)).sum()

    model, x = Classifying(2, 3), torch.randn(4, 2)
    program, labels = autoshard.trace(model, (x, torch.zeros(4).long())), torch.tensor([2, 0, 1, 2])
    assert_close(program.graph_module(*model.parameters(), x, labels)[0], model(x, labels))
    with pytest.raises(RuntimeError, match="out of bounds"):
        program.graph_module(*model.parameters(), x, labels + 1)


def test_a_branch_on_an_argument_is_not_frozen():
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.all() else -x).sum()

    with pytest.raises(Exception, match=r"data-dependent|reads the values"):
        autoshard.trace(Branching(2, 2), (torch.ones(2),))


@pytest.mark.parametrize("writes_later", [False, True])
def test_the_pieces_of_a_tensor_that_was_written_into(writes_later, tmp_path):
    class Stepping(nn.Linear):
        def forward(self, x):
            whole = super().forward(x).mul_(2)
            pieces = whole.detach().unbind()
            if writes_later:
                whole.add_(1)
            return whole.sum() + sum(i * piece.sum() for i, piece in enumerate(pieces))

    model, x = Stepping(2, 3), torch.randn(9, 2)
    program = autoshard.trace(model, (x,))
    assert_close(next(iter(run(save(program, tmp_path)).values())), model(x))
    assert writes_later or sum(n.target is aten.unbind.int for n in program.graph.nodes) == 1

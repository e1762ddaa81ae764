"""The functions of an emitted program: each is written once, frees its tensors, and compiles."""

import functools
import re
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import autoshard
from autoshard._compile.compiler import run_compiler
from autoshard._record.lazy import Held, Lazy
from autoshard._record.tape import contiguous_type
from autoshard._runtime.blocks import CompiledBlock, take
from autoshard._runtime.launch import Archive, Argument, run_program
from autoshard._runtime.mesh import Mesh
from autoshard._selftest.memory import measure_peak
from autoshard._verify.ranks import run_on_ranks
from autoshard._verify.verify import load_program, verify_programs


class Layer(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.up, self.down = nn.Linear(16, 64, bias=False), nn.Linear(64, 16, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        h = self.up(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5))
        return x + self.dropout(self.down(functional.silu(h) * h.tanh()))


class Net(nn.Module):
    def __init__(self, depth, dropout):
        super().__init__()
        self.layers = nn.Sequential(*(Layer(dropout) for _ in range(depth)))

    def forward(self, x):
        return self.layers(x).square().mean()


FULLY_SHARD = ["--tag=fully_shard=class:Layer", "--place=*.weight=S(0)", "--place=x=S(0)"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")

    @functools.cache
    def save(depth, dropout):
        torch.manual_seed(0)
        path = folder / f"{depth}-{dropout}.pt2"
        torch.export.save(autoshard.trace(Net(depth, dropout), (torch.randn(512, 16),)), path)
        return path

    def emit(depth, *options, dropout=0.0, ranks=2):
        path = save(depth, dropout)
        return path, run_compiler(path, [f"--mesh=x={ranks}", *options, "--emit=python"])[0]

    return emit


def own_part(text):
    return text.split("\nBLOCKS = ")[0]


@pytest.mark.parametrize("options", [[], ["--microbatches=2"], ["--tag=recompute=class:Layer"]])
def test_more_layers_add_calls_and_no_ops(build, options):
    pairs = [build(depth, *FULLY_SHARD, *options) for depth in (6, 12)]
    short, long = (own_part(text) for _, text in pairs)
    assert long.count("aten.") == short.count("aten.")
    assert long.count("= layer_forward_") >= short.count("= layer_forward_") + 6
    assert list(verify_programs(pairs)) == [[], []]


def test_values_are_named_after_what_they_hold(build):
    names = set(re.findall(r"\w+", own_part(build(6, *FULLY_SHARD)[1])))
    assert {"layers_3_up_weight", "layers_3_up_weight_grad", "layers_3_saved"} <= names
    assert {"up_weight_gathered", "up_mm", "silu"} <= names
    assert not [name for name in names if name.endswith("_new")]  # The model updates nothing.


class Lifetimes(TorchDispatchMode):
    """Notes each storage that is still held when an op has gone by since its last use."""

    def __init__(self):
        super().__init__()
        self.clock, self.last_uses, self.deaths = 0, weakref.WeakKeyDictionary(), []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.clock += not func.is_view
        for x in torch.utils._pytree.tree_leaves([args, kwargs, result]):
            if isinstance(x, torch.Tensor):
                storage = x.untyped_storage()
                if storage not in self.last_uses:
                    use = self.last_uses[storage] = [func, 0]
                    weakref.finalize(storage, lambda u=use: self.deaths.append((*u, self.clock)))
                self.last_uses[storage][1] = self.clock
        return result


def test_each_tensor_is_freed_before_the_op_after_its_last_use(build):
    path, text = build(6, "--tag=recompute=path:layers.2", ranks=1)
    assert "= layer_backward_" in text

    def run():
        names, archive = load_program(text), Archive(path)
        mesh = names["Mesh"](names["MESH"])
        shards = [archive.find(Argument(*row)) for row in names["ARGUMENTS"]]
        with Lifetimes() as lifetimes:
            results = names["program"](mesh, *shards)
        late = [str(op) for op, used, freed in lifetimes.deaths if freed > used]
        return len(results), len(lifetimes.deaths) > 100, late

    assert run_on_ranks(1, run) == [(13, True, [])]


def run_both_ways(path, text):
    names, archive = load_program(text), Archive(path)
    mesh, rows = names["Mesh"](names["MESH"]), [Argument(*row) for row in names["ARGUMENTS"]]

    def run():
        torch.manual_seed(1)
        return *run_program(mesh, rows, names["program"], archive), torch.rand(())

    warnings.filterwarnings("error", "autoshard")
    plain = run(), measure_peak(run, mesh.device)
    names["compile_blocks"]()
    compiled = run(), measure_peak(run, mesh.device)
    assert {len(names[block.__name__].variants) for block in names["BLOCKS"]} == {1}
    return plain, compiled


def test_compiled_blocks_draw_and_recompute_alike_in_less_memory(build):
    path, text = build(4, *FULLY_SHARD, "--tag=recompute=class:Layer", dropout=0.5)
    assert "seeded(" in own_part(text)
    ranks = run_on_ranks(2, lambda: run_both_ways(path, text), timeout_seconds=900)
    for (plain, plain_peak), (compiled, compiled_peak) in ranks:
        assert_close(compiled, plain, rtol=1e-4, atol=1e-5)
        assert compiled_peak < plain_peak


def test_a_compiled_block_leaves_the_cast_of_a_sharded_weight_lazy():
    def block(mesh, inputs):
        x, weight, size = take(inputs)
        cast = torch.ops.aten._to_copy.default(weight, dtype=torch.float64)
        return [cast, size + 1, x @ cast]

    def run():
        x, weight = torch.randn(2, 3, dtype=torch.float64), torch.randn(3, 4)
        lazy = Lazy.make(contiguous_type((3, 4), weight.dtype, weight.device), Held(weight))
        inputs = [x, lazy, 7]
        warnings.filterwarnings("error", "autoshard")
        cast, size, product = CompiledBlock(block)(None, inputs)
        assert (type(cast), size, inputs) == (Lazy, 8, [])
        assert_close((cast + 0, product), (weight.double(), x @ weight.double()))

    run_on_ranks(1, run, timeout_seconds=900)


def test_a_block_is_compiled_once_for_each_of_the_sizes_that_vary():
    def block(mesh, inputs):
        return [take(inputs)[0] / mesh.size("2*s0")]

    def run():
        mesh, compiled = Mesh({"x": 1}), CompiledBlock(block)
        warnings.filterwarnings("error", "autoshard")
        for size in 2, 5, 2, 5:
            (quotient,) = compiled(mesh.at_sizes({"s0": size}), [torch.ones(3)])
            assert_close(quotient, torch.full([3], 0.5 / size))
        assert len(compiled.variants) == 2

    run_on_ranks(1, run, timeout_seconds=900)


def test_a_block_that_cannot_be_traced_runs_as_it_is_and_says_so():
    def reads(mesh, inputs):
        return [int(take(inputs)[0].sum())]

    with pytest.warns(UserWarning, match="autoshard runs reads uncompiled"):
        assert CompiledBlock(reads)(None, [torch.ones(3)]) == [3]

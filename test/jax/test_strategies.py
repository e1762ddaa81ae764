"""Every strategy of every StableHLO rule, and every reshard, gives on XLA what one device does."""

import functools
import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
import strategies
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import Mesh
from strategies import Trial

ROOT = Path(__file__).resolve().parents[2]
LINE = Mesh(np.array(jax.devices()), ("x",))
SQUARE = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
# JAX 0.10, the last for Python 3.11, cannot run these ops yet.
TOO_NEW = {"exp2", "fma", "log2", "chlo.mulhi", "scan"} if jax.__version_info__ < (0, 11) else set()


@pytest.fixture(autouse=True)
def context():
    with strategies.make_context(), ir.Location.unknown():
        yield


def lower_call(name, function, *args, platform="cpu"):
    text = jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()
    return name, ir.Module.parse(text)


def parse_op(name, operands, results, attributes):
    arguments = ", ".join(f"%{i}: {type_}" for i, type_ in enumerate(operands)).replace("%", "%x")
    values = ", ".join(f"%x{i}" for i in range(len(operands)))
    full_name = name if "." in name else f"stablehlo.{name}"
    return name.split(".")[-1], ir.Module.parse(
        f'func.func @main({arguments}) {{ %y:{len(results)} = "{full_name}"({values}) {attributes}'
        f" : ({', '.join(operands)}) -> ({', '.join(results)}) return }}"
    )


def find_ops(modules):
    """The distinct ops of each module that have its name."""
    found = []
    for name, module in modules:
        functions = (function.regions[0].blocks[0] for function in module.body.operations)
        ops = [op.operation for block in functions for op in block.operations]
        named = {str(op).partition("=")[2]: op for op in ops if op.name.endswith(f".{name}")}
        assert named, name
        found += named.values()
    return found


def draw(op, operand, rng):
    """Indices go out of range on both sides, and square matrices are positive definite."""
    like = strategies.describe(operand.type)
    if op.name == "chlo.ragged_dot" and like.dtype == np.int32:
        return np.array([4, 0, 5], np.int32)
    if not jnp.issubdtype(like.dtype, jnp.inexact):
        low, high = (0, 2) if like.dtype == np.bool_ else (-1, 8)
        return np.array(rng.integers(low, high, like.shape)).astype(like.dtype)
    value = np.array(rng.integers(1, 16, like.shape) / 8)
    value.flat[:2] = [0.5, 1.5][: value.size]  # Some functions are defined on only one side of 1.
    if value.ndim >= 2 and value.shape[-1] == value.shape[-2]:
        value = value + value.mT + 16 * np.eye(value.shape[-1])
    if op.name == "chlo.polygamma":
        value = np.ceil(value)
    return (value * (1 + 2j) if like.dtype == np.complex64 else value).astype(like.dtype)


def check_ops(ops, mesh, stride=1, **options):
    """Compares every `stride`th strategy with the first, which replicates the op."""
    rng = np.random.default_rng(0)
    trials, references = [], []
    for op, found in zip(ops, strategies.list_strategies(ops, mesh), strict=True):
        assert found, f"no rule covers {op}"
        assert not set("SP") & set("".join(found[0]))
        values = [draw(op, operand, rng) for operand in op.operands]
        chosen = [found[0], *found[:0:-stride]]
        references += [len(trials)] * len(chosen)
        trials += [Trial(op, placements, values) for placements in chosen]
    results = strategies.run(trials, mesh, **options)
    for trial, got, reference in zip(trials, results, references, strict=True):
        for replicas, wanted in zip(got, results[reference], strict=True):
            subject = f"{trial.op} under {trial.placements}"
            assert np.isfinite(wanted).any(), subject
            for replica in replicas:
                np.testing.assert_allclose(replica, wanted[0], 1e-4, 1e-4, err_msg=subject)
    return len(trials) - len(ops)


def list_texts():
    texts = [(name, *rest) for names, *rest in samples.TEXTS for name in names.split()]
    return [parse_op(*text) for text in texts if text[0] not in TOO_NEW]


def test_the_ops_that_jax_emits():
    modules = [lower_call(*call) for call in samples.CALLS]
    assert check_ops(find_ops(modules), LINE) > 120


def test_the_ops_that_jax_emits_on_two_axes(request):
    modules = [lower_call(*call) for call in samples.CALLS]
    stride = 7 if request.config.getoption("random_plans") is None else 1
    assert check_ops(find_ops(modules), SQUARE, stride) > 80


def test_the_other_ops_of_the_specification():
    modules = list_texts()
    assert check_ops(find_ops(modules), LINE) > 80


def expand_ragged_dots(text):
    """XLA has no kernel for a ragged product on CPUs, so each becomes what JAX emits for those."""
    module = ir.Module.parse(text)
    for op in list(module.body.operations[0].regions[0].blocks[0].operations):
        if op.operation.name != "chlo.ragged_dot":
            continue
        fields = dict(re.findall(r"(\w+)_dimensions = \[(\d)\]", str(op)))
        summed = [[int(fields[f"{side}_contracting"])] for side in ("lhs", "rhs")]
        rest = [[int(fields[k])] if k in fields else [] for k in ("lhs_ragged", "rhs_group")]
        numbers = jax.lax.RaggedDotDimensionNumbers((summed, ([], [])), *rest)
        product = functools.partial(
            jax.lax.ragged_dot_general, ragged_dot_dimension_numbers=numbers
        )
        _, dense = lower_call("", product, *(strategies.describe(x.type) for x in op.operands))
        callee = {"callee": ir.FlatSymbolRefAttr.get(mlir.merge_mlir_modules(module, "dot", dense))}
        call = ir.Operation.create(
            "func.call", [op.result.type], list(op.operands), callee, ip=ir.InsertionPoint(op)
        )
        op.result.replace_all_uses_with(call.result)
        op.erase()
    return module.operation.get_asm()


def test_the_ops_that_jax_emits_for_gpus():
    calls = [call for call in samples.GPU_CALLS if call[0] not in TOO_NEW]
    modules = [lower_call(*call, platform="cuda") for call in calls]
    split = check_ops(find_ops(modules), LINE, rewrite=expand_ragged_dots)
    assert split > (14 if "scan" in TOO_NEW else 15)


def test_all_ranks_get_the_same_draw():
    module = lower_call("rng", lambda: jax.lax.rng_uniform(1.0, 2.0, (64,)))
    (op,) = find_ops([module])
    values = [np.float32(1), np.float32(2), None]
    ((replicas,),) = strategies.run([Trial(op, ["R"] * 4, values)], LINE)
    assert (replicas == replicas[0]).all()
    assert 1 <= replicas.min() < replicas.max() < 2


def test_every_row_has_a_sample():
    sources = "".join(path.read_text() for path in (ROOT / "dialect/stablehlo/rules").glob("*.c"))
    rows = set(re.findall(r'^    \{"(?:stablehlo|chlo)\.(\w+)",', sources, re.MULTILINE))
    calls = {call[0] for call in samples.CALLS + samples.GPU_CALLS}
    unsampled = {name.split(".")[-1] for name in TOO_NEW}
    assert len(rows) > 100
    assert rows == {"rng"} | unsampled | calls | {name for name, _ in list_texts()}


@pytest.mark.parametrize(
    ("mesh", "shape", "placements"),
    [
        (LINE, (5, 6), "R S(0) S(1) S(1:2x[3]) P(sum) P(max) P(avg)"),
        (SQUARE, (5, 6), "R,R S(0),S(0) S(1),S(1) S(0),S(1) S(1),S(0) P(sum),P(sum) S(0),P(min)"),
        (SQUARE, (4, 3, 2), "S(0),S(1) S(1),S(2) S(0:2x[2]),S(0:[2]x2) S(0),S(0) R,S(0)"),
    ],
    ids=["line", "square", "digits"],
)
def test_reshards(mesh, shape, placements):
    type_ = f"tensor<{'x'.join(map(str, shape))}xf32>"
    module = parse_op("autoshard.reshard", [type_], [type_], "")
    (op,) = find_ops([module])
    value = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    trials = [Trial(op, pair, [value]) for pair in itertools.permutations(placements.split(), 2)]
    for trial, (replicas,) in zip(trials, strategies.run(trials, mesh), strict=True):
        for replica in replicas:
            np.testing.assert_array_equal(replica, value, str(trial.placements))

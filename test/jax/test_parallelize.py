"""What `autoshard.jax.parallelize` promises beyond the numbers."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import steps
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from autoshard._compile.compiler import CompilerError
from autoshard.jax import parallelize

MESH = Mesh(np.array(jax.devices())[[2, 0, 3, 1]].reshape(2, 2), ("dp", "tp"))
PINS = {"params.hidden.w": "R,S(1)", "params['out']['w']": P("tp"), "batch.*": P("dp")}


def test_pins_place_the_arguments_and_their_new_values():
    step, args = steps.mlp()
    sharded = parallelize(step, args, MESH, place=PINS)
    specs = {"hidden": {"w": P(None, "tp")}, "out": {"w": P("tp", None)}}
    assert sharded.in_specs[0] == sharded.out_specs[0] == specs
    assert sharded.in_specs[1] == sharded.out_specs[1]
    assert sharded.in_specs[2] == P("dp", None)
    assert sharded.plan["memory"]["optimizer"] == 0
    got, wanted = args, args
    for _ in range(2):
        got, wanted = sharded(*got[:2], *args[2:]), jax.jit(step)(*wanted[:2], *args[2:])
    steps.assert_close(got, wanted)
    assert got[0]["out"]["w"].sharding == sharded.in_shardings[0]["out"]["w"]


def test_new_values_are_paired_by_their_paths():
    tree = steps.draw(0, a=(4, 4), b=(4, 4))

    def swap(x, y):
        return {"y": jax.tree.map(jnp.sin, y), "x": jax.tree.map(jnp.cos, x)}

    pins = {"x.a": P("dp"), "x.b": P("tp"), "y.a": P(None, "dp"), "y.b": P()}
    sharded = parallelize(swap, (tree, tree), MESH, place=pins)
    assert (sharded.out_specs["x"], sharded.out_specs["y"]) == sharded.in_specs


def test_donation_frees_the_arguments_and_counts():
    def step(state):
        return jax.tree.map(jnp.sin, state)

    state = {name: jnp.ones((64, 4)) for name in "abcd"}
    kept = parallelize(step, (state,), MESH, place={"state.*": P("dp")})
    donating = parallelize(jax.jit(step, donate_argnums=0), (state,), MESH, {"state.*": P("dp")})
    shard_bytes = 32 * 4 * 4
    assert kept.plan["peak_bytes"] == 8 * shard_bytes
    assert donating.plan["peak_bytes"] == 5 * shard_bytes
    placed = jax.device_put((state,), donating.in_shardings)
    steps.assert_close(donating(*placed), step(state))
    assert placed[0]["a"].is_deleted()


def test_tags_find_flax_modules_by_class_and_path():
    x = steps.draw(0, x=(4, 8))["x"]
    params = {"Dense_0": steps.draw(0, kernel=(8, 8)), "Dense_1": steps.draw(1, kernel=(8, 4))}

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.tanh(nn.Dense(8, use_bias=False)(x))
            return nn.Dense(4, use_bias=False)(x)

    def loss_of(params, x):
        return (Net().apply({"params": params}, x).sum(), ())

    step, args = steps.train(loss_of, steps.optax.sgd(0.1), params, x)
    sharded = parallelize(step, args, MESH, tags={nn.Dense: "fully_shard@tp"})
    assert all("tp" in spec for spec in jax.tree.leaves(sharded.in_specs[0]))
    steps.assert_close(sharded(*args), jax.jit(step)(*args))
    sharded = parallelize(step, args, MESH, tags={"*.Dense_1": "replicate"}, random_plan=1)
    assert sharded.in_specs[0]["Dense_1"]["kernel"] == P(None, None)


def test_recomputation_is_kept_from_xla():
    @jax.value_and_grad
    def step(x):
        with jax.named_scope("block"):
            x = jnp.sin(jnp.exp(x))
        return x.sum()

    args = (steps.draw(0, x=(8, 6))["x"],)
    sharded = parallelize(step, args, MESH, tags={"block": "recompute"})
    text = sharded.lower(*args).as_text()
    hidden = re.findall(r"(%\w+) = stablehlo.optimization_barrier", text)
    first, second = re.findall(r"stablehlo.exponential (%\w+)", text)
    assert (first in hidden, second in hidden) == (False, True)
    steps.assert_close(sharded(*args), jax.jit(step)(*args))


def test_the_barrier_of_a_checkpoint_stays_one():
    def step(x, w):
        return jax.grad(lambda x: jnp.sin(jax.checkpoint(lambda x: jnp.tanh(x @ w))(x)).sum())(x)

    args = tuple(steps.draw(0, x=(4, 6), w=(6, 2)).values())
    sharded = parallelize(step, args, MESH, place={"x": P("dp"), "w": P("tp")})

    def count(f):
        return re.findall(r"(:\d+)? = stablehlo.optimization_barrier", f.as_text())

    assert count(jax.jit(step).lower(*args)) == [":3"]
    assert ":3" in count(sharded.lower(*args))


def test_shardings_and_constraints_are_pins():
    def step(x, y):
        return jax.lax.with_sharding_constraint(x * y, P(None, "tp")).sum(1)

    x = jax.device_put(steps.draw(0, x=(8, 6))["x"], NamedSharding(MESH, P(("tp", "dp"))))
    sharded = parallelize(step, (x, 2.0), MESH)
    assert sharded.in_specs == (P(("tp", "dp"), None), P())
    assert sharded.plan["collectives"]
    steps.assert_close(sharded(x, 2.0), (x * 2).sum(1))


def test_an_uneven_pin_is_passed_whole_with_a_warning():
    x = np.ones((1025, 1024), np.float32)
    with pytest.warns(UserWarning, match=r"'x' cannot be passed as S\(0\),R.* 2.0 MiB more"):
        sharded = parallelize(lambda x: x.sum(0), (x,), MESH, place={"x": P("dp")})
    assert sharded.in_specs == (P(None, None),)
    np.testing.assert_array_equal(sharded(x), x.sum(0))


def test_other_shapes_keywords_and_outer_transformations():
    def step(w, x):
        return jnp.tanh(x @ w)

    w, x = steps.draw(0, w=(4, 4), x=(6, 4)).values()
    explicit = jax.make_mesh((2, 2), ("dp", "tp"))
    with jax.set_mesh(explicit):
        sharded = parallelize(step, (w, x), explicit, place={"w": P("tp"), "x": P("dp")})
        got = sharded(w, x)
    steps.assert_close(got, step(w, x))
    steps.assert_close(sharded(w, x=x[:3]), step(w, x[:3]))
    twice = jax.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, x: sharded(w, x), x))
    steps.assert_close(twice(x), step(w, step(w, x)))


def test_a_saved_plan_is_followed(tmp_path):
    step, args = steps.mlp()
    first = parallelize(step, args, MESH, random_plan=3)
    first.save_plan(tmp_path / "plan.xml")
    second = parallelize(step, args, MESH, plan=tmp_path / "plan.xml")
    assert second.in_specs == first.in_specs
    assert second.plan["collectives"] == first.plan["collectives"]


def test_callbacks_run_whole_on_every_device():
    seen = []

    def step(x):
        jax.debug.callback(seen.append, x.sum())
        return jax.pure_callback(np.cumsum, jax.typeof(x), x)

    x = np.arange(4, dtype=np.float32)
    with pytest.warns(UserWarning, match="no sharding rule covers 'stablehlo.custom_call'"):
        sharded = parallelize(step, (x,), MESH, place={"x": P("dp")})
    got = jax.block_until_ready(jax.jit(lambda x: sharded(sharded(x)))(x))
    np.testing.assert_array_equal(got, x.cumsum().cumsum())
    assert sorted(seen) == [6] * 4 + [10] * 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"place": {"params.hiden.w": "R,R"}}, CompilerError, "nearest name is 'params.hidden.w'"),
        ({"place": {"*": P("ep")}}, ValueError, "must name axes of"),
        ({"place": {"batch.0": "O(1),R"}}, CompilerError, "no tensor can have an owner"),
        ({"memory_limit": "1KiB"}, CompilerError, "no plan fits"),
        ({"example_args": {}}, TypeError, "must be a tuple"),
        ({"mesh": {"dp": 4}}, TypeError, "must be a jax.sharding.Mesh"),
    ],
)
def test_bad_settings_are_refused(options, error, message):
    step, args = steps.mlp()
    with pytest.raises(error, match=message):
        parallelize(**{"step": step, "example_args": args, "mesh": MESH, **options})


def test_a_step_that_is_sharded_by_hand_is_refused():
    step = jax.shard_map(
        lambda x: jax.lax.psum(x, "dp"), mesh=MESH, in_specs=P("dp"), out_specs=P()
    )
    with pytest.raises(CompilerError, match="with no shard_map or pmap"):
        parallelize(step, (np.ones(4, np.float32),), MESH)


@pytest.mark.parametrize("form", ["pretty", "portable"])
def test_the_hint_converts_other_forms(form, tmp_path):
    x = jax.ShapeDtypeStruct((8, 4), jnp.float32, sharding=NamedSharding(MESH, P("dp")))
    exported = jax.export.export(jax.jit(lambda x: jax.lax.top_k(jnp.sin(x), 2)))(x)
    data = exported.mlir_module().encode() if form == "pretty" else exported.mlir_module_serialized
    (tmp_path / "FILE").write_bytes(data)

    def run(line):
        return subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)

    refused = run("autoshard-opt FILE")
    assert refused.returncode == 1
    line = re.search("python -c .*", refused.stderr)[0]
    done = run(f"{line} && autoshard-opt generic.mlir --emit=json")
    assert '"x": "S(0),R"' in done.stdout, done.stderr
    assert "warning" not in done.stderr


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["XLA_FLAGS"] = os.environ["XLA_FLAGS"].replace("device_count=4", "device_count=2")
    script = Path(__file__).with_name("one_of_two.py")
    processes = [
        subprocess.Popen([sys.executable, script, str(port), i], env=environment) for i in "01"
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()

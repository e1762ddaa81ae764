"""Whole steps give the numbers of `jax.jit`, under the searched plan and random ones."""

import functools

import jax
import pytest
import steps

import autoshard.jax

MESHES = {"4": jax.make_mesh((4,), ("x",)), "2x2": jax.make_mesh((2, 2), ("a", "b"))}


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("random_plans")
    if count is None:
        runs = [(build, ("2x2", "4")[i % 2], 1) for i, build in enumerate(steps.BUILDERS)]
    else:
        seeds = [None, *range(1, count + 1)]
        runs = [(build, mesh, s) for s in seeds for build in steps.BUILDERS for mesh in MESHES]
    metafunc.parametrize(("build", "mesh", "seed"), runs)


@functools.cache
def run_whole(build):
    step, args = build()
    return step, args, jax.jit(step)(*args)


@pytest.mark.filterwarnings("ignore:.*the trips of this loop are unknown")
def test_a_step_equals_jit(build, mesh, seed):
    step, args, wanted = run_whole(build)
    sharded = autoshard.jax.parallelize(step, args, MESHES[mesh], random_plan=seed)
    assert not sharded.plan["unsharded_ops"]
    assert seed is None or sharded.plan["collectives"]
    steps.assert_close(sharded(*args), wanted)

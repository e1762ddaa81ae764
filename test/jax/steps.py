"""Small steps that have little in common. Each builder returns a step and its arguments.

Most sizes divide by neither 2 nor 4. No optimizer divides by a gradient that may be mere rounding.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax import lax

from autoshard._jax.lowering import describe


def draw(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {k: rng.standard_normal(shape, np.float32) / 2 for k, shape in shapes.items()}


def integers(high, *shape):
    return np.random.default_rng(high).integers(high, size=shape, dtype=np.int32)


def train(loss_of, optimizer, params, *batch):
    def step(params, opt_state, *batch):
        (loss, extra), grads = jax.value_and_grad(loss_of, has_aux=True)(params, *batch)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, loss, extra

    return step, (params, optimizer.init(params), *batch)


def mlp():
    def loss_of(params, x, y):
        with jax.named_scope("hidden"):
            x = jnp.tanh(x @ params["hidden"]["w"])
        return jnp.mean((x @ params["out"]["w"] - y) ** 2), ()

    params = {"hidden": draw(0, w=(16, 32)), "out": draw(1, w=(32, 4))}
    return train(loss_of, optax.sgd(0.1, 0.9), params, *draw(2, x=(8, 16), y=(8, 4)).values())


def recurrent():
    """A scan under remat with a branch in it, dropout, and a loop whose length depends on data."""

    def loss_of(params, tokens, key):
        @jax.checkpoint
        def cell(h, token):
            gate, new = jnp.split(params["embed"][token] + h @ params["w"], 2, -1)
            h = lax.cond(token[0] % 2 == 0, jnp.tanh, jnp.sin, new) * jax.nn.sigmoid(gate) + h
            return h, h

        _, states = lax.scan(cell, jnp.zeros((6, 5)), tokens, reverse=True)
        states *= jax.random.bernoulli(key, 0.8, states.shape)
        _, halved = lax.while_loop(
            lambda c: jnp.abs(c[1]).max() > 0.1,
            lambda c: (c[0] + 1, c[1] / 2),
            (0, lax.stop_gradient(states[0])),
        )
        return jnp.mean(states**2), (halved, jax.random.fold_in(key, 1))

    params = draw(0, embed=(11, 10), w=(5, 10))
    return train(loss_of, optax.sgd(0.1), params, integers(11, 3, 6), jax.random.key(0))


def denoiser():
    """A TrainState, grouped and transposed convolutions, pools, an FFT and a captured array."""
    spectrum = np.linspace(0, 1, 8 * 5 * 9, dtype=np.float32).reshape(8, 5, 9)

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            h = nn.max_pool(nn.Conv(6, (3, 3), feature_group_count=3)(x), (2, 2), (2, 2))
            return nn.ConvTranspose(9, (2, 2), (2, 2), use_bias=False)(nn.gelu(h))

    def step(state, images, key):
        def loss_of(params):
            noise = jax.random.uniform(key, images.shape)
            error = jnp.fft.rfft2(state.apply_fn(params, images + noise), axes=(1, 2))
            return jnp.mean(jnp.abs(error - 1) ** 2 * spectrum) / 64

        loss, grads = jax.value_and_grad(loss_of)(state.params)
        return {"state": state.apply_gradients(grads=grads), "loss": loss}

    images = draw(0, x=(5, 8, 8, 3))["x"]
    params = {
        "Conv_0": draw(1, kernel=(3, 3, 1, 6), bias=(6,)),
        "ConvTranspose_0": draw(2, kernel=(2, 2, 6, 9)),
    }
    state = TrainState.create(apply_fn=Net().apply, params={"params": params}, tx=optax.sgd(0.1))
    return step, (state, images, jax.random.key(1, impl="rbg"))


def gaussian_process():
    """Linear algebra under vmap, with its gradient, and an update through an SVD."""

    def likelihood(w, x, y):
        features = jnp.cos(x @ w)
        factor = jnp.linalg.cholesky(features @ features.T + jnp.eye(len(x)))
        solved = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return solved @ solved / 2 + jnp.log(jnp.diag(factor)).sum()

    def step(w, x, y, rate):
        loss, grad = jax.value_and_grad(
            lambda w: jax.vmap(likelihood, (None, 0, 0))(w, x, y).mean()
        )(w)
        u, _, vt = jnp.linalg.svd(grad, full_matrices=False)
        return w - rate * u @ vt, loss, jnp.linalg.eigvalsh(x.mT @ x), jnp.linalg.det(x[:, :3])

    return step, (*draw(0, w=(3, 7), x=(6, 5, 3), y=(6, 5)).values(), 0.1)


def graph_ranker():
    """Segments, sorting and top-k, with an optimizer that branches."""
    params = draw(1, kernel=(6, 7), bias=(7,))

    def loss_of(params, nodes, edges):
        messages = (nodes @ params["kernel"] + params["bias"])[edges[0]]
        peaks = jax.ops.segment_max(lax.stop_gradient(messages), edges[1], 9)
        pooled = jax.ops.segment_sum(jnp.exp(messages - peaks[edges[1]]), edges[1], 9)
        scores = pooled + nodes[:, :1] * jnp.arange(7)
        best, chosen = lax.top_k(scores, 3)
        ranked = jnp.cumsum(jnp.sort(scores, 0), 0)
        return jnp.mean(best) + jnp.mean(ranked**2) / 50, (chosen, scores.argmax(0))

    optimizer = optax.apply_if_finite(optax.sgd(0.1, 0.9), 1)
    return train(loss_of, optimizer, params, draw(0, x=(9, 6))["x"], integers(9, 2, 21))


BUILDERS = [recurrent, denoiser, gaussian_process, graph_ranker]


def assert_close(got, wanted):
    """The same trees, of the same types, whose numbers differ only by rounding."""
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(wanted), strict=True):
        assert describe(a) == describe(b)
        if jnp.issubdtype(a.dtype, jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        np.testing.assert_allclose(a, b, 1e-4, 1e-5, False, jax.tree_util.keystr(path))

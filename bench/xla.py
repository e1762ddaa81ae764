"""Compiles a training step of Llama 3 8B with XLA, under our plan and under FSDP written by hand.

    scripts/python bench/xla.py [--unrolled]

Nothing runs. Both are compiled for four CPU devices, and the figures are read from XLA's output.
"""

import argparse
import math
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import autoshard.jax

DEVICES, LAYERS, BATCH, LENGTH = 4, 32, 64, 4096
WIDTH, HIDDEN, VOCABULARY, HEAD, KEY_WIDTH = 4096, 14336, 128256, 128, 1024
LAYER = {
    "before_attention": (WIDTH,),
    "query": (WIDTH, WIDTH),
    "key": (WIDTH, KEY_WIDTH),
    "value": (WIDTH, KEY_WIDTH),
    "mix": (WIDTH, WIDTH),
    "before_mlp": (WIDTH,),
    "gate": (WIDTH, HIDDEN),
    "up": (WIDTH, HIDDEN),
    "down": (HIDDEN, WIDTH),
}
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))

# What a device sends in a collective of n, for each byte of its result.
SENT: dict[str, Callable[[int], float]] = {
    "all-gather": lambda n: (n - 1) / n,
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "reduce-scatter": lambda n: n - 1,
    "all-to-all": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
}


def normalize(x: jax.Array, scale: jax.Array) -> jax.Array:
    variance = jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True)
    return (x * jax.lax.rsqrt(variance + 1e-5) * scale).astype(jnp.bfloat16)


def rotate(x: jax.Array) -> jax.Array:
    angles = jnp.outer(jnp.arange(LENGTH), 5e5 ** -jnp.linspace(0, 1, HEAD // 2, endpoint=False))
    cos, sin = (f(angles)[:, None].astype(x.dtype) for f in (jnp.cos, jnp.sin))
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], -1)


def make_step(constrain: Callable[[jax.Array], jax.Array]) -> Callable[..., Any]:
    """Computes in bfloat16 from float32 weights, and recomputes each layer."""

    def linear(x: jax.Array, weight: jax.Array) -> jax.Array:
        return constrain(x @ weight.astype(jnp.bfloat16))

    @jax.checkpoint
    def layer(x: jax.Array, w: dict[str, jax.Array]) -> tuple[jax.Array, None]:
        h = normalize(x, w["before_attention"])
        q, k, v = (
            linear(h, w[name]).reshape(BATCH, LENGTH, -1, HEAD)
            for name in ("query", "key", "value")
        )
        h = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x += linear(h.reshape(x.shape), w["mix"])
        h = normalize(x, w["before_mlp"])
        return x + linear(jax.nn.silu(linear(h, w["gate"])) * linear(h, w["up"]), w["down"]), None

    def loss_of(params: Any, tokens: jax.Array, labels: jax.Array) -> Any:
        x = constrain(params["embedding"][tokens].astype(jnp.bfloat16))
        if isinstance(params["layers"], list):
            for weights in params["layers"]:
                x, _ = layer(x, weights)
        else:
            x, _ = jax.lax.scan(layer, x, params["layers"])
        logits = linear(normalize(x, params["before_head"]), params["head"]).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(params: Any, opt_state: Any, tokens: jax.Array, labels: jax.Array) -> Any:
        loss, grads = jax.value_and_grad(loss_of)(params, tokens, labels)
        updates, opt_state = OPTIMIZER.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, loss

    return step


def describe_arguments(unrolled: bool) -> tuple[Any, ...]:
    def weight(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    params = {
        "embedding": weight(VOCABULARY, WIDTH),
        "layers": [{name: weight(*shape) for name, shape in LAYER.items()}] * LAYERS
        if unrolled
        else {name: weight(LAYERS, *shape) for name, shape in LAYER.items()},
        "before_head": weight(WIDTH),
        "head": weight(WIDTH, VOCABULARY),
    }
    tokens = jax.ShapeDtypeStruct((BATCH, LENGTH), jnp.int32)
    return params, jax.eval_shape(OPTIMIZER.init, params), tokens, tokens


def lower_fsdp(args: tuple[Any, ...], mesh: jax.sharding.Mesh) -> jax.stages.Lowered:
    """Splits the rows of every matrix, and the batch of every product's result."""
    by_batch = NamedSharding(mesh, PartitionSpec("dp"))

    def shard(leaf: Any) -> NamedSharding:
        is_matrix = leaf.ndim >= 2 and leaf.shape[-2] != LAYERS
        rows = [*[None] * (leaf.ndim - 2), "dp"] if is_matrix else []
        return NamedSharding(mesh, PartitionSpec(*rows))

    state = jax.tree.map(shard, args[:2])
    return jax.jit(
        make_step(lambda x: jax.lax.with_sharding_constraint(x, by_batch)),
        in_shardings=(*state, by_batch, by_batch),
        out_shardings=(*state, None),
        donate_argnums=(0, 1),
    ).lower(*args)


def count_traffic(text: str) -> tuple[float, float]:
    """The bytes that a device sends in one run of an HLO module, and those of the results."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))
    entry = re.findall(r"^ENTRY %(\S+)", text, re.M)[0]

    def count(name: str) -> tuple[float, float]:
        sent = results = 0.0
        for line in bodies[name].splitlines():
            if found := re.search(rf" = (.*?) ({'|'.join(SENT)})(?:-done)?\(", line):
                size = sum(
                    int(bits or 8) / 8 * math.prod(int(n) for n in sizes.split(",") if n)
                    for bits, sizes in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", found[1])
                )
                sent, results = sent + SENT[found[2]](DEVICES) * size, results + size
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            for callee in re.findall(r"(?:body|calls|to_apply)=%([\w.-]+)", line):
                runs, inner = int(trips[1]) if trips else 1, count(callee)
                sent, results = sent + runs * inner[0], results + runs * inner[1]
        return sent, results

    return count(entry)


def print_figures(name: str, lowered: jax.stages.Lowered) -> None:
    compiled: Any = lowered.compile()
    sent, results = count_traffic(compiled.as_text())
    held = compiled.memory_analysis()
    memory = held.argument_size_in_bytes + held.temp_size_in_bytes
    memory += held.output_size_in_bytes - held.alias_size_in_bytes
    print(f"| {name} | {sent / 2**30:.1f} | {results / 2**30:.1f} | {memory / 2**30:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unrolled", action="store_true", help="a loop of Python, and no scan")
    parser.add_argument("--memory-limit", default="160GiB", help="about what FSDP needs")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", DEVICES)
    mesh = jax.make_mesh((DEVICES,), ("dp",), (AxisType.Auto,), devices=jax.devices("cpu"))
    args = describe_arguments(options.unrolled)

    start = time.perf_counter()
    step = jax.jit(make_step(lambda x: x), donate_argnums=(0, 1))
    ours = autoshard.jax.parallelize(
        step, args, mesh, memory_limit=options.memory_limit, cluster="b200"
    )
    print(f"Traced and planned in {time.perf_counter() - start:.1f} s.", end=" ")
    print(f"The predicted peak is {ours.plan['peak_bytes'] / 2**30:.1f} GiB.\n")
    print("| GiB for each device | sent | results of collectives | memory |\n|---|---|---|---|")
    print_figures("FSDP, with activations constrained", lower_fsdp(args, mesh))
    print_figures("autoshard", ours.lower(*args))


if __name__ == "__main__":
    main()

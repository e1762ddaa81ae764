"""One of two processes that train together: one_of_two.py PORT INDEX"""

import functools
import sys

import jax
import jaxlib._jax
import numpy as np
import steps
from jax.experimental import multihost_utils

import autoshard.jax

# JAX would have gloo listen on the host's own address, and has no setting for that.
jaxlib._jax.make_gloo_tcp_collectives = functools.partial(
    jaxlib._jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(
    address,
    num_processes=2,
    process_id=int(sys.argv[2]),
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
)
step, args = steps.mlp()
mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("dp", "tp"))
pins = {"batch.*": "S(0),R", "params.hidden.w": "S(0),S(1)", "params.out.w": "R,S(0)"}
sharded = autoshard.jax.parallelize(step, args, mesh, place=pins)

# Each process gives its own rows of the batch.
rows = [np.split(x, 2)[jax.process_index()] for x in args[2:]]
batch = list(map(jax.make_array_from_process_local_data, sharded.in_shardings[2:], rows))
got, wanted = args, args
for _ in range(2):
    got, wanted = sharded(*got[:2], *batch), jax.jit(step)(*wanted[:2], *args[2:])
assert not got[0]["hidden"]["w"].is_fully_addressable
whole = multihost_utils.process_allgather(got, tiled=True)
steps.assert_close(jax.tree.map(jax.numpy.asarray, whole), wanted)

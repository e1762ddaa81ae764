"""Calls of each op that has a rule: as JAX emits it, or as text where JAX does not."""

import jax
import jax.numpy as jnp
from jax import lax


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def i32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def transposed(function):
    """Also runs the ops of the gradient."""
    return lambda *args: jax.vjp(function, *args)[1](function(*args))


def convolve(strides=(1,), padding="SAME", **options):
    layouts = ("NWC", "WIO", "NWC")
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layouts, **options
    )


def pool(initial, combine):
    return lambda x: lax.reduce_window(x, initial, combine, (1, 2, 1), (1, 2, 1), "VALID")


def gather_windows(x, i):
    numbers = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
    return lax.gather(x, i, numbers, (2, 6), mode="promise_in_bounds")


def gather_at_scalars(x, i):
    numbers = lax.GatherDimensionNumbers((0,), (0,), (0,))
    return lax.gather(x, i, numbers, (1, 3), mode="promise_in_bounds")


def lookup(x, *indices):
    return x.at[indices].get(mode="promise_in_bounds")


# The name of an op, a function that emits it, and the function's arguments.
CALLS = [
    ("reshape", lambda x: x.reshape(6, 10), f32(3, 4, 5)),
    ("transpose", lambda x: x.transpose(2, 0, 1), f32(2, 5, 8)),
    ("broadcast_in_dim", lambda x: lax.broadcast_in_dim(x, (3, 5, 6), (1, 2)), f32(5, 1)),
    ("broadcast_in_dim", lambda x: lax.broadcast_in_dim(x, (5, 1, 6), (0, 2)), f32(5, 6)),
    ("reverse", lambda x: x[::-1], f32(4, 6)),
    ("slice", lambda x: lax.slice(x, (1, 5, 1), (3, 10, 12), (1, 1, 2)), f32(4, 15, 12)),
    ("pad", lambda x: lax.pad(x, 0.0, [(5, 10, 0), (1, 0, 0), (0, 0, 1)]), f32(5, 4, 2)),
    ("pad", lambda x, y: lax.pad(x, y, [(0, 0, 0), (-1, 1, 0)]), f32(5, 4), f32()),
    ("concatenate", lambda x, y: jnp.concatenate([x, y]), f32(5, 6), f32(5, 6)),
    ("concatenate", lambda x, y: jnp.concatenate([x, y]), f32(4, 6), f32(8, 6)),
    ("optimization_barrier", lax.optimization_barrier, f32(6)),
    ("iota", lambda: lax.broadcasted_iota(jnp.float32, (3, 6), 1)),
    ("convert", lambda x: x.astype(jnp.int32), f32(6)),
    ("select", lambda x, y, z: lax.select(x > 0, y, z), f32(), f32(6), f32(6)),
    ("compare", lax.gt, f32(6), f32(6)),
    ("clamp", lax.clamp, f32(), f32(6), f32(6)),
    ("reduce_precision", lambda x: lax.reduce_precision(x, 5, 3), f32(6)),
    ("bitcast_convert", lambda x: lax.bitcast_convert_type(x, jnp.uint8), i32(6)),
    ("rng_bit_generator", lambda k: lax.rng_bit_generator(k.astype("uint32"), (6,)), i32(4)),
    ("reduce", lambda x: x.sum((0, 2)), f32(5, 3, 8)),
    ("reduce", lambda x: x.sum(), i32(5)),
    ("reduce", lambda x: (x.max(0), x.min(0), x.prod(0)), f32(5, 2)),
    ("reduce", lambda x: ((x > 5).any(0), (x > 0).all(0)), i32(5, 7)),
    ("reduce", lambda x: x.argmax(1), f32(5, 6)),
    ("reduce", lambda x: lax.reduce(x, 5.0, lambda a, b: a + b, (0,)), f32(8, 2)),
    ("reduce_window", pool(0.0, lax.add), f32(5, 8, 2)),
    ("reduce_window", lambda x: lax.cummax(x, 1), f32(5, 8)),
    ("select_and_scatter", transposed(pool(-jnp.inf, lax.max)), f32(5, 8, 2)),
    ("sort", lambda x, y: lax.sort((x, y), 0), f32(4, 5), i32(4, 5)),
    ("top_k", lambda x: lax.top_k(x, 4), f32(5, 8)),
    ("fft", jnp.fft.rfft2, f32(5, 4, 8)),
    ("dot_general", lambda x, y: jnp.einsum("kbm,bnk->bmn", x, y), f32(5, 2, 6), f32(2, 3, 5)),
    ("convolution", convolve((2,), rhs_dilation=(2,)), f32(3, 8, 5), f32(2, 5, 6)),
    ("convolution", convolve(feature_group_count=3), f32(2, 4, 6), f32(3, 2, 15)),
    ("convolution", convolve(batch_group_count=3), f32(6, 4, 2), f32(3, 2, 15)),
    ("gather", lookup, f32(5, 6), i32(3, 2)),
    ("gather", lookup, f32(5, 6), i32(7), i32(7)),
    ("gather", jax.vmap(lookup), f32(3, 5), i32(3, 6)),
    ("gather", gather_windows, f32(4, 6), i32(5, 2)),
    ("gather", gather_at_scalars, f32(6, 3), i32(1)),
    ("scatter", lambda x, i, y: x.at[i].add(y), f32(5, 6), i32(7), f32(7, 6)),
    ("scatter", lambda i, y: jnp.zeros((5, 2)).at[i].add(y), i32(7), f32(7, 2)),
    ("scatter", lambda x, i, j, y: x.at[i, j].max(y), f32(5, 6), i32(9), i32(9), f32(9)),
    ("scatter", jax.vmap(lambda x, i, y: x.at[i].set(y)), f32(3, 5), i32(3, 4), f32(3, 4)),
    ("dynamic_slice", lambda x, i: lax.dynamic_slice(x, (i, i), (4, 5)), f32(8, 5), i32()),
    (
        "dynamic_update_slice",
        lambda x, y, i: lax.dynamic_update_slice(x, y, (i, i)),
        *(f32(8, 5), f32(4, 5), i32()),
    ),
    ("custom_call", jnp.linalg.cholesky, f32(5, 4, 4)),
    ("custom_call", jnp.linalg.eigh, f32(3, 4, 4)),
]

# The same, for the ops that JAX emits only for GPUs.
GPU_CALLS = [
    ("scan", lambda x: jnp.cumsum(x, 1), f32(5, 4, 2)),
    (
        "ragged_dot",
        lambda x, w, sizes: transposed(lambda x, w: lax.ragged_dot(x, w, sizes))(x, w),
        *(f32(10, 5), f32(3, 5, 6), i32(3)),
    ),
]

F, I, B, C = (f"tensor<6x{element}>" for element in ("f32", "i32", "i1", "complex<f32>"))  # noqa: E741
M, V = "tensor<5x6xf32>", "tensor<5xf32>"
NORM = "{epsilon = 0.1 : f32, feature_index = 1 : i64}"
SOLVE = "lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>"
PRODUCT = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %c = stablehlo.multiply %a, %b : tensor<f32>
  stablehlo.return %c : tensor<f32> }) {dimensions = array<i64: 0>}"""

# Names of ops, their operands' and results' types, and their attributes.
TEXTS = [
    (
        "abs cbrt ceil cosine exp2 exponential exponential_minus_one floor log log2 log_plus_one "
        "logistic negate round_nearest_afz round_nearest_even rsqrt sign sine sqrt tan tanh",
        *([F], [F], ""),
    ),
    ("add atan2 divide maximum minimum multiply power remainder subtract", [F, F], [F], ""),
    ("fma", [F, F, F], [F], ""),
    ("count_leading_zeros not popcnt", [I], [I], ""),
    ("and divide or shift_left shift_right_arithmetic shift_right_logical xor", [I, I], [I], ""),
    ("is_finite chlo.is_inf chlo.is_neg_inf chlo.is_pos_inf", [F], [B], ""),
    ("real imag", [C], [F], ""),
    ("complex", [F, F], [C], ""),
    ("chlo.conj", [C], [C], ""),
    (
        "chlo.acos chlo.acosh chlo.asin chlo.asinh chlo.atan chlo.atanh chlo.bessel_i1e chlo.cosh "
        "chlo.digamma chlo.erf chlo.erf_inv chlo.erfc chlo.lgamma chlo.sinh chlo.square chlo.tan",
        *([F], [F], ""),
    ),
    ("chlo.next_after chlo.polygamma chlo.zeta", [F, F], [F], ""),
    ("chlo.mulhi", [I, I], [I], ""),
    ("convert", ["tensor<6xbf16>"], [F], ""),
    ("constant", [], [F], f"{{value = dense<2.5> : {F}}}"),
    ("constant", [], [I], f"{{value = dense<[1, 2, 3, 4, 5, 6]> : {I}}}"),
    ("map", [F, F], [F], PRODUCT),
    ("dot", [M, F], [V], ""),
    ("batch_norm_training", [M, F, F], [M, F, F], NORM),
    ("batch_norm_inference", [M, F, F, F, F], [M], NORM),
    ("batch_norm_grad", [M, F, F, F, M], [M, F, F], NORM),
    ("cholesky", ["tensor<3x4x4xf32>"], ["tensor<3x4x4xf32>"], "{lower = true}"),
    (
        "triangular_solve",
        *(["tensor<2x4x4xf32>", "tensor<2x4x5xf32>"], ["tensor<2x4x5xf32>"]),
        f"{{left_side = true, {SOLVE}}}",
    ),
    ("triangular_solve", ["tensor<6x6xf32>", M], [M], f"{{left_side = false, {SOLVE}}}"),
]

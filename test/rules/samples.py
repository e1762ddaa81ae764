"""Calls for the rule checker to try.

Dimensions that a rule should split have even sizes. Those that stay whole have odd sizes, and the
sample says why. Backward ops get their arguments from autograd, and pointwise ops from a schema.
"""

import collections
import functools
import math

import torch
from calls import Call, find_op
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_GENERATOR = torch.Generator().manual_seed(0)
_CALLS = collections.defaultdict(list)


def f(*shape):
    return torch.randn(shape, generator=_GENERATOR)


def u(*shape):
    """Floats between 0 and 1."""
    return torch.rand(shape, generator=_GENERATOR) * 0.9 + 0.05


def i(end, *shape):
    return torch.randint(end, shape, generator=_GENERATOR)


def b(*shape):
    return f(*shape) > 0


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name().removeprefix("aten::")
        if "backward" in name:
            self.calls.append((name, args, kwargs or {}))
        return op(*args, **(kwargs or {}))


def _record_backward(name, args, kwargs, differentiated):
    args = [
        x.clone().requires_grad_() if position in differentiated else x
        for position, x in enumerate(args)
    ]
    result = tree_leaves(find_op(name)(*args, **kwargs))[0]
    gradient = f(*result.shape).to(result.dtype)
    with _Recorder() as recorder:
        result.backward(gradient)
    return tree_map_only(torch.Tensor, torch.detach, recorder.calls)


def add(names, *args, whole="", opaque=(), grad=(), **kwargs):
    """Adds a call of each op, and the backward ops for the arguments at the positions `grad`."""
    for name in names.split():
        _CALLS[name].append(Call(name, args, kwargs, whole, opaque))
        for call in _record_backward(name, args, kwargs, grad) if grad else ():
            _CALLS[call[0]].append(Call(*call, whole))


def _from_schema(name):
    """Tries each element type in turn. The second tensor, if there is one, is broadcast."""
    others = {"number": 2, "int": 2, "float": 0.5, "bool": False}
    for make in (f, lambda *shape: i(5, *shape) + 1):
        shapes, args, kwargs = iter([(4, 6), (6,) if "backward" not in name else (4, 6)]), [], {}
        for argument in find_op(name)._schema.arguments:
            if argument.has_default_value():
                continue
            if str(argument.type) == "Tensor":
                is_mask = argument.name in ("mask", "condition")
                value = (b if is_mask else make)(*next(shapes, (4, 1)))
            else:
                value = others[str(argument.type)]
            if argument.kwarg_only:
                kwargs[argument.name] = value
            else:
                args.append(value)
        try:
            return [Call(name, tuple(args), kwargs)]
        except RuntimeError:
            continue
    return []


@functools.cache
def find(name, table):
    return _CALLS[name] or (_from_schema(name) if table == "Pointwise" else [])


ALONG = "the op works along it"
INDEXED = "an index may point anywhere in it"
WINDOW = "windows overlap the edges of shards"
PAIR = "the two parts of a complex number stay together"
TARGET = "any class may be a target"
CPU = torch.device("cpu")

# Pointwise
add("add.Tensor sub.Tensor", f(4, 6), f(6), alpha=3)
add("add.Tensor sub.Tensor mul.Tensor div.Tensor", f(4, 6), 3)
add("add.Tensor mul.Tensor div.Tensor", i(9, 4, 6), f(4, 1))
add("add.Tensor mul.Tensor", b(4, 6), b(6))
add("mul.Tensor mul.Scalar", f(4, 6), math.inf)
add("div.Tensor div.Scalar", f(4, 6), 0)
add("div.Scalar", f(4, 6), 3)
add("div.Tensor_mode", f(4, 6), f(6), rounding_mode="floor")
add("div.Scalar_mode", f(4, 6), 0.3, rounding_mode="trunc")
for dtype in (torch.float32, torch.float64, torch.int64, torch.bool):
    add("_to_copy to.dtype_layout", f(4, 6) * 3, dtype=dtype)
    add("to.dtype", f(4, 6) * 3, dtype)
    add("to.device", f(4, 6) * 3, CPU, dtype)
add("clamp", f(4, 6), -0.5, 0.5)
add("clamp.Tensor", f(4, 6), None, f(6))
add("masked_fill.Tensor", f(4, 6), b(6), f())
add("fill.Tensor", f(4, 6), f())
add("empty_like", f(4, 6), opaque=[0])
add("clip", f(4, 6), 0.1)
add("clip.Tensor", f(4, 6), f(6))
add("expand_as", f(6), f(4, 6))
add("native_dropout_backward", f(4, 6), b(4, 6), 2.0)
add("tril triu", f(4, 3, 5), 1, whole="the mask depends on the position")

# Views and copies
add("view _unsafe_view reshape", f(4, 6, 8), [24, 8])
add("view", f(24, 8), [4, -1, 2, 4])
add("reshape", f(6, 5), [10, 3], whole="no digit of the index means the same in both shapes")
add("flatten.using_ints", f(4, 6, 8), 1)
add("unflatten.int", f(4, 24), 1, [6, 4])
add("squeeze alias detach", f(4, 1, 2))
add("squeeze.dim unsqueeze", f(4, 1, 2), 1)
add("squeeze.dim", f(4, 1, 2), 2)
add("squeeze.dims", f(4, 1, 2), [1, 2])
add("t", f(4, 6))
add("t", f(4))
add("transpose.int", f(4, 6, 8), 0, -1)
add("permute", f(4, 6, 8), [2, 0, -2])
add("broadcast_to", f(4, 1), [8, 4, 6])
add("movedim.int", f(4, 6, 8), 0, -1)
add("movedim.int", f(4, 6, 8), 2, 1)
add("mT", f(4, 6, 8))
add("view_as reshape_as", f(4, 6), f(24))
add("view_as_real", torch.complex(f(4, 6), f(4, 6)), whole=PAIR)
add("view_as_complex", f(4, 6, 2), whole=PAIR)
add("narrow", f(4, 7), 1, 2, 3, whole=ALONG)
add("expand", f(4, 1), [8, -1, 6])
add("expand", f(4, 6), [1, 4, 6])
add("slice.Tensor", f(4, 7, 6), 1, 1, 6, 2, whole=ALONG, grad=[0])
add("slice.Tensor", f(4, 6), 1, 0, 99)
add("select.int", f(4, 5, 6), -2, 3, whole=ALONG, grad=[0])
add("unbind.int", f(4, 3, 6), 1, whole=ALONG)
add("split.Tensor", f(4, 12), 4, 1)
add("split.Tensor", f(4, 7), 3, -1, whole="the pieces differ in size")
add("split_with_sizes", f(9, 4), [1, 3, 5], whole="the pieces differ in size")
add("chunk", f(4, 12), 2, 1)
add("slice_scatter", f(4, 7), f(4, 3), 1, 2, 5, whole=ALONG)
add("select_scatter", f(4, 5, 6), f(4, 6), 1, 2, whole=ALONG)
add("stack", [f(4, 6), f(4, 6), f(4, 6)], 1, whole=ALONG)
add("cat", [f(4, 6), f(4, 6)], -1)
add("cat", [f(3, 4), f(1, 4), f(5, 4)], whole="the pieces differ in size")

# Padding and repeats
add("constant_pad_nd", f(4, 5, 6), [0, 0, 3, -1], 2.0, whole="it is padded")
add("pad", f(4, 6, 5), [1, 1], whole="it is padded")
add("pad", f(4, 6, 3, 5), [1, 1, 0, 0], "circular", whole="it is padded")
add("flip", f(4, 5, 6), [1], whole=ALONG)
add("roll", f(4, 5, 6), [2], [-2], whole=ALONG)
add("roll", f(3, 5), [2], whole=ALONG)
add("repeat", f(4, 6), [3, 1, 2], whole="it only counts copies")
add("repeat_interleave.self_int", f(4, 6), 3, 1, output_size=18)
add("repeat_interleave.self_int", f(4, 6), 2)
add("unfold", f(4, 7, 6), 1, 3, 2, whole=WINDOW)
add("diagonal", f(5, 4, 3, 6), 0, 0, 2, whole=ALONG, grad=[0])
add("diagonal_scatter", f(3, 3, 4), f(4, 3), whole=ALONG)

# Products
add("addmv", f(4), f(4, 6), f(6))
add("addbmm", f(8), f(2, 4, 6), f(2, 6, 8))
add("outer", f(4), f(6))
add("einsum", "bIk, kj -> jbI", [f(2, 4, 6), f(6, 8)])
add("einsum", "...k,...k,n->...", [f(2, 4, 6), f(4, 1), f(8)])
add("cdist", f(2, 4, 3), f(6, 3), whole=ALONG)
add("_cdist_forward", f(2, 4, 3), f(2, 6, 3), 1.0, None, whole=ALONG)
add("mm matmul", f(4, 6), f(6, 8))
add("bmm matmul", f(2, 4, 6), f(2, 6, 8))
add("mv matmul", f(4, 6), f(6))
add("dot matmul", f(6), f(6))
add("matmul", f(6), f(2, 6, 4))
add("matmul", f(2, 1, 4, 6), f(4, 6, 8))
add("addmm", f(8), f(4, 6), f(6, 8), beta=2, alpha=3)
add("addmm", f(4, 8), f(4, 2), f(2, 8))
add("baddbmm", f(4, 1), f(2, 4, 6), f(2, 6, 8))
add("linear", f(2, 4, 6), f(8, 6), f(8))
add("linear", f(6), f(8, 6))

# Reductions
add("sum mean max min amax amin", f(4, 6))
add("sum max min", i(9, 4, 6) - 20)
add("sum any all", b(4, 6))
add("any.dims", b(4, 6), [])
add("prod", f(3), whole=ALONG)
add("histc", f(4, 6), 5, -1, 1, whole="any element may fall in any bin")
add("histc", f(7), 5, whole="the bins depend on every element")
for keepdim in (False, True):
    add("sum.dim_IntList mean.dim amax amin", f(4, 6, 8), [0, -1], keepdim)
    add("argmax argmin max.dim min.dim prod.dim_int", f(4, 5, 6), 1, keepdim, whole=ALONG)
    add("any.dim all.dim", b(4, 4, 6), 1, keepdim)
    add("any.dims all.dims", b(2, 6, 2), [0, 2], keepdim)
    add("amax amin", f(4, 6).log(), [1], keepdim)
    add("norm.ScalarOpt_dim", f(4, 5, 6), 2, [1], keepdim, whole=ALONG)
    add("logsumexp", f(3, 4, 5), [0, 2], keepdim, whole=ALONG)
    add("linalg_vector_norm", f(4, 5, 6), 2, [1], keepdim, whole=ALONG)
add("sum.dim_IntList mean.dim", f(4, 6), None)
add("mean.dim", f(4, 5).half(), [1], whole="a float16 sum could overflow")
add(
    "var.dim std.dim var.correction std.correction var_mean.correction",
    f(4, 5, 6),
    [1],
    whole=ALONG,
)
add(
    "softmax.int _safe_softmax cumprod cumsum cummax cummin logcumsumexp",
    f(4, 5, 6),
    1,
    whole=ALONG,
)
add("_softmax", f(4, 5, 6), 1, False, whole=ALONG, grad=[0])
add("sort argsort", f(4, 6, 5), whole=ALONG)
add("sort.stable argsort.stable", i(3, 4, 5), stable=True, whole=ALONG)
add("glu", f(4, 6), whole="the two halves of a line meet", grad=[0])
add("kthvalue", f(4, 5), 2, whole=ALONG)
add("topk", f(4, 5, 6), 3, 1, whole=ALONG)
add("diff", f(4, 5), 1, -1, f(4, 1), whole=ALONG)

# Normalisation
add("layer_norm", f(4, 6, 5), [5], f(5), f(5), whole=ALONG)
add("rms_norm", f(4, 3, 5), [3, 5], f(3, 5), whole=ALONG)
add("native_layer_norm", f(4, 6, 5), [5], f(5), f(5), 1e-5, whole=ALONG, grad=[0, 2, 3])
add("native_layer_norm", f(4, 3, 5), [3, 5], None, None, 1e-5, whole=ALONG, grad=[0])
hidden = f(4, 6).index_fill(1, torch.arange(3), -math.inf)
hidden[1, 4] = math.nan
for scores in (f(4, 6) * 50, hidden, f(4, 6).bfloat16(), f(4, 6).double()):
    add("_log_softmax", scores, 1, False, grad=[0])
add("log_softmax.int", f(4, 6, 2), -2)
add("log_softmax.int", f(4, 5), 1, torch.float64, whole="the op converts its operand first")
for x in (f(4, 6, 2, 4) + 100, f(8, 4), f(4, 6, 2).bfloat16()):
    scale, shift, mean, variance = (u(x.shape[1]) for _ in range(4))
    args = x, scale, shift, mean, variance
    add("_native_batch_norm_legit_functional", *args, True, 0.1, 1e-5)
    add("_native_batch_norm_legit_no_training", *args, 0.1, 1e-5, grad=[0, 1, 2])
    add("_native_batch_norm_legit.no_stats", x, scale, shift, True, 0.1, 1e-5, grad=[0, 1, 2])
    add("batch_norm", *args, False, 0.1, 1e-5, False)
add("native_batch_norm", f(4, 6), None, None, None, None, True, 0.1, 1e-5, grad=[0])
add("native_batch_norm", f(4, 6), f(6), f(6), None, None, True, 0.1, 1e-5, grad=[1, 2])
add("batch_norm", f(4, 6), f(6), None, None, None, True, 0.1, 1e-5, False)
add("group_norm", f(4, 12, 5), 4, f(12), f(12), whole=ALONG)
add("native_group_norm", f(6, 8, 5), f(8), f(8), 6, 8, 5, 4, 1e-5, whole=ALONG, grad=[0, 1, 2])
add("instance_norm", f(4, 6, 5), f(6), f(6), None, None, True, 0.1, 1e-5, False, whole=ALONG)

# Convolution and pooling
for groups in (1, 4):
    for transposed, weight in enumerate((f(16, 8 // groups, 3), f(8, 16 // groups, 3))):
        options = [1], [1], [1], bool(transposed), [0], groups
        add("convolution", f(4, 8, 5), weight, f(16), *options, whole=WINDOW, grad=[0, 1, 2])
add(
    "convolution",
    f(4, 2, 5),
    f(6, 1, 3),
    None,
    [1],
    [0],
    [1],
    False,
    [0],
    2,
    whole=WINDOW,
    grad=[1],
)
add("conv2d", f(4, 5, 5), f(6, 4, 3, 3), whole=WINDOW)
for n, transposed in enumerate(("1d", "2d.input", "3d.input"), 1):
    x, window, ones = f(2, 4, *[5] * n), [3] * n, [1] * n
    add(f"conv{n}d", x, f(6, 2, *window), f(6), groups=2, whole=WINDOW)
    add(f"conv{n}d.padding", x, f(6, 4, *window), padding="same", whole=WINDOW)
    add(f"conv_transpose{transposed}", x, f(4, 6, *window), f(6), whole=WINDOW)
    pools = f"max_pool{n}d max_pool{n}d_with_indices avg_pool{n}d"
    add(pools, x, window, ones, whole=WINDOW, grad=[0] * (n > 1))
    add(f"adaptive_avg_pool{n}d", x, window, whole=WINDOW, grad=[0] * (n > 1))
    add(f"reflection_pad{n}d replication_pad{n}d", x, ones * 2, whole=WINDOW, grad=[0])
    add(f"upsample_nearest{n}d", x, [7] * n, whole=WINDOW, grad=[0])
    add(f"upsample_nearest{n}d.vec", x, None, [3.0] * n, whole=WINDOW)
    for kind in (["linear"], ["bilinear", "bicubic"], ["trilinear"])[n - 1]:
        add(f"upsample_{kind}{n}d", x, [7] * n, False, whole=WINDOW, grad=[0])
        add(f"upsample_{kind}{n}d.vec", x, [7] * n, True, None, whole=WINDOW)
add("adaptive_max_pool1d", f(4, 6, 5), [3], whole=WINDOW)
add("_adaptive_avg_pool2d adaptive_max_pool2d", f(4, 6, 5, 5), [3, 3], whole=WINDOW, grad=[0])
add("_adaptive_avg_pool3d", f(4, 5, 5, 5), [3, 3, 1], whole=WINDOW)
add("pixel_shuffle pixel_unshuffle", f(4, 9, 3, 3), 3, whole=WINDOW)
add("im2col", f(4, 3, 5, 5), [3, 3], [1, 1], [0, 0], [1, 1], whole=WINDOW)
add("col2im", f(4, 27, 9), [5, 5], [3, 3], [1, 1], [0, 0], [1, 1], whole=WINDOW)
add(
    "grid_sampler grid_sampler_2d",
    f(2, 4, 3, 5),
    f(2, 4, 6, 2),
    0,
    0,
    False,
    whole="the two coordinates may point anywhere",
    grad=[0, 1],
)

# Losses
for reduction in range(3):
    add("mse_loss smooth_l1_loss huber_loss", f(4, 6), f(4, 6), reduction, grad=[0])
    add("binary_cross_entropy", u(4, 6), u(4, 6), u(6), reduction, grad=[0])
    add("soft_margin_loss", f(4, 6), f(4, 6).sign(), reduction, grad=[0])
    add("l1_loss", f(4, 6), f(4, 6), reduction)
    add("binary_cross_entropy_with_logits", f(4, 6), u(4, 6), u(4, 1), u(6), reduction)
    for weight, classes in ((None, 8 if reduction else 5), (u(5), 5)):
        args = f(6, classes), torch.tensor([0, 4, 2, 2, 1, 3]), weight, reduction, 2
        add("nll_loss_forward", *args, whole=TARGET, grad=[0])
    add("nll_loss", f(6, 5), i(5, 6), u(5), reduction, 2, whole=TARGET)
    add("nll_loss_nd", f(4, 5, 6), i(5, 4, 6), None, reduction, 2, whole=TARGET)
    add(
        "nll_loss2d_forward",
        f(4, 5, 3, 3),
        i(5, 4, 3, 3),
        u(5),
        reduction,
        2,
        whole=TARGET,
        grad=[0],
    )
    add("cross_entropy_loss", f(6, 8), i(8, 6), None, reduction, 2)
    add("cross_entropy_loss", f(8), i(8), None, reduction)
    add("cross_entropy_loss", f(4, 7, 6), i(7, 4, 6), u(7), reduction, whole=TARGET)
    add("cross_entropy_loss", f(6, 5), i(5, 6), u(5), reduction, 2, 0.1, whole=TARGET)
    add("cross_entropy_loss", f(6, 5), u(6, 5), u(5), reduction, whole=TARGET)

# Indexing
add("embedding", f(8, 6), i(8, 4, 2), 3)
add("embedding_dense_backward", f(4, 2, 6), i(8, 4, 2), 8, 3, False)
add("index.Tensor _unsafe_index.Tensor", f(4, 5, 6), [None, i(5, 8, 2)], whole=INDEXED)
add("index.Tensor", f(4, 5, 6, 3), [None, i(5, 8, 1), None, i(3, 2) - 3], whole=INDEXED)
add("gather", f(4, 5, 7), 1, i(5, 4, 6, 3), whole=INDEXED)
add("index_select", f(4, 5, 6), 1, i(5, 8), whole=INDEXED)
add("one_hot", i(5, 4, 6), 5, whole=INDEXED)
add("bucketize.Tensor", f(4, 6), f(5).sort().values, whole=INDEXED)

# Scatters
distinct = torch.tensor([4, 0, 2])
add("index_put _unsafe_index_put", f(4, 5, 6), [None, distinct], f(3, 6), whole=INDEXED)
add("index_put", f(5, 4, 3), [i(5, 8, 1), None, i(3, 2)], f(8, 2, 4), True, whole=INDEXED)
add("index_put", f(5, 4), [i(5, 6)], f(), True, whole=INDEXED)
add("index_put", f(4, 6, 2), [b(4, 6)], f(2))
places = f(4, 5, 6).argsort(1)[:, :3]
add("scatter.src", f(4, 5, 6), 1, places, f(4, 3, 6), whole=INDEXED)
add("scatter.src", f(4, 5, 7), 1, places[..., :3], f(4, 5, 5), whole=INDEXED)
add("scatter.value", f(4, 5, 6), -2, places, 2.0, whole=INDEXED)
add("scatter.reduce", f(4, 5, 6), 1, places, f(4, 3, 6), reduce="multiply", whole=INDEXED)
add("scatter.value_reduce", f(4, 5, 6), 1, places, 2.0, reduce="add", whole=INDEXED)
add("scatter_reduce.two", f(4, 5), 1, i(5, 4, 7), f(4, 7), "mean", whole=INDEXED)
add("scatter_add", f(4, 5), 1, i(5, 4, 8), f(4, 8), whole=INDEXED)
add("index_copy", f(4, 5, 6), 1, distinct, f(4, 3, 6), whole=INDEXED)
add("index_fill.int_Scalar", f(4, 5), 1, distinct, 2.0, whole=INDEXED)
add("index_fill.int_Tensor", f(4, 5), 1, distinct, f(), whole=INDEXED)
add("index_add", f(4, 5), 1, i(5, 8), f(4, 8), alpha=2, whole=INDEXED)

# Embedding bags. One bag is empty, one holds only padding, and the rounded table has ties.
ENTRIES = "where a bag starts depends on the offsets"
entries = torch.tensor([7, 1, 3, 3, 0, 6, 2, 2, 5, 4, 7, 1, 0, 2, 6])
for mode in range(3):
    opaque = [1, 2] if mode == 2 else [1, 2, 3]
    for starts, last, padding in (
        ([0, 4, 4, 6, 8, 10, 13], False, 2),
        ([0, 1, 6, 9, 15], True, -1),
    ):
        args = f(8, 4).round(), entries, torch.tensor(starts), False, mode, False
        add("_embedding_bag", *args, None, last, padding, whole=ENTRIES, opaque=opaque, grad=[0])
    names = "embedding_bag _embedding_bag_forward_only"
    add(names, *args, None, True, whole=ENTRIES, opaque=opaque)
args = f(8, 4), entries, torch.tensor([0, 4, 4, 9, 11]), False, 0, False, f(15), False, 2
add("embedding_bag.padding_idx _embedding_bag", *args, whole=ENTRIES, opaque=[1, 2, 3], grad=[0, 6])

# Grouped products. PyTorch's kernel wants rows of 16 bytes.
GROUPS = "every rank needs all the offsets"
ends = torch.tensor([2, 2, 3, 7, 8], dtype=torch.int32)
add("_grouped_mm", f(8, 4), f(5, 4, 12), ends, whole=GROUPS)
add("_grouped_mm", f(4, 8), f(8, 12), ends, whole=GROUPS)
add("_grouped_mm", f(5, 6, 4), f(4, 8), ends, whole=GROUPS)
add("_grouped_mm", f(2, 6, 4), f(2, 4, 8))

# Random ops. Operands are uniform, and large enough that two shards cannot agree by chance.
halves = torch.full((64, 256), 0.5)
for train in (False, True):
    add("dropout alpha_dropout native_dropout", halves, 0.5, train)
    add("feature_dropout feature_alpha_dropout", torch.ones(64, 64, 3), 0.5, train, whole=ALONG)
add("bernoulli poisson rand_like randn_like uniform normal_functional", halves)
add("exponential cauchy log_normal normal.Tensor_float", halves)
add("bernoulli.p geometric", halves, 0.5)
add("bernoulli.Tensor normal.Tensor_Tensor", halves, halves[0])
add("normal.float_Tensor", 1.0, halves)
add("randint_like", halves, 9)
add("randint_like.low_dtype", halves, 3, 9)
add("multinomial", torch.ones(64, 99), 9, whole=ALONG)
add("dropout", torch.ones(4, 1024), 0.5, True)
add("rand randn", [4, 256])
add("randint", 9, [4, 256])
add("randint.low", 3, 9, [4, 256])
add("normal.float_float", 0.0, 1.0, [4, 256])

# Constructors
add("new_zeros", f(8, 6), [2, 4, 6])
add("empty_strided", [4, 6], [1, 4], opaque=[0])
add("new_empty_strided", f(4, 6), [4, 6], [1, 4], opaque=[0])
add("type_as", f(4, 6), f(2, 8, 4).double())
add("zeros ones", [4, 6])
add("full", [4, 6], 3)
add("empty.memory_format", [4, 6], opaque=[0])
add("new_zeros new_ones", i(3, 8), [4, 6])
add("new_full", f(1), [4, 6], 2)
add("new_empty", f(1), [4, 6], opaque=[0])
add("scalar_tensor", 2.0)
add("arange", 8)
add("arange.start", 3, 9, dtype=torch.int32)
add("arange.start_step", 20, 3, -3)
add("arange.start_step", 0.0, 1.0, 0.2, whole="a range of floats rounds by where it starts")

# Attention
KEYS = "each query needs every key and feature"
for heads, causal, mask in [
    (4, False, None),
    (2, True, None),
    (1, True, None),
    (2, False, f(2, 1, 6, 7)),
    (4, False, f(1, 4, 1, 7)),
]:
    args = f(2, 4, 6, 3), f(2, heads, 7, 3), f(2, heads, 7, 3)
    add("scaled_dot_product_attention", *args, mask, 0.0, causal, enable_gqa=True, whole=KEYS)
    name = "_scaled_dot_product_flash_attention_for_cpu"
    add(name, *args, 0.0, causal, attn_mask=mask, whole=KEYS, grad=[0, 1, 2])
add("scaled_dot_product_attention", *args, b(6, 7), scale=0.3, whole=KEYS)
uniform = torch.ones(2, 4, 6, 3), torch.ones(2, 4, 63, 3), f(63, 3).expand(2, 4, -1, -1)
add("scaled_dot_product_attention", *uniform, None, 0.5, whole=KEYS)

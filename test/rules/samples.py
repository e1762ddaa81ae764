"""Calls written for the rule checker: the hard cases of each rule, and ops that OpInfo lacks."""

import math

import samples_attention  # noqa: F401
import torch
from calls import Call
from sampling import add, add_call, b, f, find, i, u

__all__ = ["find"]

ALONG = "the op works along it"
INDEXED = "an index may point anywhere in it"
WINDOW = "windows overlap the edges of shards"
PAIR = "the two parts of a complex number stay together"
WEIGHTS = "the weight of any class may count in the total"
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
add("prelu", f(4, 6, 2), f(6), grad=[0, 1])
add("log_sigmoid_forward", f(4, 6), opaque=[1], grad=[0])
add("broadcast_tensors", [f(4, 1), f(6)])
add("polygamma special_polygamma", 1, u(4, 6))
add("mvlgamma special_multigammaln", u(4, 6) + 2, 2)
add("native_dropout_backward", f(4, 6), b(4, 6), 2.0)
add("tril triu", f(4, 3, 5), 1, whole="the mask depends on the position")

# Views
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
add("expand", f(4, 1), [8, -1, 6])
add("expand", f(4, 6), [1, 4, 6])
add("movedim.int", f(4, 6, 8), 0, -1)
add("movedim.int", f(4, 6, 8), 2, 1)
add("mT", f(4, 6, 8))
add("adjoint numpy_T detach_copy", f(4, 6, 8))
add("swapaxes swapdims moveaxis.int", f(4, 6, 8), 0, 2)
add("moveaxis.intlist", f(4, 6, 8, 2), [0, -1], [2, 0])
add("squeeze_copy.dims", f(4, 1, 2), [1, 2])
add("view.dtype", f(4, 6), torch.int32)
add("sum_to_size", f(2, 4, 6), [4, 1])
add("view_as reshape_as", f(4, 6), f(24))
add("view_as_real", torch.complex(f(4, 6), f(4, 6)), whole=PAIR)
add("view_as_complex", f(4, 6, 2), whole=PAIR)

# Slices and joins
add("narrow", f(4, 7), 1, 2, 3, whole=ALONG)
add("slice.Tensor", f(4, 7, 6), 1, 1, 6, 2, whole=ALONG, grad=[0])
add("slice.Tensor", f(4, 6), 1, 0, 99)
add("select.int", f(4, 5, 6), -2, 3, whole=ALONG, grad=[0])
add("unbind.int", f(4, 3, 6), 1, whole=ALONG)
add("split.Tensor", f(4, 12), 4, 1)
add("split.Tensor", f(4, 7), 3, -1, whole="the pieces differ in size")
add("split_with_sizes", f(9, 4), [1, 3, 5], whole="the pieces differ in size")
add("chunk", f(4, 12), 2, 1)
add("tensor_split.sections", f(4, 12), 3, 1)
add("tensor_split.indices", f(4, 9), [1, 4], 1, whole="the pieces differ in size")
add("slice.Tensor slice_copy.Tensor", f(4, 12), 1, 4, 8)
add("slice.Tensor", f(2, 18, 4), 1, -6, grad=[0])
add("narrow", f(12, 2), 0, -8, 4)
add("slice_scatter", f(4, 12), f(4, 4), 1, 8)
add("select_copy.int", f(4, 5), 1, 3, whole=ALONG)
add("split_copy.Tensor", f(4, 12), 4, 1)
add("split.sizes unsafe_split_with_sizes", f(4, 12), [6, 6], 1)
add("concat concatenate row_stack", [f(4, 6), f(4, 6)])
add("cat", [f(0), f(4, 3, 6)], -2, whole=ALONG)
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
add("native_channel_shuffle", f(4, 9, 2), 3, whole=ALONG)
add("meshgrid", [f(4), f(6)])
add("linalg_diagonal", f(4, 3, 5), whole=ALONG)
add("diagonal_copy", f(3, 5, 4), whole=ALONG)
add("meshgrid.indexing", [f(4), f(6), f(2)], indexing="xy")

# Products
add("addmv", f(4), f(4, 6), f(6))
add("addbmm", f(8), f(2, 4, 6), f(2, 6, 8))
add("outer ger", f(4), f(6))
add("_int_mm", i(9, 4, 6).char(), i(9, 6, 8).char())
add("tensordot", f(4, 6, 2), f(2, 8, 4), [0, -1], [2, 0])
add("einsum", "kj,ik", [f(4, 6), f(8, 4)])
add("einsum", "bIk, kj -> jbI", [f(2, 4, 6), f(6, 8)])
add("einsum", "...k,...k,n->...", [f(2, 4, 6), f(4, 1), f(8)])
add("cdist", f(2, 4, 3), f(6, 3), whole=ALONG)
add("_cdist_forward", f(2, 4, 3), f(2, 6, 3), 1.0, None, whole=ALONG)
add("mm matmul linalg_matmul", f(4, 6), f(6, 8))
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
add("nansum count_nonzero", f(4, 6).relu().log())
add("count_nonzero.dim_IntList nansum", f(4, 6).relu(), [1])
add("aminmax", f(4, 5), dim=1, whole=ALONG)
add("median.dim nanmedian.dim mode", f(4, 5), 1, whole=ALONG)
add("nanmean var_mean.dim std_mean.dim std_mean.correction", f(4, 5), [1], whole=ALONG)
add("linalg_norm", f(4, 3, 5), 2, [1, 2], whole=ALONG)
add("msort", f(5, 4), whole=ALONG)
add("cosine_similarity linalg_vecdot linalg_cross pairwise_distance", f(4, 3), f(1, 3), whole=ALONG)
add("prod norm.Scalar", f(3), whole=ALONG)
add("histc", f(4, 6), 5, -1, 1, whole="any element may fall in any bin")
add("histc", f(7), 5, whole="the bins depend on every element")
for keepdim in (False, True):
    add("sum.dim_IntList mean.dim amax amin", f(4, 6, 8), [0, -1], keepdim)
    add("argmax argmin max.dim min.dim prod.dim_int", f(4, 5, 6), 1, keepdim, whole=ALONG)
    add("any.dim all.dim", b(4, 4, 6), 1, keepdim)
    add("any.dims all.dims", b(2, 6, 2), [0, 2], keepdim)
    add("amax amin", f(4, 6).log(), [1], keepdim)
    add("norm.ScalarOpt_dim", f(4, 5, 6), 2, [1], keepdim, whole=ALONG)
    add("norm.ScalarOpt_dim_dtype", f(4, 5), 2, [1], keepdim, dtype=torch.float64, whole=ALONG)
    add("logsumexp special_logsumexp", f(2, 4, 6) * 50, [0, 2], keepdim)
    add("logsumexp", torch.tensor([[-math.inf] * 4, [1, 2, 3, math.inf]]), [1], keepdim)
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
    "_safe_softmax cumprod cumsum cummax cummin logcumsumexp",
    f(4, 5, 6),
    1,
    whole=ALONG,
)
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
    add("_softmax _log_softmax", scores, 1, False, grad=[0])
add("softmax.int log_softmax.int special_softmax special_log_softmax", f(4, 6, 2), -2)
add("softmax.int log_softmax.int", f(4, 6).bfloat16(), 1, torch.float32)
add("_weight_norm _weight_norm_interface", f(4, 3, 5), f(4, 1, 1), 0, whole=ALONG, grad=[0, 1])
add("_weight_norm", f(3, 4, 5), f(1, 4, 1), 1, whole=ALONG)
x, scale, grad = f(4, 6, 5).requires_grad_(), f(5).requires_grad_(), f(4, 6, 5)
normed, rstd = torch.ops.aten._fused_rms_norm(x, [5], scale, 1e-5)
grads = list(torch.autograd.grad(normed, (x, scale), grad))
args = grad, x.detach(), [5], rstd.detach(), scale.detach(), [True, True]
add("_fused_rms_norm", *args[1:3], args[4], 1e-5, whole=ALONG)
add_call(Call("_fused_rms_norm_backward", args, {}, ALONG, results=grads))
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
options = [1], [0], [1], False, [0], 2, False, False, False, False
add("_convolution", f(2, 4, 5), f(8, 2, 3), f(8), *options, whole=WINDOW)
add("_upsample_bicubic2d_aa", f(2, 4, 5, 5), [3, 3], False, whole=WINDOW, grad=[0])
add("_upsample_bicubic2d_aa.vec", f(2, 4, 5, 5), [3, 3], False, None, whole=WINDOW)
add("affine_grid_generator", f(4, 2, 3), [4, 7, 3, 5], False, whole="the two coordinates meet")
for n, transposed in enumerate(("1d", "2d.input", "3d.input"), 1):
    x, window, ones = f(2, 4, *[5] * n), [3] * n, [1] * n
    add(f"conv{n}d", x, f(6, 2, *window), f(6), groups=2, whole=WINDOW)
    add(f"conv{n}d.padding", x, f(6, 4, *window), padding="same", whole=WINDOW)
    add(f"conv_transpose{transposed}", x, f(4, 6, *window), f(6), whole=WINDOW)
    pools = f"max_pool{n}d max_pool{n}d_with_indices avg_pool{n}d"
    add(pools, x, window, ones, whole=WINDOW, grad=[0] * (n > 1))
    add(f"adaptive_avg_pool{n}d", x, window, whole=WINDOW, grad=[0] * (n > 1))
    add(f"reflection_pad{n}d replication_pad{n}d", x, ones * 2, whole=WINDOW, grad=[0])
    add(f"upsample_nearest{n}d _upsample_nearest_exact{n}d", x, [7] * n, whole=WINDOW, grad=[0])
    add(
        f"upsample_nearest{n}d.vec _upsample_nearest_exact{n}d.vec",
        x,
        None,
        [3.0] * n,
        whole=WINDOW,
    )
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
    add("margin_ranking_loss", f(4, 6), f(4, 6), f(4, 6).sign(), 0.5, reduction)
    add("binary_cross_entropy_with_logits", f(4, 6), u(4, 6), u(4, 1), u(6), reduction)
    for weight, classes in (None, 8), (u(7), 7):
        options = weight, reduction, 2
        targets = torch.tensor([0, 6, 2, 2, 1, 3])
        add("nll_loss_forward nll_loss", f(6, classes), targets, *options, whole=WEIGHTS, grad=[0])
        add("nll_loss_forward", f(classes), targets[1], *options, whole=WEIGHTS, grad=[0])
        args = f(4, classes, 2, 4), i(classes, 4, 2, 4), *options
        add("nll_loss2d_forward nll_loss2d nll_loss_nd", *args, whole=WEIGHTS, grad=[0])
        for smoothing in 0.0, 0.1:
            args = f(4, classes, 6), i(classes, 4, 6), *options, smoothing
            add("cross_entropy_loss", *args, whole=WEIGHTS)
        args = f(6, classes), u(6, classes), weight, reduction, -100, 0.1
        add("cross_entropy_loss", *args, whole=WEIGHTS)
    add("cross_entropy_loss", f(8), i(8), None, reduction)

# Indexing
add("embedding", f(8, 6), i(8, 4, 2), 3)
add("embedding_dense_backward", f(4, 2, 6), i(8, 4, 2), 8, 3, False)
add("index.Tensor _unsafe_index.Tensor", f(4, 5, 6), [None, i(5, 8, 2)], whole=INDEXED)
add("index.Tensor", f(4, 5, 6, 3), [None, i(5, 8, 1), None, i(3, 2) - 3], whole=INDEXED)
add("gather", f(4, 5, 7), 1, i(5, 4, 6, 3), whole=INDEXED)
add("index_select", f(4, 5, 6), 1, i(5, 8), whole=INDEXED)
add("one_hot", i(5, 4, 6), 5, whole=INDEXED)
add("gather", f(4, 8), 1, i(8, 4, 2))
add("searchsorted.Tensor", f(4, 5).sort().values, f(4, 6), whole=INDEXED)
add("searchsorted.Tensor", f(5).sort().values, f(4, 6), whole=INDEXED)
add("index_select", f(4, 8, 2), -2, i(8, 4))
add("index.Tensor", f(8, 4), [i(16, 2, 2) - 8])
add("index.Tensor", f(4, 2, 8), [torch.arange(4), None, i(8, 4)])
add("index.Tensor", f(2, 4, 8, 2), [None, i(4, 2, 1), i(8, 4)])
add("embedding_dense_backward", f(9, 6), i(5, 9), 5, 3, True, whole="counts are over the batch")
add("bucketize.Tensor", f(4, 6), f(5).sort().values, whole=INDEXED)

# Scatters
distinct = torch.tensor([4, 0, 2])
add("index_put _unsafe_index_put", f(4, 5, 6), [None, distinct], f(3, 6), whole=INDEXED)
add("index_put", f(5, 4, 3), [i(5, 8, 1), None, i(3, 2)], f(8, 2, 4), True, whole=INDEXED)
add("index_put", f(5, 4), [i(5, 6)], f(), True, whole=INDEXED)
add("index_put", f(4, 6, 2), [b(4, 6)], f(2))
add("index_put", f(8, 4), [i(16, 6) - 8], f(6, 4), True)
add("index_put", f(2, 4, 8), [None, i(4, 2, 1), i(8, 4)], f(4), True)
add("scatter_add", f(4, 8), 1, i(8, 4, 2), f(4, 2))
add("index_reduce", f(4, 5), 1, i(5, 7), f(4, 7), "amax", whole=INDEXED)
add("scatter_add", f(5, 8), 1, i(8, 3, 3), f(5, 5), whole="the index is smaller than the source")
add("index_add", f(4, 8, 2), 1, i(8, 4), f(4, 4, 2), alpha=2)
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
add("random _standard_gamma", halves)
add("random.to", halves, 9)
add("random.from", halves, 3, 9)
add("binomial", halves * 20, halves)
add("rrelu", -halves, 0.1, 0.3, True)
add("rrelu_with_noise_functional", -halves, halves, 0.1, 0.3, True)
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
add("to.other", f(4, 6), f(2, 8, 4).double())
add("fft_fftfreq fft_rfftfreq hann_window hamming_window", 5, whole="the row says why")
add("hann_window.periodic hamming_window.periodic", 5, False, whole="the row says why")
add("randperm", 99, whole="the row says why")

# Recurrent layers
STEPS = "each step needs all of the last"
for name, gates in ("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1):
    weights = [f(gates * 3, 5), f(gates * 3, 3), f(gates * 3), f(gates * 3)]
    state = [f(1, 4, 3), f(1, 4, 3)] if name == "lstm" else f(1, 4, 3)
    whole = STEPS if gates % 2 else "the two or four gates of a unit stay together"
    for first, x in enumerate((f(7, 4, 5), f(4, 7, 5))):
        add(
            f"{name}.input", x, state, weights, True, 1, 0.0, False, False, bool(first), whole=whole
        )
    state = [f(4, 3), f(4, 3)] if name == "lstm" else f(4, 3)
    add(f"{name}_cell", f(4, 5), state, *weights, whole=whole)

# Transforms and factorisations
x = f(4, 3, 3)
definite = x @ x.mT + torch.eye(3)
for row in (
    "linalg_cholesky linalg_cholesky_ex cholesky_inverse linalg_inv linalg_inv_ex linalg_qr",
    "linalg_matrix_exp matrix_exp linalg_det logdet linalg_slogdet linalg_eigh linalg_eigvalsh",
    "linalg_svd linalg_svdvals",
):
    add(row, definite, whole=ALONG)
add("matrix_power linalg_matrix_power", x, 2, whole=ALONG)
add("linalg_solve cholesky_solve", definite, definite.tril(), whole=ALONG)
add("linalg_solve_triangular", definite, x, upper=True, whole=ALONG)
add("fft_fftn fft_ifftn fft_rfftn fft_ihfftn", f(3, 4, 5), None, [0, -1], whole=ALONG)
add("fft_irfftn fft_hfftn", f(3, 4, 3) * 1j, [3, 5], [0, -1], whole=ALONG)
add("fft_fftshift fft_ifftshift", f(4, 5), [1], whole=ALONG)
add("fft_rfft2", f(4, 3, 5), whole=ALONG)

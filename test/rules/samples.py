"""Calls for the rule checker to try.

Dimensions that a rule should split have even sizes. Those that stay whole have odd sizes, and the
sample says why. Backward ops get their arguments from autograd, and pointwise ops from their schema.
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
add("dropout", f(4, 6), 0.5, False)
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
add("constant_pad_nd", f(4, 5, 6), [0, 0, 3, -1], 2.0, whole="it is padded")

# Products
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
add("sum", b(4, 6))
for keepdim in (False, True):
    add("sum.dim_IntList mean.dim amax amin", f(4, 6, 8), [0, -1], keepdim)
    add("argmax argmin max.dim min.dim prod.dim_int", f(4, 5, 6), 1, keepdim, whole=ALONG)
    add("any.dim all.dim", b(4, 3, 6), 1, keepdim, whole=ALONG)
    add("logsumexp", f(3, 4, 5), [0, 2], keepdim, whole=ALONG)
    add("linalg_vector_norm", f(4, 5, 6), 2, [1], keepdim, whole=ALONG)
add("sum.dim_IntList mean.dim", f(4, 6), None)
add("mean.dim", f(4, 5).half(), [1], whole="a float16 sum could overflow")
add("var.correction std.correction var_mean.correction", f(4, 5, 6), [1], whole=ALONG)
add("softmax.int log_softmax.int _safe_softmax cumprod cumsum", f(4, 5, 6), 1, whole=ALONG)
add("_softmax _log_softmax", f(4, 5, 6), 1, False, whole=ALONG, grad=[0])
add("sort argsort", f(4, 6, 5), whole=ALONG)
add("topk", f(4, 5, 6), 3, 1, whole=ALONG)
add("diff", f(4, 5), 1, -1, f(4, 1), whole=ALONG)
add("layer_norm", f(4, 6, 5), [5], f(5), f(5), whole=ALONG)
add("rms_norm", f(4, 3, 5), [3, 5], f(3, 5), whole=ALONG)
add("native_layer_norm", f(4, 6, 5), [5], f(5), f(5), 1e-5, whole=ALONG, grad=[0, 2, 3])
add("native_layer_norm", f(4, 3, 5), [3, 5], None, None, 1e-5, whole=ALONG, grad=[0])

# Losses
for reduction in range(3):
    add("mse_loss smooth_l1_loss huber_loss", f(4, 6), f(4, 6), reduction, grad=[0])
    add("l1_loss", f(4, 6), f(4, 6), reduction)
    add("binary_cross_entropy_with_logits", f(4, 6), u(4, 6), u(4, 1), u(6), reduction)
    for weight, classes in ((None, 8 if reduction else 5), (u(5), 5)):
        args = f(6, classes), torch.tensor([0, 4, 2, 2, 1, 3]), weight, reduction, 2
        add("nll_loss_forward", *args, whole="any class may be a target", grad=[0])

# Indexing
add("embedding", f(8, 6), i(8, 4, 2), 3)
add("embedding_dense_backward", f(4, 2, 6), i(8, 4, 2), 8, 3, False)
add("index.Tensor", f(4, 5, 6), [None, i(5, 8, 2)], whole=INDEXED)
add("index.Tensor", f(4, 5, 6, 3), [None, i(5, 8, 1), None, i(3, 2) - 3], whole=INDEXED)
add("gather", f(4, 5, 7), 1, i(5, 4, 6, 3), whole=INDEXED)

# Constructors
add("zeros ones", [4, 6])
add("full", [4, 6], 3)
add("empty.memory_format", [4, 6], opaque=[0])
add("new_zeros new_ones", i(3, 1), [4, 6])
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

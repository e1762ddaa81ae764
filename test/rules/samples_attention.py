"""Calls of attention for the rule checker.

CUDA's kernels cannot run here. Their results take their shapes from the kernels' meta functions,
and their values from attention written out in full.
"""

import itertools
import math

import torch
from calls import Call, find_op
from sampling import add, add_call, b, f
from torch.utils._pytree import tree_map_only

KEYS = "each query needs every key and feature"
BOTH = "the two last dimensions of a key stay whole, whatever their sizes"
COMPOSITE = "scaled_dot_product_attention"

for heads, causal, mask in [
    (4, False, None),
    (2, True, None),
    (1, True, None),
    (2, False, f(2, 1, 6, 7)),
    (4, False, f(1, 4, 1, 7)),
]:
    args = f(2, 4, 6, 3), f(2, heads, 7, 3), f(2, heads, 7, 3)
    add(COMPOSITE, *args, mask, 0.0, causal, enable_gqa=True, whole=KEYS)
    name = "_scaled_dot_product_flash_attention_for_cpu"
    add(name, *args, 0.0, causal, attn_mask=mask, whole=KEYS, grad=[0, 1, 2])
for length, causal in (7, True), (2, True), (5, False):  # Rings, with uneven and empty parts.
    ring = f(2, 6, length, 3), f(2, 2, length, 3), f(2, 2, length, 3)
    add(name, *ring, 0.0, causal, whole=KEYS, grad=[0, 1, 2])
add(COMPOSITE, *args, b(6, 7), scale=0.3, whole=KEYS)
sliding_window = torch.ones(6, 7, dtype=torch.bool).tril().triu(-2)
add(COMPOSITE, *args, sliding_window, whole=KEYS)
add(COMPOSITE, f(4, 6, 3), f(4, 7, 3), f(4, 7, 5), None, 0.0, True, whole=KEYS)
add(COMPOSITE, f(2, 4, 6, 3), f(1, 4, 7, 3), f(4, 7, 3), f(2, 1, 6, 7), whole=KEYS)
uniform = torch.ones(2, 4, 6, 3), torch.ones(2, 4, 63, 3), f(63, 3).expand(2, 4, -1, -1)
add(COMPOSITE, *uniform, None, 0.5, whole=KEYS)


def _written_out(query, key, value, bias, causal, grad):
    """Returns the output, the logsumexp and the gradients."""
    leaves = [x.clone().requires_grad_() for x in (query, key, value, bias) if x is not None]
    keys, values = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in leaves[1:3])
    scores = leaves[0] @ keys.mT * 0.3 + sum(leaves[3:])
    scores = scores + torch.full(scores.shape[2:], -math.inf if causal else 0).triu(1)
    out = scores.softmax(-1) @ values
    return out.detach(), scores.detach().logsumexp(-1), torch.autograd.grad(out, leaves, grad)


def _call_by_names(name, values, results):
    arguments = find_op(name)._schema.arguments
    args = tuple(values[argument.name] for argument in arguments if not argument.kwarg_only)
    return Call(name, args, {"scale": 0.3}, BOTH, (), results)


def add_cuda(kind, query, key, value, bias=None, causal=False):
    name, grad = f"_scaled_dot_product_{kind}_attention", f(*query.shape[:3], value.shape[3])
    values = {"query": query, "key": key, "value": value, "attn_bias": bias, "is_causal": causal}
    values |= {"dropout_p": 0.0, "compute_log_sumexp": True, "return_debug_mask": False}
    meta = tree_map_only(
        torch.Tensor, lambda x: x.to("meta"), _call_by_names(name, values, []).args
    )
    traced = tree_map_only(
        torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), list(find_op(name)(*meta))
    )
    traced[0], logsumexp, grads = _written_out(query, key, value, bias, causal, grad)
    traced[1].flatten(2)[:, :, : query.shape[2]] = logsumexp
    add_call(_call_by_names(name, values, [x for x in traced if isinstance(x, torch.Tensor)]))

    values |= {"grad_out": grad, "grad_out_": grad, "out": traced[0], "logsumexp": traced[1]}
    values |= {"cum_seq_q": None, "cum_seq_k": None, "max_q": query.shape[2], "max_k": key.shape[2]}
    seed, offset = traced[2:4] if kind == "efficient" else traced[6:8]
    values |= {"philox_seed": seed, "philox_offset": offset, "grad_input_mask": [True] * 4}
    add_call(_call_by_names(f"{name}_backward", values, list(grads[: 3 + (kind == "efficient")])))


for kind, causal in itertools.product(("flash", "cudnn"), (False, True)):
    add_cuda(kind, f(2, 4, 6, 3), f(2, 2, 6, 3), f(2, 2, 6, 3), causal=causal)
add_cuda("cudnn", f(2, 4, 6, 3), f(2, 4, 7, 3), f(2, 4, 7, 3), f(2, 1, 6, 7))
add_cuda("efficient", f(2, 4, 6, 3), f(2, 4, 7, 3), f(2, 4, 7, 3), f(2, 4, 6, 7))
add_cuda("efficient", f(2, 2, 32, 3), f(2, 2, 7, 3), f(2, 2, 7, 5), f(1, 2, 32, 7), causal=True)
add_cuda("efficient", f(2, 2, 32, 3), f(2, 2, 32, 3), f(2, 2, 32, 5), causal=True)

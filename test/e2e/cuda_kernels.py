"""CUDA's attention kernels, written out for the CPU, so that tests can run the calls to them.

Each refuses what the real one refuses, and its dropout depends on its kind, on the generator and on
the shapes that it is given.
"""

import contextlib
import math

import torch
from torch.nn.attention import SDPBackend

KINDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def chooser(*kinds, dtypes=(torch.float16, torch.bfloat16)):
    """Returns `torch._fused_sdp_choice` for a GPU that prefers these kinds in order."""

    def choose(query, key, value, mask=None, dropout_p=0.0, causal=False, *, enable_gqa=False):
        is_narrow, is_square = query.dtype in dtypes, query.shape[2] == key.shape[2]
        fits = {
            "cudnn": is_narrow and (mask is None or not mask.requires_grad),
            "flash": is_narrow
            and mask is None
            and query.shape[3] == value.shape[3]
            and (is_square or not causal),
            "efficient": query.dtype != torch.float64 and query.shape[1] == key.shape[1],
        }
        return int(next((KINDS[kind] for kind in kinds if fits[kind]), SDPBackend.MATH))

    return choose


def _score(kind, query, key, value, bias, dropout_p, causal, seed, scale):
    """Returns the scores, and what dropout multiplies their probabilities by."""
    for x in (query, key, value, *[bias] * (bias is not None)):
        assert (x.dim(), x.stride(-1), x.dtype) == (4, 1, query.dtype)
        assert not any(n % 8 for n in (x.storage_offset(), *x.stride()[:-1]))
    assert query.shape[3] % 8 == value.shape[3] % 8 == 0
    assert kind != "efficient" or query.shape[1] == key.shape[1]
    assert bias is None or bias.shape == (*query.shape[:3], key.shape[2])
    scores = query @ _ungroup(key, query).mT * scale + (0 if bias is None else bias)
    scores += torch.full(scores.shape[2:], -math.inf if causal else 0).triu(1)
    generator = torch.Generator().manual_seed(int(seed) + len(kind) if dropout_p else 0)
    return scores, (torch.rand(scores.shape, generator=generator) >= dropout_p) / (1 - dropout_p)


def _ungroup(x, query):
    return x.repeat_interleave(query.shape[1] // x.shape[1], 1)


def _differentiate(kind, grad, query, key, value, bias, out, logsumexp, *options):
    """As the kernels do, from an output and a logsumexp that may cover more keys than these."""
    scores, kept = _score(kind, query, key, value, bias, *options)
    shares, scale = (scores - logsumexp.unsqueeze(-1)).exp(), options[-1]
    by_share = grad @ _ungroup(value, query).mT * kept
    by_score = shares * (by_share - (grad * out).sum(-1, keepdim=True))
    terms = by_score.mT @ query * scale, (shares * kept).mT @ grad
    sums = (x.unflatten(1, (key.shape[1], -1)).sum(2) for x in terms)
    return by_score @ _ungroup(key, query) * scale, *sums, by_score


def _forward(kind, query, key, value, bias, dropout_p, causal, scale):
    seed = torch.randint(1 << 30, ()) if dropout_p else torch.tensor(0)
    scores, kept = _score(kind, query, key, value, bias, dropout_p, causal, seed, scale)
    return scores.softmax(-1) * kept @ _ungroup(value, query), scores.logsumexp(-1), seed, seed


def flash(query, key, value, dropout_p=0.0, causal=False, *, scale):
    out, logsumexp, *state = _forward("flash", query, key, value, None, dropout_p, causal, scale)
    return out, logsumexp, None, None, query.shape[2], key.shape[2], *state, None


def cudnn(query, key, value, bias, wants_sum, dropout_p=0.0, causal=False, *, scale):
    out, logsumexp, *state = _forward("cudnn", query, key, value, bias, dropout_p, causal, scale)
    return out, logsumexp.unsqueeze(-1), None, None, query.shape[2], key.shape[2], *state, None


def efficient(query, key, value, bias, wants_sum, dropout_p=0.0, causal=False, *, scale):
    out, sums, *state = _forward("efficient", query, key, value, bias, dropout_p, causal, scale)
    return out, torch.nn.functional.pad(sums, (0, -sums.shape[2] % 32), value=math.inf), *state


def flash_backward(grad, q, k, v, out, sums, _q, _k, rows, keys, p, causal, seed, _, *, scale):
    assert (rows, keys, sums.is_contiguous()) == (q.shape[2], k.shape[2], True)
    return _differentiate("flash", grad, q, k, v, None, out, sums, p, causal, seed, scale)[:3]


def cudnn_backward(grad, q, k, v, out, sums, seed, _, bias, _q, _k, rows, keys, *options, scale):
    assert (rows, keys, sums.is_contiguous()) == (q.shape[2], k.shape[2], True)
    sums = sums.squeeze(3)
    return _differentiate("cudnn", grad, q, k, v, bias, out, sums, *options, seed, scale)[:3]


def efficient_backward(grad, q, k, v, bias, out, sums, seed, _, p, wanted, causal=False, *, scale):
    assert sums.shape[2] % 32 == 0 and out.transpose(1, 2).is_contiguous()
    sums = sums[:, :, : q.shape[2]]
    grads = _differentiate("efficient", grad, q, k, v, bias, out, sums, p, causal, seed, scale)
    return *grads[:3], grads[3] if wanted[3] else None


@contextlib.contextmanager
def on_the_cpu(monkeypatch, runtime, *kinds):
    """`runtime` has the names of the runtime's attention. Yields the kinds that are called."""
    calls = []

    def counted(kind, kernel):
        return lambda *args, **kwargs: calls.append(kind) or kernel(*args, **kwargs)

    monkeypatch.setattr(torch, "_fused_sdp_choice", chooser(*kinds, dtypes=[torch.float32]))
    monkeypatch.setitem(
        runtime, "choose_kernel", runtime["choose_kernel"].__globals__["choose_gpu_kernel"]
    )
    with torch.library._scoped_library("aten", "IMPL") as library:
        for kind in KINDS:
            for suffix in "", "_backward":
                kernel = counted(kind + suffix, globals()[kind + suffix])
                library.impl(f"_scaled_dot_product_{kind}_attention{suffix}", kernel, "CPU")
        yield calls

"""Calls the runtime's kernels directly, for what the rule checker's samples cannot reach."""

import functools
import itertools
import math

import cuda_kernels
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from autoshard._runtime import (
    kernels,
    kernels_attention,
    kernels_grouped,
    kernels_indexing,
    kernels_losses,
)

aten = torch.ops.aten


def test_unless_empty_calls_only_when_there_is_work():
    results = [((2,), torch.float32, "lowest"), ((), torch.int8, "highest")]
    x = torch.tensor([[1.0, 3.0], [4.0, 2.0]])
    assert kernels.unless_empty(2, results[:1], aten.amax, x, dim=[1]).tolist() == [3, 4]
    values, indices = kernels.unless_empty(0, results, aten.max.dim, x[:, :0], 1)
    assert (values.tolist(), indices.item(), indices.dtype) == ([-math.inf] * 2, 127, torch.int8)
    assert kernels.unless_empty(0, [((3,), torch.bool, "zero")], aten.cat, [x.to("meta")]).is_meta


def spans(*edges):
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


@pytest.mark.parametrize("padding_idx", [-1, 4])
def test_embedding_rows(padding_idx):
    weight, grad = torch.randn(7, 3), torch.randn(2, 5, 3)
    weight[0] = math.inf
    indices = torch.tensor([[0, 6, 4, 4, 2], [3, 3, 1, 5, 6]])
    shards = spans(0, 3, 6, 7, 7)
    terms = [
        kernels_indexing.embedding_rows(weight[s], indices, row_offset=s.start) for s in shards
    ]
    assert_close(sum(terms), weight[indices])
    grads = [
        kernels_indexing.embedding_rows_backward(
            grad, indices, row_offset=s.start, row_count=s.stop - s.start, padding_idx=padding_idx
        )
        for s in shards
    ]
    expected = aten.embedding_dense_backward(grad, indices, 7, padding_idx, False)
    assert_close(torch.cat(grads), expected)


@pytest.mark.parametrize("reduction", [0, 1, 2])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("targets", "ignored"), [([6, -100, 0, 3, 3], -100), ([2, 5], 5), (4, -100), ([], -100)]
)
def test_nll_loss_classes(reduction, weighted, targets, ignored):
    target = torch.tensor(targets, dtype=torch.int64)
    scores, weight = torch.randn(*target.shape, 7), torch.rand(7) if weighted else None
    loss, total = aten.nll_loss_forward(scores, target, weight, reduction, ignored)
    grad = torch.randn_like(loss)
    shards = spans(0, 3, 6, 7, 7)
    options = {"weight": weight, "reduction": reduction, "ignore_index": ignored}
    if reduction != 1:
        terms = [
            kernels_losses.nll_loss_classes(scores[..., s], target, class_offset=s.start, **options)
            for s in shards
        ]
        assert_close(sum(term for term, _ in terms), loss)
        assert_close([weight for _, weight in terms], [total] * len(shards))
    grads = [
        kernels_losses.nll_loss_classes_backward(
            grad, scores[..., s], target, total_weight=total, class_offset=s.start, **options
        )
        for s in shards
    ]
    expected = aten.nll_loss_backward(grad, scores, target, weight, reduction, ignored, total)
    assert_close(torch.cat(grads, -1), expected)


@pytest.mark.parametrize("head_edges", [None, (0, 3, 6), (0, 2, 4, 6, 6), (0, 5, 6)], ids=str)
@pytest.mark.parametrize("key_rows", [9, 5, 12])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_on_shards_of_rows_and_heads(causal, masked, key_rows, head_edges):
    torch.manual_seed(0)
    # Transposed, so that features are not adjacent.
    query, grad = torch.randn(2, 2, 6, 4, 9).double().transpose(-1, -2)
    key, value = torch.randn(2, 2, 2, 4, key_rows).double().transpose(-1, -2)
    mask = torch.rand(2, 1, 9, key_rows) < 0.4 if masked else torch.ones(9, key_rows).bool()
    mask[..., 0] = True
    leaves = [x.clone().requires_grad_() for x in (query, key, value)]
    scores = leaves[0] @ leaves[1].repeat_interleave(3, 1).mT * 0.3
    scores = scores.masked_fill(~(mask.tril() if causal else mask), -math.inf)
    expected = scores.softmax(-1) @ leaves[2].repeat_interleave(3, 1)
    expected_grads = torch.autograd.grad(expected, leaves, grad)

    grads = [torch.zeros_like(x) for x in leaves]
    for heads, rows in itertools.product(spans(*head_edges or (0, 6)), spans(0, 4, 8, 9, 9)):
        part = slice(None), heads, rows
        options = {"is_causal": causal, "scale": 0.3, "query_offset": rows.start}
        options |= {"attn_mask": mask[..., rows, :]} if masked else {}
        options |= {"head_offset": heads.start, "group_size": 3} if head_edges else {}
        operands = query[part], key, value
        out, logsumexp = kernels_attention.attention(*operands, **options)
        assert_close(out, expected[part])
        assert_close(logsumexp, scores.logsumexp(-1)[part])
        composite = kernels_attention.scaled_dot_product_attention(
            *operands, enable_gqa=True, **options
        )
        assert_close(composite, expected[part])
        terms = kernels_attention.attention_backward(
            grad[part], *operands, out, logsumexp, **options
        )
        for total, term in zip((grads[0][part], *grads[1:]), terms, strict=True):
            assert term.shape == total.shape
            total += term
    assert_close(grads, expected_grads)


def test_attention_merges_blocks_in_bfloat16():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 8, 4).bfloat16()
    out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0.0, True)
    actual = kernels_attention.attention(
        query[:, :, 3:], key, value, is_causal=True, query_offset=3
    )
    assert_close(actual, (out[:, :, 3:], logsumexp[:, :, 3:]), rtol=0.02, atol=0.02)


def test_composite_attention_takes_what_the_fused_kernel_does_not():
    query, key, value = torch.randn(2, 7, 4), torch.randn(1, 7, 4), torch.randn(1, 7, 3)
    expected = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    for rows in spans(0, 3, 7, 7):
        actual = kernels_attention.scaled_dot_product_attention(
            query[:, rows], key, value, is_causal=True, query_offset=rows.start
        )
        assert_close(actual, expected[:, rows])


@pytest.mark.parametrize("kind", cuda_kernels.KINDS)
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (5, {}),
        (5, {"is_causal": True, "query_offset": 4, "head_offset": 1, "group_size": 4}),
        (11, {"attn_mask": torch.randn(5, 9)}),
        (5, {"attn_mask": torch.randn(6, 1, 9), "is_causal": True, "query_offset": 2}),
        (5, {"attn_mask": torch.randn(2, 1, 5, 9), "mask_grad": 1}),
    ],
)
def test_each_gpu_kernel_gives_what_the_cpu_does(monkeypatch, kind, values, options):
    query, key, value = (
        torch.randn(2, 6, 5, 5),
        torch.randn(2, 2, 9, 5),
        torch.randn(2, 2, 9, values),
    )
    grad = torch.randn(2, 6, 5, values)

    def run():
        results = kernels_attention.attention(query, key, value, **options)
        grads = kernels_attention.attention_backward(grad, query, key, value, *results, **options)
        return *results, *grads

    expected = run()
    with cuda_kernels.on_the_cpu(monkeypatch, vars(kernels_attention), kind, "efficient") as calls:
        assert_close(run(), expected)
    is_refused = "mask_grad" in options or (kind == "flash" and "attn_mask" in options)
    assert set(calls) == {("efficient" if is_refused else kind) + end for end in ("", "_backward")}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("groups", "run"), [(slice(4), slice(11)), (slice(1, 3), slice(2, 9))])
def test_grouped_products_of_a_shard(dtype, groups, run):
    """One group is empty, rows are not aligned, and the last row is in no group."""
    offs, edges = torch.tensor([3, 3, 7, 10], dtype=torch.int32), spans(0, 3, 3, 7, 10)
    x, y, w = (torch.randn(shape, dtype=dtype) for shape in [(11, 5), (11, 3), (4, 5, 3)])
    x[10] = math.nan
    held = [[i for i in range(11)[run] if i in range(11)[rows]] for rows in edges[groups]]
    rows = torch.zeros_like(y)
    for indices, matrix in zip(held, w[groups], strict=True):
        rows[indices] = x[indices] @ matrix
    shard = {"group_offset": groups.start or 0, "group_count": len(held)}
    multiply = functools.partial(
        kernels_grouped.grouped_mm, offs=offs, run_offset=run.start or 0, **shard
    )
    assert_close(multiply(x[run], w[groups]), rows[run])
    assert_close(multiply(w[groups].mT, x[run].T), rows[run].T)
    assert_close(multiply(x[run].T, y[run]), torch.stack([x[i].T @ y[i] for i in held]))


def test_the_real_view_of_a_lazy_conjugate():
    assert kernels.view_as_real(torch.tensor([1 + 2j]).conj()).tolist() == [[1, -2]]

"""Clipping sharded gradients gives what PyTorch gives on whole ones."""

import math

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from autoshard._state.clipping import clip_grad_norm_
from autoshard._verify.ranks import run_on_ranks

R, S0, S1 = Replicate(), Shard(0), Shard(1)


def with_gradient(gradient, mesh=None, placements=None):
    if placements:
        gradient = distribute_tensor(gradient, mesh, placements, src_data_rank=None)
    parameter = nn.Parameter(torch.zeros_like(gradient))
    parameter.grad = gradient.clone()
    return parameter


def test_a_norm_counts_replicas_once():
    def check():
        mesh = init_device_mesh("cpu", (2,))
        sharded = with_gradient(torch.tensor([3.0, 0.0]), mesh, [S0])
        replicated = with_gradient(torch.tensor([4.0]), mesh, [R])
        return clip_grad_norm_([sharded, replicated], 1).item(), replicated.grad.to_local().item()

    assert run_on_ranks(2, check) == [(5, pytest.approx(0.8))] * 2


def test_uneven_empty_and_plain_gradients_in_every_norm():
    shapes = [(5, 3), (1, 3), (2, 1), (3, 3), (), (4,)]
    placements = [[S0, S1], [S0, S0], [R, S1], [S1, R], [R, R], None]
    generator = torch.Generator().manual_seed(0)
    gradients = [torch.randn(shape, generator=generator) for shape in shapes]

    def check():
        mesh = init_device_mesh("cpu", (2, 2))
        for order in [2, 1, 3.5, 0, math.inf, "inf", -math.inf]:
            for limit, foreach in [(0.01, None), (0.01, False), (100, True)]:
                plain = [with_gradient(g) for g in gradients]
                ours = [
                    with_gradient(g, mesh, p) for g, p in zip(gradients, placements, strict=True)
                ]
                frozen = nn.Parameter(torch.ones(1))
                total = clip_grad_norm_(iter([*ours, frozen]), limit, order, foreach=foreach)
                assert type(total) is torch.Tensor
                torch.testing.assert_close(total, nn.utils.clip_grad_norm_(plain, limit, order))
                for p, q in zip(ours, plain, strict=True):
                    whole = p.grad.full_tensor() if isinstance(p, DTensor) else p.grad
                    torch.testing.assert_close(whole, q.grad)

    run_on_ranks(4, check)


def test_a_partial_gradient_is_summed_before_its_norm():
    def check():
        mesh = init_device_mesh("cpu", (2,))
        parameter = with_gradient(torch.zeros(2), mesh, [R])
        part = torch.tensor([[5.0, 1.0], [-2.0, 3.0]])[dist.get_rank()]
        parameter.grad = DTensor.from_local(part, mesh, [Partial()])
        return clip_grad_norm_(parameter, 1).item(), parameter.grad.full_tensor().tolist()

    assert run_on_ranks(2, check) == [(5, pytest.approx([0.6, 0.8]))] * 2


def test_a_nan_on_one_rank_is_seen_by_all():
    def check():
        mesh = init_device_mesh("cpu", (2,))
        for values in [[1.0, math.nan], [math.nan, 1.0]]:
            for order in [2, math.inf]:
                parameter = with_gradient(torch.tensor(values), mesh, [S0])
                with pytest.raises(RuntimeError, match="non-finite"):
                    clip_grad_norm_(parameter, 1, order, error_if_nonfinite=True)

    run_on_ranks(2, check)


def test_half_precision_does_not_overflow():
    parameter = with_gradient(torch.full((4,), 60000, dtype=torch.float16))
    assert clip_grad_norm_(parameter, 1000) == 120000
    assert parameter.grad.tolist() == pytest.approx([500] * 4, rel=2e-3)


def test_no_gradients():
    assert clip_grad_norm_([nn.Parameter(torch.ones(1))], 1) == 0

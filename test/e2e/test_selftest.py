"""`python -m autoshard selftest`, on two gloo ranks."""

import re
import subprocess
import sys

import cuda_kernels
import pytest
import torch

from autoshard._runtime import kernels_attention
from autoshard._selftest import kernels, selftest
from autoshard._verify.ranks import run_on_ranks


def test_it_passes_under_torchrun_and_prints_its_figures():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*torchrun, "-m", "autoshard", "selftest"]
    output = subprocess.run(
        command, check=True, timeout=900, stdout=subprocess.PIPE, text=True
    ).stdout
    assert (output.count(" ok\n"), output.splitlines()[-1]) == (14, "The numbers are right.")
    peaks = re.findall(r"^  [a-z ]+(?: +[\d.]+){2} +([\d.]+) +([\d.]+)$", output, re.M)
    ratios = [float(measured) / float(predicted) for predicted, measured in peaks]
    assert ratios == pytest.approx([1, 1, 1], abs=0.2)


def test_a_wrong_kernel_on_one_rank_fails_it_on_all(monkeypatch):
    def multiply(*args, **kwargs):
        return right(*args, **kwargs) * (1 + 0.001 * torch.distributed.get_rank())

    right = kernels.grouped_mm
    monkeypatch.setattr(kernels, "grouped_mm", multiply)
    monkeypatch.setattr(selftest, "join_ranks", lambda: None)
    monkeypatch.setattr(selftest, "_step", lambda *_: [(torch.ones(1), torch.ones(1))])
    monkeypatch.setattr(selftest, "_measure", lambda *_: [0] * 4)
    assert run_on_ranks(2, lambda: selftest.selftest(None, False)) == [False, False]


@pytest.mark.parametrize("kind", cuda_kernels.KINDS)
@pytest.mark.parametrize("name", [name for name in kernels.CHECKS if "attention" in name])
def test_its_checks_of_attention_pass_on_each_gpu_kernel(monkeypatch, name, kind):
    with cuda_kernels.on_the_cpu(monkeypatch, vars(kernels_attention), kind, "efficient") as calls:
        for actual, expected in kernels.CHECKS[name](torch.empty(0)):
            torch.testing.assert_close(actual, expected.float(), rtol=1e-4, atol=1e-4)
    assert calls

"""Measures a device's kernels, and solves the cost model's formula for the figures that give them.

That formula is `op + longer + serial_share * shorter`, of a kernel's arithmetic and its traffic.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from .timing import Probe, slowest, time_burst, time_probes

_DTYPES = torch.float32, torch.float64, torch.bfloat16, torch.float16
_THIN = 64  # the short side of a thin product
_CACHE_BYTES = 128 << 20  # more than a processor's caches hold
_LONGEST_PRODUCT_SECONDS = 0.005


class Work(NamedTuple):
    """Some kernels of one kind, with the FLOPs and bytes that the compiler counts for them."""

    run: Probe
    kernels: int
    flops: float
    traffic_bytes: float


class Kernels(NamedTuple):
    flops_per_second: dict[str, float]  # by the name of a type
    bytes_per_second: float
    op_seconds: float
    serial_share: float
    update_speed: float
    attention_speed: float
    convolution_speed: float


def _keep_cold(make: Callable[[], Work]) -> Work:
    """Takes copies of some work in turn, so that its tensors are out of cache, as in training."""
    first = make()
    count = min(int(_CACHE_BYTES / first.traffic_bytes), 15)
    runs = itertools.cycle([first.run, *(make().run for _ in range(count))])
    return first._replace(run=lambda: next(runs)())


def product(m: int, k: int, n: int, dtype: torch.dtype, device: torch.device) -> Work:
    """A linear layer's three products: forward, and for each gradient."""
    x, w, dy = (torch.randn(size, dtype=dtype, device=device) for size in ((m, k), (n, k), (m, n)))
    traffic = 3 * (x.nbytes + w.nbytes + dy.nbytes)
    return Work(lambda: (x @ w.T, dy @ w, dy.T @ x), 3, 6 * m * k * n, traffic)


def large_product(dtype: torch.dtype, device: torch.device) -> Work:
    """Grows with the device, which may be a thousand times slower in a type that it emulates."""
    size = 64
    while True:
        work = product(2 * size, size, size, dtype, device)
        seconds = min(time_burst(work.run, 1, device) for _ in range(3))
        if size == 8192 or slowest([seconds], device)[0] > _LONGEST_PRODUCT_SECONDS:
            return _keep_cold(functools.partial(product, 2 * size, size, size, dtype, device))
        size *= 2


def _elementwise(rows: int, dtype: torch.dtype, device: torch.device) -> Work:
    """The kernels that lie between a network's products, with their gradients."""
    x, y = torch.randn(2, rows, 1024, dtype=dtype, device=device)
    aten, weight = torch.ops.aten, torch.ones_like(x[0])

    def run() -> None:
        normal, mean, scale = aten.native_layer_norm(x + y, [1024], weight, weight, 1e-5)
        gradient = aten.gelu_backward(functional.gelu(normal) * y, normal)
        masks = [True] * 3
        aten.native_layer_norm_backward(gradient, x, [1024], mean, scale, weight, weight, masks)
        gradient.sum(0)

    return Work(run, 7, 0, (3 + 2 + 2 + 3 + 3 + 3 + 1) * x.nbytes)


def _update(rows: int, device: torch.device) -> Work:
    """A step of AdamW, which makes 20 passes over memory."""
    weights = [torch.randn(rows, 1024, device=device) for _ in range(8)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return Work(torch.optim.AdamW(weights).step, 8, 0, 20 * 8 * weights[0].nbytes)


def _attention(
    batch: int, length: int, head: int, dtype: torch.dtype, device: torch.device
) -> Work:
    q, k, v, gradient = torch.randn(4, batch, 4, length, head, dtype=dtype, device=device)
    inputs = [part.requires_grad_() for part in (q, k, v)]

    def run() -> None:
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        torch.autograd.grad(mixed, inputs, gradient)

    return Work(run, 2, 7 * q.numel() * length, 12 * q.nbytes)


def _convolution(batch: int, channels: int, dtype: torch.dtype, device: torch.device) -> Work:
    x, gradient = torch.randn(2, batch, channels, 28, 28, dtype=dtype, device=device)
    weight = torch.randn(channels, channels, 3, 3, dtype=dtype, device=device)
    inputs = x.requires_grad_(), weight.requires_grad_()

    def run() -> None:
        torch.autograd.grad(functional.conv2d(x, weight, padding=1), inputs, gradient)

    return Work(run, 2, 6 * x.numel() * channels * 9, 5 * x.nbytes + 3 * weight.nbytes)


def find_arithmetic_seconds(seconds: float, traffic_seconds: float, serial_share: float) -> float:
    """Inverts the formula, for a kernel that was chosen to be bound by its arithmetic."""
    return max(seconds - serial_share * traffic_seconds, seconds / (1 + serial_share))


def find_serial_share(seconds: float, arithmetic_seconds: float, traffic_seconds: float) -> float:
    shorter, longer = sorted((arithmetic_seconds, traffic_seconds))
    return min(max((seconds - longer) / shorter, 0), 1)


def training_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def measure_kernels(device: torch.device) -> Kernels:
    usual, on_gpu = training_dtype(device), device.type == "cuda"
    width = 8192 if on_gpu else 1024
    products = {str(dtype).removeprefix("torch."): dtype for dtype in _DTYPES}
    works = {name: large_product(dtype, device) for name, dtype in products.items()}
    sizes: dict[str, tuple[Callable[..., Work], tuple[int, ...]]] = {
        "thin": (product, (_THIN, width, width)),
        "elementwise": (_elementwise, (32768,) if on_gpu else (1024,)),
        "attention": (_attention, (16, 4096, 128) if on_gpu else (2, 512, 64)),
        "convolution": (_convolution, (128, 256) if on_gpu else (8, 64)),
    }
    for name, (make, size) in sizes.items():
        works[name] = _keep_cold(functools.partial(make, *size, usual, device))
    works["small"] = _elementwise(1, usual, device)
    works["update"] = _update(16384 if on_gpu else 1024, device)
    seconds = time_probes({name: work.run for name, work in works.items()}, device)

    op_seconds = seconds["small"] / works["small"].kernels
    # On a GPU, dispatch runs ahead of long kernels, so not all of it may be in their time.
    busy = {
        name: max(seconds[name] - work.kernels * op_seconds, seconds[name] / 2)
        for name, work in works.items()
    }
    bytes_per_second = works["elementwise"].traffic_bytes / busy["elementwise"]
    traffic = {name: work.traffic_bytes / bytes_per_second for name, work in works.items()}

    def find_rate(name: str, share: float) -> float:
        return works[name].flops / find_arithmetic_seconds(busy[name], traffic[name], share)

    # The large product's rate and the thin one's share depend on each other, but only a little.
    large, share = str(usual).removeprefix("torch."), 0.5
    for _ in range(8):
        arithmetic = works["thin"].flops / find_rate(large, share)
        share = find_serial_share(busy["thin"], arithmetic, traffic["thin"])
    rate = functools.partial(find_rate, share=share)
    speeds = rate("attention") / rate(large), rate("convolution") / rate(large)
    rates = {name: rate(name) for name in products}
    return Kernels(
        rates, bytes_per_second, op_seconds, share, traffic["update"] / busy["update"], *speeds
    )

"""Checks numbers against one device, and then prints predicted beside measured time and memory.

Only a wrong number fails it. A prediction that is far out calls for `calibrate`.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from .._calibrate.timing import slowest, time_burst
from .._grid import local_part
from .._run.parallel import parallelize
from .._runtime.launch import join_ranks
from .._shards import gather_whole
from .kernels import CHECKS, Pairs
from .memory import measure_peak
from .model import Block, Decoder, Sizes

# Its vocabulary is a prime, so that some shards are uneven on any mesh.
_SMALL = Sizes(layers=2, heads=4, head_size=8, vocabulary=101, length=16, rows=2)
_LARGE = {"cpu": Sizes(2, 4, 64, 1024, 128, 4), "cuda": Sizes(4, 16, 128, 32000, 2048, 2)}
# Of a tensor's largest magnitude.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 5e-2}
_ROUNDS = 5

_PLANS: dict[str, dict[str, Any]] = {
    "data parallel": {"place": {"*.weight": "R", "*.bias": "R"}},
    "fully sharded": {"place": {"*.weight": "S(0)"}, "tags": {Block: "fully_shard"}},
    "searched plan": {},
}


def selftest(cluster: str | None, compiles: bool) -> bool:
    """Tells on every rank whether the numbers are right on all."""
    join_ranks()
    on_gpu = dist.get_backend() == "nccl"
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    mesh = init_device_mesh(device.type, (dist.get_world_size(),), mesh_dim_names=("dp",))
    name = torch.cuda.get_device_name() if on_gpu else "CPU"
    _say(f"{mesh.size()} x {name}, {dist.get_backend()}, PyTorch {torch.__version__}")
    settings = {"cluster": cluster, "compile": compiles, "batch_axis": "dp", "fallback": False}

    _say(f"\n{'against one device':46}{'error':>8}{'allowed':>9}")
    is_right = True
    for label, dtype, pairs in _compute(mesh, device, settings):
        (error,) = slowest([max(_find_error(*pair) for pair in pairs)], device)
        verdict = "ok" if error <= _TOLERANCES[dtype] else "FAILED"
        is_right &= verdict == "ok"
        label = f"{label}, {str(dtype).removeprefix('torch.')}"
        _say(f"  {label:44}{error:8.0e}{_TOLERANCES[dtype]:9.0e}  {verdict}")

    rows = {label: _measure(mesh, device, {**settings, **plan}) for label, plan in _PLANS.items()}
    _say(f"\n{'':18}{'step, ms':>20}{'peak, MiB':>20}\n{'':18}{' predicted  measured' * 2}")
    for label, figures in rows.items():
        _say(f"  {label:16}{''.join(f'{x:10.1f}' for x in figures)}")
    _say("\nThe numbers are right." if is_right else "\nSome numbers are wrong.")
    dist.destroy_process_group()
    return is_right


def _say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def _find_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    error = (actual.double() - expected).abs().max() / expected.abs().max()
    return float(error.nan_to_num(torch.inf))


def _compute(
    mesh: DeviceMesh, device: torch.device, settings: dict[str, Any]
) -> Iterator[tuple[str, torch.dtype, Pairs]]:
    for dtype in _TOLERANCES:
        for label, check in CHECKS.items():
            torch.manual_seed(0)
            yield label, dtype, check(torch.empty(0, dtype=dtype, device=device))
    drawn = {f"random plan {seed}": {"random_plan": seed} for seed in (1, 2)}
    for label, options in {**_PLANS, **drawn}.items():
        yield label, torch.float32, _step(mesh, device, torch.float32, {**settings, **options})
    options = {**settings, **_PLANS["fully sharded"]}
    yield "fully sharded, autocast", torch.bfloat16, _step(mesh, device, torch.bfloat16, options)


def _build(sizes: Sizes, rows: int, device: torch.device) -> tuple[Decoder, torch.Tensor]:
    """Every rank makes the same model, and the same tokens and labels."""
    torch.manual_seed(0)
    batch = torch.randint(sizes.vocabulary, (2, rows, sizes.length))
    return Decoder(sizes).to(device), batch.to(device)


def _step(
    mesh: DeviceMesh, device: torch.device, dtype: torch.dtype, options: dict[str, Any]
) -> Pairs:
    """Returns the loss and the gradients."""
    plain, whole = _build(_SMALL, _SMALL.rows * mesh.size(), device)
    mine = whole.chunk(mesh.size(), 1)[dist.get_rank()].contiguous().unbind()
    with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        sharded = parallelize(copy.deepcopy(plain), mine, mesh, **options)
        losses = sharded(*mine), plain(*whole)
    for loss in losses:
        loss.backward()
    parameters: Any = zip(sharded.parameters(), plain.parameters(), strict=True)
    pairs = [(gather_whole(ours.grad), theirs.grad) for ours, theirs in parameters]
    return [(losses[0].detach(), losses[1].detach()), *pairs]


def _measure(mesh: DeviceMesh, device: torch.device, options: dict[str, Any]) -> list[float]:
    """Returns the predicted and the measured step, and the same of the peak, on the worst rank."""
    sizes = _LARGE[device.type]
    plain, tokens = _build(sizes, sizes.rows, device)
    batch, dtype = tokens.unbind(), torch.bfloat16 if device.type == "cuda" else torch.float32
    model: Any = parallelize(plain.to(dtype), batch, mesh, optimizer="adamw", **options)
    optimizer = torch.optim.AdamW(model.parameters(), fused=options["compile"] or None)

    def step() -> None:
        model(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    seconds = min(time_burst(step, 2, device) for _ in range(_ROUNDS))
    state = [x for each in optimizer.state.values() for x in each.values()]
    held = sum(local_part(x).nbytes for x in (*model.parameters(), *state, *batch))
    seconds, peak = slowest([seconds, held + measure_peak(step, device)], device)
    plan = model.plan
    return [1e3 * plan["step_seconds"], 1e3 * seconds, plan["peak_bytes"] / 2**20, peak / 2**20]

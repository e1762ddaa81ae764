"""Measures what sizes that vary cost, in CPU seconds on the first of two gloo ranks.

The model is a deep and narrow Llama, and each batch has a length of its own. A launch is all that
a job pays, after its imports, beyond what its first steps cost once their lengths are known. The
second launch finds the first one's programs on disk.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from recording import build_llama, cpu_seconds
from torch.distributed.device_mesh import init_device_mesh

from autoshard import parallelize

FIRST_LENGTH = 24
FIRST_STEPS = 2  # The second length is the one that makes the sizes vary.
SETTLING_STEPS = 3  # These record their backward passes, to check the formulas of their sizes.


def make_batch(rows: int, length: int) -> dict[str, Any]:
    ids = torch.randint(256, (rows, length))
    return {"input_ids": ids, "labels": ids, "use_cache": False}


def measure(layers: int, rows: int, rounds: int) -> dict[str, float]:
    torch.manual_seed(0)
    mesh, model = init_device_mesh("cpu", (2,), mesh_dim_names=("dp",)), build_llama(layers)

    def time_step(length: int) -> float:
        start = cpu_seconds()
        model(**make_batch(rows, length)).loss.backward()
        model.zero_grad()
        return cpu_seconds() - start

    start = cpu_seconds()
    parallelize(model, (), mesh, make_batch(rows, FIRST_LENGTH), fallback=False)
    ready = cpu_seconds() - start
    lengths = range(FIRST_LENGTH, FIRST_LENGTH + FIRST_STEPS + SETTLING_STEPS + rounds)
    new, known = zip(*((time_step(n), time_step(n)) for n in lengths), strict=True)
    ratios = [a / b for a, b in zip(new, known, strict=True)]
    return {
        "ready to step, s": ready,
        "launch, s": ready + sum(new[:FIRST_STEPS]) - sum(known[:FIRST_STEPS]),
        "step, s": statistics.median(known),
        "next lengths / known": statistics.median(ratios[FIRST_STEPS:-rounds]),
        "later lengths / known": statistics.median(ratios[-rounds:]),
    }


def serve(rank: int, run: Callable[[], Any], folder: str, results: Any) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    result = run()
    dist.destroy_process_group()
    if rank == 0:
        results.put(result)


def launch(run: Callable[[], Any]) -> Any:
    """Starts new processes, as torchrun does. Forked ones would pay for each page they touch."""
    results = multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(serve, (run, folder, results), 2)  # type: ignore[attr-defined]
    return results.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 32, "rows": 4, "rounds": 9}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    run = functools.partial(measure, **vars(parser.parse_args()))
    with tempfile.TemporaryDirectory() as os.environ["AUTOSHARD_CACHE"]:
        first, second = launch(run), launch(run)
    print(f"{'':24}{'first':>8}{'second':>8}")
    for name in first:
        print(f"{name:24}{first[name]:8.2f}{second[name]:8.2f}")


if __name__ == "__main__":
    main()

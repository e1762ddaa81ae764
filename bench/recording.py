"""Measures what recording costs, in CPU seconds on the first of two gloo ranks.

The model is a deep and narrow Llama, so that nearly all the time goes to the number of its ops.
"""

import argparse
import copy
import functools
import os
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from transformers import LlamaConfig, LlamaForCausalLM

from autoshard import parallelize
from autoshard._run.program import Program
from autoshard._verify.ranks import run_on_ranks


def cpu_seconds() -> float:
    """Of this process, and of the compiler's runs."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(function: Callable[[], Any], seconds: list[float]) -> Any:
    start = time.thread_time()
    result = function()
    seconds.append(time.thread_time() - start)
    return result


def build_llama(layers: int) -> Any:
    sizes = {"hidden_size": 64, "intermediate_size": 172, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=256, num_hidden_layers=layers, **sizes))


def measure(layers: int, rows: int, length: int, rounds: int) -> dict[str, float]:
    torch.manual_seed(0)
    plain = build_llama(layers)
    ids, model = torch.randint(256, (rows, length)), copy.deepcopy(plain)
    batch = {"input_ids": ids, "labels": ids, "use_cache": False}
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("dp",))

    start = cpu_seconds()
    model = parallelize(model, (), mesh, batch, fallback=False)
    ready = cpu_seconds()
    model(**batch).loss.backward()
    stepped = cpu_seconds()

    eager: list[float] = []
    calls: list[float] = []
    programs: list[float] = []
    forward = Program.forward
    Program.forward = lambda *args: timed(lambda: forward(*args), programs)  # type: ignore[method-assign]
    for _ in range(rounds):
        timed(lambda: plain(**batch), eager).loss.backward()
        timed(lambda: model(**batch), calls).loss.backward()
    recording = [call - program for call, program in zip(calls, programs, strict=True)]
    return {
        "ready to step, s": ready - start,
        "first step, s": stepped - ready,
        "eager forward, ms": 1e3 * statistics.median(eager),
        "recording, ms": 1e3 * statistics.median(recording),
        "recording / eager": statistics.median(
            a / b for a, b in zip(recording, eager, strict=True)
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 32, "rows": 4, "length": 32, "rounds": 15}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    torch.set_num_threads(1)
    os.environ["AUTOSHARD_CACHE"] = "off"
    run = functools.partial(measure, **vars(parser.parse_args()))
    for name, value in run_on_ranks(2, run, 600)[0].items():
        print(f"{name:20}{value:8.2f}")


if __name__ == "__main__":
    main()

"""Measures the memory and time that a meta Llama of 1.1B parameters takes to come up on four ranks.

Usage: scripts/python bench/initialize.py [--checkpoint PATH]

Memory is the peak resident size of each rank above its size just before, as Linux reports it. The
exit status is 1 if a rank holds more than 40% of the model.
"""

import argparse
import re
import sys
import time
from pathlib import Path

import torch
from torch.distributed.device_mesh import init_device_mesh
from transformers import LlamaConfig, LlamaForCausalLM

from autoshard._state.initialize import materialize
from autoshard._verify.ranks import run_on_ranks

RANKS = 4
LARGEST_SHARE = 0.4


def read_status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) * 1024


def bring_up(model: torch.nn.Module, checkpoint: Path | None) -> tuple[int, float]:
    mesh = init_device_mesh("cpu", (RANKS,))
    placements = {name: "S(0)" for name, _ in model.named_parameters()}
    idle_bytes, start = read_status_bytes("VmRSS"), time.perf_counter()
    materialize(model, mesh, placements, checkpoint)
    return read_status_bytes("VmHWM") - idle_bytes, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--checkpoint", type=Path, help="weights in the shapes of TinyLlama")
    checkpoint = parser.parse_args().checkpoint
    torch.set_num_threads(1)
    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
    )
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    model_bytes = sum(parameter.nbytes for parameter in model.parameters())
    print(f"{model.num_parameters() / 1e9:.2f}B parameters, {model_bytes / 2**20:.0f} MiB")
    results = run_on_ranks(RANKS, lambda: bring_up(model, checkpoint), timeout_seconds=600)
    for rank, (peak_bytes, seconds) in enumerate(results):
        share = peak_bytes / model_bytes
        print(f"rank {rank}: {peak_bytes / 2**20:.0f} MiB, {share:.1%} of it, in {seconds:.1f} s")
    return int(max(results)[0] > LARGEST_SHARE * model_bytes)


if __name__ == "__main__":
    sys.exit(main())

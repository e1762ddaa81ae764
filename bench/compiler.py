"""Runs autoshard-opt on the full-size graphs, for the planning benchmarks."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
MESHES = {
    "gpt2": "dp=8",
    "llama3-8b": "dp=8,tp=8",
    "llama3-70b": "dp=16,tp=8",
    "llama3-405b": "dp=16,cp=4,tp=8",
    "deepseek-v3": "dp=16,ep=32",
}
LLAMAS = [name for name in MESHES if name.startswith("llama")]
GIB = 2**30
NO_FIT = 3


@dataclass
class Run:
    """One run of the compiler. A plan that does not fit has no output."""

    output: str
    errors: str
    seconds: float
    cpu_seconds: float
    megabytes: float

    @property
    def plan(self) -> dict[str, Any]:
        plan: dict[str, Any] = json.loads(self.output)
        return plan


def compile_graph(path: Path, *options: str) -> Run:
    """Times the whole command, and takes its peak resident size."""
    with tempfile.TemporaryDirectory() as folder:
        output, usage = Path(folder) / "output", Path(folder) / "usage"
        # A child's peak would start from this process's own, so a small parent measures it.
        command = ["time", "-qf", "%M", "-o", usage, ROOT / "build/bin/autoshard-opt", path]
        before, start = os.times(), time.perf_counter()
        result = subprocess.run(
            [*map(str, command), *options, "-o", str(output)], capture_output=True, text=True
        )
        seconds, after = time.perf_counter() - start, os.times()
        if result.returncode not in (0, NO_FIT):
            raise SystemExit(result.stderr)
        cpu = sum(after[2:4]) - sum(before[2:4])
        text = output.read_text() if output.exists() else ""
        return Run(text, result.stderr, seconds, cpu, int(usage.read_text()) * 1024 / 1e6)

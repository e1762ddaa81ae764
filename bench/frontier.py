"""Plans published jobs with pipelines: scripts/python bench/frontier.py [JOB ...].

Each is planned with its published layout, and then with nothing but its count of devices.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from compiler import compile_graph
from graphs import add_folder_option, archive


class Job(NamedTuple):
    devices: int
    layout: str
    measured_seconds: float


# From NVIDIA's dgxc-benchmarking, but for the steps that are derived from TFLOP/s a GPU. Those are
# 405B's, from the 430 and 380 in "The Llama 3 Herd of Models", the second with causal attention
# counted as half; GPT's, from Megatron-LM's 433; and Mixtral's, from Megatron-MoE-ModelZoo's 445.
JOBS = {
    "llama3-8b-128x8k": Job(8, "--mesh=dp=4,cp=2 --microbatches=32", 12.27),
    "llama3-70b-128x8k": Job(
        64,
        "--mesh=pp=4,dp=2,cp=2,tp=4 --pipeline=pp --stages=20 --schedule=interleaved "
        "--microbatches=64",
        14.66,
    ),
    "llama3-405b-2048x8k": Job(
        8192, "--mesh=pp=16,dp=64,tp=8 --pipeline=pp --schedule=interleaved", 12.3
    ),
    "llama3-405b-128x128k": Job(
        16384, "--mesh=pp=16,dp=8,cp=16,tp=8 --pipeline=pp --schedule=interleaved", 10.9
    ),
    "deepseek-v3-8192x4k": Job(
        1024,
        "--mesh=pp=16,dp=32,tp=2 --pipeline=pp --schedule=1f1b --microbatches=256 "
        "--place=*.experts.*_proj=R,S(0),S(0)",
        52.0,
    ),
    "nemotron4-340b-64x4k": Job(
        256, "--mesh=pp=8,dp=4,tp=8 --pipeline=pp --schedule=interleaved --microbatches=16", 4.36
    ),
    "gpt-177b-1152x4k": Job(
        2304, "--mesh=pp=6,dp=48,tp=8 --pipeline=pp --schedule=interleaved", 5.3
    ),
    "mixtral-8x22b-256x4k": Job(
        128,
        "--mesh=pp=8,dp=8,tp=2 --pipeline=pp --stages=56 --schedule=interleaved --microbatches=32",
        4.5,
    ),
    "grok1-1024x8k": Job(
        512,
        "--mesh=pp=8,dp=8,cp=2,tp=4 --pipeline=pp --stages=64 --schedule=interleaved "
        "--microbatches=128",
        15.93,
    ),
}


def report(name: str, folder: Path) -> None:
    job, path = JOBS[name], archive(name, folder)
    common = "--optimizer=adamw+master", "--fused", "--emit=json"
    layouts = {"published": job.layout, "searched": f"--devices={job.devices} --pipeline=auto"}
    for label, layout in layouts.items():
        run = compile_graph(path, *layout.split(), *common)
        line = f"{name:21} {label:10} {run.seconds:7.1f} {run.megabytes:6.0f}"
        if not run.output:
            print(line, run.errors, flush=True)
            continue
        plan = run.plan
        print(
            f"{line} {plan['step_seconds']:7.2f}"
            f" {plan['step_seconds'] / job.measured_seconds - 1:+9.1%}  {plan['mesh']},"
            f" {len(plan['stages'])} stages, {plan['microbatches']} microbatches",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    add_folder_option(parser)
    options = parser.parse_args()
    print("Measured time and memory of the command; its predicted step, against the published run")
    print(f"{'job':21} {'layout':10} seconds     MB  step s  over run")
    for name in options.jobs:
        report(name, options.corpus)


if __name__ == "__main__":
    main()

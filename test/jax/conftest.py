"""The tests of StableHLO and JAX run on four CPU devices, in a process that has no PyTorch."""

import os

# Compiling takes nearly all the time, at about 25 ms for each kernel even so.
os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"
    " --xla_llvm_disable_expensive_passes=true"
)
os.environ["JAX_PLATFORMS"] = "cpu"


def pytest_addoption(parser):
    parser.addoption(
        "--random-plans",
        type=int,
        metavar="N",
        help="run each step on both meshes with the searched plan and N random ones, and every "
        "strategy of each rule on both meshes",
    )

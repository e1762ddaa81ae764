"""Run as: lit test/lit -Dbuild=DIRECTORY."""

import re
import subprocess
from pathlib import Path

import lit.formats

config = globals()["config"]
parameters = globals()["lit_config"].params

here = Path(__file__).parent
build = Path(parameters.get("build", here.parent.parent / "build")).resolve()
llvm = Path(parameters.get("llvm", "/usr/lib/llvm-22"))

config.name = "autoshard"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(here)
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = f"{build / 'bin'}:{llvm / 'bin'}:{config.environment['PATH']}"
# A sanitizer's report must not pass for the exit status of bad input.
config.environment["ASAN_OPTIONS"] = "abort_on_error=1"
config.environment["UBSAN_OPTIONS"] = "abort_on_error=1"

# A sanitized plugin needs its runtime to be loaded first. mlir-opt's own leaks are not ours.
plugin = build / "lib" / "libautoshard-plugin.so"
libraries = subprocess.run(["ldd", plugin], capture_output=True, text=True).stdout
runtime = re.search(r"/\S*/libasan\.so\S*", libraries)
preload = (
    f"env LD_PRELOAD={runtime[0]} ASAN_OPTIONS=abort_on_error=1:detect_leaks=0 " if runtime else ""
)
config.substitutions += [("%plugin", str(plugin)), ("%mlir-opt", f"{preload}mlir-opt")]

# The runtime library is built only where there is MPI.
library = build / "lib" / "libautoshard-runtime.so"
if library.exists() and not runtime:
    config.available_features.add("mpi")
mpirun = (
    "mpirun --quiet --allow-run-as-root --oversubscribe --bind-to none"
    " --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
)
config.substitutions += [
    ("%mpirun", mpirun),
    ("%runtime", f"{library},{llvm / 'lib' / 'libmlir_c_runner_utils.so'}"),
]

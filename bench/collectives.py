"""Compares predicted collective times with published nccl-tests timings.

Each row of nccl/timings.csv is priced by the C cost model on its GPU's preset. A row that uses
part of each node runs on a mesh with a spare axis between the nodes and its GPUs. Polaris has its
own network, so it gets a cluster file.
"""

import argparse
import csv
import functools
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROBE = ROOT / "build/bin/hardware-probe"
# nccl-tests rounds a size down to a multiple of the ranks, so "32 MiB" can be a little less.
LARGE_BYTES = 0.99 * (32 << 20)
TARGET_ERROR = 0.2
POLARIS = """<cluster version="1" preset="a100-40gb">
  <network cards="2" gb-per-second="25"/> <nodes devices="4"/>
</cluster>"""


@functools.cache
def predict(cluster: str, mesh: str, size: str) -> dict[str, float]:
    """Returns the seconds of each kind of collective."""
    command = [str(PROBE), "collectives", cluster, mesh, "nodes,gpus", size]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    lines = (line.split() for line in result.stdout.splitlines())
    return {kind: float(seconds) for kind, seconds in lines}


def is_polaris(row: dict[str, str]) -> bool:
    return row["network"].startswith("slingshot")


def relative_error(row: dict[str, str], polaris_file: Path) -> float:
    nodes, gpus = int(row["nodes"]), int(row["gpus_per_node"])
    cluster, spare = (str(polaris_file), 1) if is_polaris(row) else (row["gpu"], 8 // gpus)
    seconds = predict(cluster, f"nodes={nodes},spare={spare},gpus={gpus}", row["bytes"])
    kind = row["collective"].replace("alltoall", "all_to_all")
    return seconds[kind] * 1e6 / float(row["microseconds"]) - 1


def summarise(errors: list[float]) -> str:
    if not errors:
        return f"{0:6}{'-':>8}{'-':>8}"
    return f"{len(errors):6}{statistics.median(map(abs, errors)):8.1%}{max(errors, key=abs):+8.0%}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds nccl/timings.csv")
    timings = parser.parse_args().data / "nccl/timings.csv"
    if not timings.is_file():
        parser.error(f"{timings} does not exist")
    subprocess.run([ROOT / "scripts/build", PROBE.name], check=True)

    large: dict[str, list[float]] = defaultdict(list)
    small: dict[str, list[float]] = defaultdict(list)
    overall = "all but Polaris"
    with tempfile.TemporaryDirectory() as folder, timings.open(newline="") as file:
        polaris_file = Path(folder, "polaris.xml")
        polaris_file.write_text(POLARIS)
        for row in csv.DictReader(file):
            name = f"{row['gpu']} {row['nodes']} x {row['gpus_per_node']}"
            errors = large if int(row["bytes"]) >= LARGE_BYTES else small
            labels = [f"{name} (Polaris)"] if is_polaris(row) else [name, overall]
            for label in [*labels, "all"]:
                errors[label].append(relative_error(row, polaris_file))

    print(f"{'':22}{'32 MiB and more':>22}{'smaller':>22}")
    print(f"{'nodes x GPUs':22}" + f"{'rows':>6}{'median':>8}{'worst':>8}" * 2)
    for label in sorted(large.keys() | small.keys()):
        print(f"{label:22}{summarise(large[label])}{summarise(small[label])}")
    medians = (statistics.median(map(abs, errors["all"])) for errors in (large, small))
    return int(max(medians) >= TARGET_ERROR)


if __name__ == "__main__":
    raise SystemExit(main())

"""Prints the figures that autoshard takes from each NCCL or hwloc file in a topology/ folder.

The C reader converts each file to our own cluster format, and the table comes from that. Its notes
follow, to tell what the file says from what a preset filled in.
"""

import argparse
import subprocess
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
PROBE = ROOT / "build/bin/hardware-probe"
ROW = "{:28}{:>16}{:>18}{:>12}{:>22}"


def describe(path: Path, document: str) -> str:
    parts = {element.tag: element.attrib for element in ElementTree.fromstring(document)}
    link, pcie, card = (float(parts[tag]["gb-per-second"]) for tag in ("link", "pcie", "network"))
    cards = int(parts["network"]["cards"])
    gpus = f"{parts['nodes']['devices']} x {parts['device']['name']}"
    network = f"{cards} x {card:.4g} = {cards * card:.4g}"
    return ROW.format(path.name, gpus, f"{link:.4g}", f"{pcie:.4g}", network)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds topology/*.xml")
    folder = parser.parse_args().data / "topology"
    paths = sorted(folder.glob("*.xml"))
    if not paths:
        parser.error(f"{folder} holds no XML files")
    subprocess.run([ROOT / "scripts/build", PROBE.name], check=True)

    print(ROW.format("file", "GPUs", "GPU to GPU GB/s", "PCIe GB/s", "network GB/s"))
    results = []
    for path in paths:
        command = [str(PROBE), "cluster", path.name]
        results.append(subprocess.run(command, cwd=folder, capture_output=True, text=True))
        if results[-1].returncode == 0:
            print(describe(path, results[-1].stdout))
    for result in results:
        print(f"\n{result.stderr}", end="")
    return int(any(result.returncode for result in results))


if __name__ == "__main__":
    raise SystemExit(main())

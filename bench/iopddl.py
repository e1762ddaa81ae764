"""Runs autoshard-solve on the IOPDDL contest's instances and scores its answers.

The folder holds each instance as NAME.json.gz, the scorer score.py, and a table in SOURCES.md of
time limits and best costs. An instance scores the best cost of any team over ours, or 0 if the
answer is invalid or late.
"""

import argparse
import gzip
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOLVE = ROOT / "build/bin/autoshard-solve"
ROW = "{:10}{:>9}{:>9}{:>7}{:>16}{:>16}{:>16}{:>8}"


def read_table(folder: Path) -> dict[str, tuple[float, int]]:
    """Returns each instance's time limit and best cost."""
    rows = re.findall(
        r"^\| (\w+) \| \d+ \| (\d+) \| (\d+) \|", (folder / "SOURCES.md").read_text(), re.MULTILINE
    )
    return {name: (float(limit), int(best)) for name, limit, best in rows}


def run_instance(folder: Path, name: str, limit_seconds: float, best: int) -> float:
    """Prints one row and returns the instance's score."""
    with tempfile.NamedTemporaryFile(suffix=".json") as problem:
        with gzip.open(folder / f"{name}.json.gz") as packed:
            shutil.copyfileobj(packed, problem)
        problem.flush()
        start = time.monotonic()
        answer = subprocess.check_output([SOLVE, problem.name, str(limit_seconds)], text=True)
        seconds = time.monotonic() - start
        scored = subprocess.run(
            [sys.executable, folder / "score.py", problem.name],
            input=answer,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
    valid = scored.returncode == 0 and seconds <= limit_seconds
    cost = scored.stdout.strip()
    score = best / int(cost) if valid else 0.0
    bound = re.search(r"bound (\d+)", answer)
    times = (f"{limit_seconds:g}", f"{seconds:.1f}")
    costs = (cost or "-", bound[1] if bound else "-", best)
    print(ROW.format(name, *times, "yes" if valid else "no", *costs, f"{score:.4f}"), flush=True)
    return score


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the instances")
    parser.add_argument("--seconds", type=float, help="use this in place of each contest limit")
    arguments = parser.parse_args()
    if not (arguments.folder / "SOURCES.md").is_file():
        parser.error(f"{arguments.folder} has no SOURCES.md; name the folder of instances")

    print(ROW.format("instance", "limit s", "took s", "valid", "cost", "bound", "best", "score"))
    scores = [
        run_instance(arguments.folder, name, arguments.seconds or limit_seconds, best)
        for name, (limit_seconds, best) in read_table(arguments.folder).items()
    ]
    print(f"mean score {sum(scores) / len(scores):.4f}")
    return 0 if all(scores) else 1


if __name__ == "__main__":
    sys.exit(main())

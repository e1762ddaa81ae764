#!/usr/bin/env python3
"""Fails if a C file includes a header of a later layer: scripts/check-layers.py [ROOT]"""

import re
import sys
from pathlib import Path

# Lowest first. A file may include the headers of its own layer and of those before it.
LAYERS = [
    "include",
    *(f"lib/{name}" for name in ["support", "sharding", "cluster", "cost", "schedule"]),
    *(f"lib/{name}" for name in ["solver", "search"]),
    *(
        f"dialect/{name}"
        for name in ["autoshard", "aten", "linalg", "scf", "stablehlo", "stablehlo", "custom"]
    ),
    "dialect/vocabularies.c",
    *(
        f"passes/{name}"
        for name in ["analysis", "import", "tag", "microbatch", "stage", "propagate"]
    ),
    "passes/partition",
    *(f"passes/{name}" for name in ["schedule", "lower", "emit", "plan_file", "explain"]),
    "passes/pipeline",
    "tools/common",
    *(f"tools/autoshard-{name}" for name in ["solve", "opt", "run"]),
]
INCLUDE = re.compile(r'^#include ["<](.*)[">]', re.MULTILINE)


def find_layer(path):
    return next((i for i, layer in enumerate(LAYERS) if Path(path).is_relative_to(layer)), None)


def list_faults(root):
    for path in sorted(
        p for top in {n.split("/")[0] for n in LAYERS} for p in (root / top).rglob("*")
    ):
        if path.suffix not in (".c", ".h", ".cpp"):
            continue
        name = path.relative_to(root)
        if (layer := find_layer(name)) is None:
            yield f"{name}: error: it is in no layer"
            continue
        for header in INCLUDE.findall(path.read_text()):
            if name.parts[0] == "lib" and header.startswith("mlir"):
                yield f"{name}: error: it includes {header}, but lib/ knows no MLIR"
            elif (find_layer(header) or 0) > layer:
                yield f"{name}: error: it includes {header}, which is in a later layer"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
    sys.exit("\n".join(list_faults(root)) or 0)

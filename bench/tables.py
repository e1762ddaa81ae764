"""Plans a recommender with 500 GB of embedding tables: scripts/python bench/tables.py."""

import collections
import itertools
import tempfile
from pathlib import Path

import torch
from compiler import GIB, compile_graph
from torch import nn

import autoshard

WIDTH, DENSE_FEATURES, BATCH, IDS_PER_BAG = 128, 13, 65536, 4
TABLE_COUNT, TOTAL_BYTES = 26, 500e9


def table_rows() -> list[int]:
    """Each table has about twice the rows of the last, from a dozen to half a billion."""
    shares = [2.0**index for index in range(TABLE_COUNT)]
    return [round(TOTAL_BYTES / 4 / WIDTH * share / sum(shares)) for share in shares]


def mlp(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    layers = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Dlrm(nn.Module):
    def __init__(self, rows: list[int]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(count, WIDTH, mode="sum") for count in rows)
        self.bottom = mlp(DENSE_FEATURES, 512, 256, WIDTH)
        self.top = mlp((len(rows) + 1) ** 2 + WIDTH, 1024, 1024, 512, 256, 1)

    def forward(self, dense: torch.Tensor, ids: torch.Tensor, clicks: torch.Tensor) -> torch.Tensor:
        features = [self.bottom(dense), *(table(ids[i]) for i, table in enumerate(self.tables))]
        stacked = torch.stack(features, 1)
        pairs = (stacked @ stacked.transpose(1, 2)).flatten(1)
        logits = self.top(torch.cat([features[0], pairs], 1)).squeeze(1)
        return nn.functional.binary_cross_entropy_with_logits(logits, clicks)


def main() -> None:
    with torch.device("meta"):
        model = Dlrm(table_rows())
        ids = torch.empty(TABLE_COUNT, BATCH, IDS_PER_BAG, dtype=torch.int64)
        inputs = torch.empty(BATCH, DENSE_FEATURES), ids, torch.empty(BATCH)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dlrm.pt2"
        torch.export.save(autoshard.trace(model, inputs), path)
        for mesh in ("x=16", "node=2,gpu=8"):
            for optimizer in ("rowwise_adagrad", "adam"):
                options = ["--mesh", mesh, "--optimizer", f"tables.*={optimizer}", "--emit=json"]
                run = compile_graph(path, *options)
                print(f"{mesh}, {optimizer}: planned in {run.seconds:.2f} s")
                if not run.output:
                    print("  refused:", run.errors.splitlines()[0].partition("error: ")[2])
                    continue
                plan = run.plan
                ways = collections.Counter(
                    text for name, text in plan["placements"].items() if name.startswith("tables.")
                )
                print(f"  {plan['peak_bytes'] / GIB:.1f} GiB, {plan['step_seconds']:.4f} s a step")
                print(f"  tables: {dict(ways)}; ops with no rule: {plan['unsharded_ops']}")


if __name__ == "__main__":
    main()

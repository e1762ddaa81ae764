"""Random graphs under random plans agree with PyTorch. AUTOSHARD_SWEEP=1 runs 10,000 of them."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))

import random_graphs

GRAPHS = 10_000 if os.environ.get("AUTOSHARD_SWEEP") else 400


@pytest.mark.parametrize("seed", range(1, 1 + GRAPHS // random_graphs.GRAPHS_PER_BATCH))
@pytest.mark.parametrize("sizes_vary", [False, True])
def test_a_batch_of_graphs(seed, sizes_vary):
    assert not (faults := random_graphs.find_faults(seed, sizes_vary)), "\n".join(faults)

"""Lowered programs: their predictions, and their numbers on the transport that NCCL gets."""

import nccl
import pytest

from autoshard._compile.compiler import run_compiler
from autoshard._verify.verify import verify_programs

# Even and uneven shards, buckets, units and every kind of collective.
PLANS = [
    ["--mesh", mesh, "--random-plan", str(seed), *tags]
    for mesh in ("x=3", "a=2,b=2")
    for seed, tags in [(1, []), (2, []), (3, ["--tag", "fully_shard=class:CausalBlock"])]
]


@pytest.mark.parametrize("options", PLANS, ids=" ".join)
def test_lowering_changes_no_prediction(archive, options):
    path, passes = archive("causal.train"), ["--autoshard-pipeline", "--autoshard-lower"]
    lowered = run_compiler(path, [*options, *passes, "--emit=json"])[0]
    assert lowered == run_compiler(path, [*options, "--emit=json"])[0]


def test_programs_are_right_on_the_transport_of_nccl(archive, monkeypatch):
    path = archive("causal.train")
    texts = [run_compiler(path, [*options, "--emit=python"])[0] for options in PLANS]
    for kind in "all_gather", "all_reduce", "reduce_scatter", "all_to_all":
        assert all(f"mesh.{kind}(" in "".join(texts[first : first + 3]) for first in (0, 3))
    nccl.imitate(monkeypatch)
    assert list(verify_programs((path, text) for text in texts)) == [[]] * len(texts)

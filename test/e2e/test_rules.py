"""Runs every strategy of every row of the ATen table. The checker and samples are in test/rules."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))

import checker
import samples

ROWS = checker.list_rows()
TABLES = list(dict.fromkeys(row.table for row in ROWS))


def calls_of(table, only_local_forms=False):
    rows = [r for r in ROWS if r.table == table and (r.has_local_form or not only_local_forms)]
    return [call for row in rows for name in row.names for call in samples.find(name, table)]


def test_every_op_has_one_row_and_a_sample():
    names = [name for row in ROWS for name in row.names]
    assert [name for name in names if names.count(name) > 1] == []
    assert [n for row in ROWS for n in row.names if not samples.find(n, row.table)] == []


@pytest.mark.parametrize("table", TABLES)
def test_every_dimension_splits_or_has_a_reason(table):
    assert not (faults := checker.find_unsplit(calls_of(table))), "\n".join(faults)


# Sizes that split are 4, 6 and 8: even on two ranks, mostly uneven on three, and with empty shards
# on five.
@pytest.mark.parametrize("mesh", ["x=2", "x=3", "x=5", "a=2,b=3"])
@pytest.mark.parametrize("table", TABLES)
def test_every_strategy_agrees_with_the_whole_op(table, mesh):
    calls = calls_of(table, only_local_forms="," in mesh) or calls_of(table)[:10]
    faults = checker.find_faults(checker.list_strategies(calls, mesh), mesh)
    assert not faults, "\n".join(faults[:20])


def test_the_checker_notices_a_wrong_result():
    strategies = checker.list_strategies([samples.Call("neg", (samples.f(4),), {})], "x=2")
    strategies[0].call.results[0][3] += 0.01
    assert len(checker.find_faults(strategies, "x=2")) == len(strategies) == 3

"""Runs every strategy of every row of the ATen table. The checker and samples are in test/rules.

Beside the samples written there, each op gets a few from PyTorch's OpInfo. With AUTOSHARD_SWEEP=1
it gets them all, which takes some minutes.
"""

import ast
import functools
import os
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))

import checker
import op_list
import opinfo
import samples
import varying
from calls import Call, find_op

from autoshard import _runtime

ROWS = checker.list_rows()
NAMES = [name for row in ROWS for name in row.names]
TABLES = list(dict.fromkeys(row.table for row in ROWS))
SWEEP = bool(os.environ.get("AUTOSHARD_SWEEP"))


@functools.cache
def recorded():
    return opinfo.record(set(NAMES)) if SWEEP else opinfo.record(set(NAMES), per_info=4, per_op=2)


def written_for(table, only_local_forms=False):
    rows = [r for r in ROWS if r.table == table and (r.has_local_form or not only_local_forms)]
    return [call for row in rows for name in row.names for call in samples.find(name, table)]


def recorded_for(table):
    names = (name for row in ROWS if row.table == table for name in row.names)
    return [call for name in names for call in recorded().get(name, ())]


def assert_right(calls, mesh):
    strategies = checker.list_strategies(calls, mesh)
    assert strategies
    assert not (faults := checker.find_faults(strategies, mesh)), "\n".join(faults[:20])


def test_every_op_has_one_row():
    assert len(set(NAMES)) == len(NAMES)


def test_every_core_op_has_a_rule_or_a_reason():
    names = (name[6:] for name in torch._C._dispatch_get_all_op_names() if name[:6] == "aten::")
    core = {name for name in names if torch.Tag.core in find_op(name).tags}
    assert len(core) > 180
    assert core - set(NAMES) == {name for names in op_list.WITHOUT_RULE for name in names.split()}


def test_the_list_in_the_docs_is_current():
    text = op_list.PAGE.read_text()
    assert text == op_list.update(text), "run scripts/python test/rules/op_list.py"


@pytest.mark.parametrize("table", TABLES)
def test_every_op_has_a_sample_that_splits_or_a_reason(table):
    strategies = checker.list_strategies(written_for(table) + recorded_for(table), "x=2")
    sampled = {each.call.name for each in strategies}
    split = {each.call.name for each in strategies if "S(" in "".join(each.placements)}
    rows = [row for row in ROWS if row.table == table]
    assert [name for row in rows for name in row.names if name not in sampled] == []
    assert [n for row in rows for n in row.names if (n in split) == bool(row.whole)] == []


@pytest.mark.parametrize("table", TABLES)
def test_every_dimension_splits_or_has_a_reason(table):
    assert not (faults := checker.find_unsplit(written_for(table))), "\n".join(faults)


# Sizes that split are 4, 6 and 8: even on two ranks, mostly uneven on three, and with empty shards
# on five.
@pytest.mark.parametrize("mesh", ["x=2", "x=3", "x=5", "a=2,b=3"])
@pytest.mark.parametrize("table", TABLES)
def test_every_strategy_agrees_with_the_whole_op(table, mesh):
    local_only = "," in mesh and not SWEEP
    assert_right(written_for(table, local_only) or written_for(table)[:10], mesh)


# OpInfo's usual size is 5, which four ranks split as 2, 2, 1 and 0.
@pytest.mark.parametrize("mesh", ["x=4", "a=2,b=2"] if SWEEP else ["x=4"])
@pytest.mark.parametrize("table", TABLES)
def test_every_strategy_agrees_on_pytorchs_own_samples(table, mesh):
    if not recorded_for(table):
        pytest.skip("OpInfo has no sample of these ops")
    assert_right(recorded_for(table), mesh)


# On three ranks, 4, 6 and 8 become 7, 9 and 11, so what divided no longer does, and the reverse.
@pytest.mark.parametrize("other_size", [lambda size: size + 3, lambda _: 1], ids=["more", "one"])
@pytest.mark.parametrize("table", TABLES)
def test_every_strategy_agrees_at_sizes_that_it_was_not_planned_at(table, other_size):
    samples = written_for(table, only_local_forms=not SWEEP) or written_for(table)[:10]
    calls = [call for sample in samples for call in varying.vary_each_size(sample, other_size)]
    strategies = [s for s in checker.list_strategies(calls, "x=3") if "S(" in str(s.placements)]
    assert strategies
    assert not (faults := checker.find_faults(strategies, "x=3", other_size)), "\n".join(
        faults[:20]
    )


def test_the_checker_notices_a_wrong_result():
    strategies = checker.list_strategies([Call("neg", (torch.randn(4),), {})], "x=2")
    strategies[0].call.results[0][3] += 0.01
    assert len(checker.find_faults(strategies, "x=2")) == len(strategies) == 3


def test_the_checker_notices_a_collective_that_a_rule_does_not_list():
    strategies = checker.list_strategies([Call("_softmax", (torch.randn(4), 0, False), {})], "x=2")
    (split,) = (each for each in strategies if each.collectives)
    assert checker.find_faults([split], "x=2") == []
    for wrong in (
        split.collectives[1:],
        [["all_gather", "x", "4"]] * 2,
        [["all_reduce", "x", "1"]] * 2,
    ):
        assert "it lists" in checker.find_faults([split._replace(collectives=wrong)], "x=2")[0]


def test_the_table_of_kernels_matches_the_runtime():
    rows = [
        row.split("\t")
        for row in checker.run_tool("autoshard-rules", None, ["--kernels"]).splitlines()
    ]
    folder = Path(_runtime.__file__).parent
    assert {name for name, _, _ in rows} == {path.stem for path in folder.glob("kernels*.py")}
    needs = {name: imports.split() for name, _, imports in rows}
    for name, kernels, imports in rows:
        body = ast.parse((folder / f"{name}.py").read_text()).body
        functions = [x.name for x in body if isinstance(x, ast.FunctionDef) and x.name[0] != "_"]
        assert sorted(kernels.split()) == sorted(functions)
        direct = {x.module for x in body if getattr(x, "level", 0)} - {"mesh"}
        assert set(imports.split()) == direct.union(*(needs[module] for module in direct))


def test_the_files_of_the_runtime_can_become_one():
    files = Path(_runtime.__file__).parent.glob("*.py")
    nodes = [node for path in files for node in ast.parse(path.read_text()).body]
    names = [x.name for x in nodes if isinstance(x, ast.FunctionDef | ast.ClassDef)]
    names += [ast.unparse(x.targets[0]) for x in nodes if isinstance(x, ast.Assign)]
    assert [name for name in names if names.count(name) > 1] == []

"""Small inputs on which other sharding systems have given wrong numbers.

A pin fixes only how an argument is stored, and the best plan for so little data may gather it. So
each case also runs under random plans, and each of its ops under every strategy.
"""

import json
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "rules"))

import checker
from graphs import Graph


def count(start, stop, *shape):
    return torch.arange(float(start), stop + 1).view(shape or -1)


def constant_added_to_a_partial_sum(g):
    return g("add.Tensor", g("sum", count(1, 8)), 3), "x=4", ["S(0)"], 39


def bias_after_a_split_contraction(g):
    result = g("linear", count(1, 8, 1, 8), torch.ones(1, 8), torch.tensor([3.0]))
    return result, "x=4", ["S(1)", "S(1)"], [[39]]


def maximum_of_a_partial_sum(g):
    product = g("mm", torch.ones(1, 2), torch.tensor([[4.0, 0], [0, 3]]))
    return g("max", product), "x=2", ["S(1)", "S(0)"], 4


def mean_of_uneven_shards(g):
    return g("mean", count(1, 5)), "x=2", ["S(0)"], 3


def mean_with_empty_shards(g):
    return g("mean", torch.tensor([2.0, 4.0])), "x=4", ["S(0)"], 3


def mean_of_a_bag_over_split_rows(g):
    bag = torch.tensor([0, 1, 3]), torch.tensor([0])
    return g("embedding_bag", count(1, 4, 4, 1) * 2, *bag, False, 1)[0], "x=2", ["S(0)"], [[14 / 3]]


def cumulative_sum_along_a_split(g):
    return g("cumsum", torch.ones(2, 8), 1), "a=2,b=2", ["S(0),S(1)"], count(1, 8).expand(2, 8)


def reshape_that_moves_data(g):
    return g("reshape", count(0, 23, 6, 4), [8, 3]), "x=2", ["S(1)"], count(0, 23, 8, 3)


def flatten_of_uneven_shards(g):
    return g("flatten.using_ints", count(0, 14, 5, 3)), "x=4", ["S(0)"], count(0, 14)


@pytest.mark.parametrize(
    "case",
    [
        constant_added_to_a_partial_sum,
        bias_after_a_split_contraction,
        maximum_of_a_partial_sum,
        mean_of_uneven_shards,
        mean_with_empty_shards,
        mean_of_a_bag_over_split_rows,
        cumulative_sum_along_a_split,
        reshape_that_moves_data,
        flatten_of_uneven_shards,
    ],
)
def test_gives_the_right_value(case):
    graph = Graph()
    result, mesh, pins, value = case(graph)
    options = [f"--place=arg{index}={pin}" for index, pin in enumerate(pins)]
    expected = [torch.as_tensor(value, dtype=torch.float32)]
    gathered = ["--place=out0=" + ",".join("R" for _ in mesh.split(","))]
    for plan in [], gathered, ["--random-plan=1"], ["--random-plan=2"]:
        assert graph.find_faults([result], mesh, *options, *plan, expected=expected) == {}
    for call in graph.calls:
        call.opaque = (1, 2, 3)  # What a bag keeps for its backward op.
    assert checker.find_faults(checker.list_strategies(graph.calls, mesh), mesh) == []


def test_a_wrong_value_is_noticed():
    graph = Graph()
    result, mesh, _, _ = constant_added_to_a_partial_sum(graph)
    assert list(graph.find_faults([result], mesh, expected=[torch.tensor(48.0)])) == [0]


TABLE = """
func.func @main(%table: tensor<1024x256xf32> {autoshard.role = "parameter", autoshard.name = "w"},
                %ids: tensor<8xi64>)
    -> (tensor<1024x256xf32> {autoshard.role = "gradient", autoshard.of = 0}) {
  %rows = "aten.embedding"(%table, %ids)
      : (tensor<1024x256xf32>, tensor<8xi64>) -> tensor<8x256xf32>
  %grad = "aten.embedding_dense_backward"(%rows, %ids)
      {num_weights = 1024, padding_idx = -1, scale_grad_by_freq = false, autoshard.backward}
      : (tensor<8x256xf32>, tensor<8xi64>) -> tensor<1024x256xf32>
  return %grad : tensor<1024x256xf32>
}
"""


def test_optimizer_state_counts_against_the_limit():
    """A replica of the table, with its gradient and Adam's two buffers, needs 4 MiB."""
    options = ["--mesh=x=4", "--optimizer=adam", "--memory-limit=2.5MiB", "--emit=json"]
    plan = json.loads(checker.run_tool("autoshard-opt", TABLE, options))
    assert plan["placements"]["w"] != "R"
    assert plan["memory"]["optimizer"] >= 2 * plan["memory"]["parameters"] > 0
    assert plan["peak_bytes"] <= 2.5 * 2**20
    with pytest.raises(AssertionError, match="no plan fits"):
        checker.run_tool("autoshard-opt", TABLE, [*options, "--place=w=R"])

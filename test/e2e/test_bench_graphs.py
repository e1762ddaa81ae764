"""The benchmarks build the graphs that they name, with no file from outside."""

import json
import runpy
from pathlib import Path

import pytest
import torch
import transformers

from autoshard._compile.compiler import run_compiler

BENCH = runpy.run_path(str(Path(__file__).parents[2] / "bench/graphs.py"))
BILLIONS = {
    "gpt2": 0.124,
    "llama3-8b": 8.03,
    "llama3-70b": 70.6,
    "llama3-405b": 406,
    "deepseek-v3": 671,
    "nemotron4-340b-64x4k": 341,
    "gpt-177b-1152x4k": 175.6,
    "mixtral-8x22b-256x4k": 141,
    "grok1-1024x8k": 316,
}


@pytest.mark.parametrize(("name", "billions"), BILLIONS.items())
def test_a_model_has_its_published_size(name, billions):
    config = transformers.AutoConfig.for_model(**BENCH["GRAPHS"][name].config)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert model.num_parameters() / 1e9 == pytest.approx(billions, rel=0.005)


@pytest.mark.parametrize(("name", "layers"), [("llama3-8b", 1), ("deepseek-v3", 4)])
def test_a_graph_is_built_and_every_op_has_a_rule(name, layers, tmp_path, monkeypatch):
    graph = BENCH["GRAPHS"][name]
    shallow = graph._replace(config={**graph.config, "num_hidden_layers": layers})
    monkeypatch.setitem(BENCH["GRAPHS"], name, shallow)
    path = BENCH["archive"](name, tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    report = json.loads(run_compiler(path, ["--mesh=dp=16", "--emit=json"])[0])
    assert report["unsharded_ops"] == {}
    assert report["memory"]["gradients"] > 0

"""`python -m autoshard calibrate`: its arithmetic on given times, and the file that it writes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from autoshard._calibrate import calibrate, kernels, links, timing
from autoshard._compile.compiler import run_compiler
from autoshard._verify.ranks import run_on_ranks

MLP = Path(__file__).resolve().parents[2] / "examples/c-api/mlp.mlir"
COMMAND = ["-m", "autoshard", "calibrate"]
KERNELS = kernels.Kernels({"float32": 2e12}, 1e11, 4e-6, 0.5, 2.0, 0.25, 0.75)
LINK = links.Link(1e10, 2e-5, 3e-6, 0.0, 0.5, False)
PRODUCT = """func.func @main(%x: tensor<1000x1000xf32>) -> tensor<1000x1000xf32> {
  %y = "aten.mm"(%x, %x) : (tensor<1000x1000xf32>, tensor<1000x1000xf32>) -> tensor<1000x1000xf32>
  return %y : tensor<1000x1000xf32>
}"""


def plan(graph, cluster, mesh, *options):
    text, notes = run_compiler(graph, [f"--cluster={cluster}", mesh, "--emit=json", *options])
    assert "warning" not in notes
    return json.loads(text)


def test_the_solution_is_the_inverse_of_the_compilers_price(tmp_path):
    graph, cluster = tmp_path / "product.mlir", tmp_path / "cluster.xml"
    graph.write_text(PRODUCT)
    cluster.write_text(calibrate.format_cluster("GPU <7> (new)", 2, 1 << 30, KERNELS, LINK, None))
    busy = plan(graph, cluster, "--mesh=x=1")["step_seconds"] - KERNELS.op_seconds
    assert kernels.find_arithmetic_seconds(busy, 12e6 / 1e11, 0.5) == pytest.approx(2e9 / 2e12)
    assert kernels.find_serial_share(busy, 2e9 / 2e12, 12e6 / 1e11) == pytest.approx(0.5)

    (gather,) = plan(graph, cluster, "--mesh=x=2", "--place=arg0=S(0)")["collectives"]
    assert gather["seconds"] == pytest.approx(2e-5 + 3e-6 + 2e6 / 1e10)


@pytest.mark.parametrize(
    ("seconds", "line"),
    [((3, 10), (2, 1)), ((0.5, 8), (0, 1)), ((9, 8), (4, 0.5))],
    ids=["exact", "too steep", "falling"],
)
def test_noise_gives_no_negative_delay_or_speed(seconds, line):
    assert links.fit_line((1, 8), seconds) == pytest.approx(line)


def test_torchrun_writes_a_file_that_the_compiler_takes(tmp_path):
    path = tmp_path / "my cluster.xml"
    path.write_text("old")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*torchrun, *COMMAND, "-o", path], check=True, timeout=600)
    assert list(tmp_path.iterdir()) == [path]
    parts = {element.tag: element.attrib for element in ElementTree.parse(path).getroot()}
    assert list(parts) == ["device", "memory", "link", "nodes"]
    assert parts["nodes"] == {"devices": "2"}
    assert plan(MLP, path, "--mesh=x=2")["limit_bytes"] == int(parts["memory"]["size"])


def test_ranks_on_several_nodes_measure_the_network(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    monkeypatch.setattr(calibrate, "measure_kernels", lambda device: KERNELS)
    path = tmp_path / "cluster.xml"
    path.write_text(run_on_ranks(4, lambda: calibrate.measure_cluster(torch.device("cpu")))[0])
    parts = {element.tag: element.attrib for element in ElementTree.parse(path).getroot()}
    assert parts["network"]["cards"] == parts["nodes"]["devices"] == "2"
    assert "link" in parts
    assert plan(MLP, path, "--mesh=x=4")["step_seconds"] > 0


@pytest.mark.parametrize(
    ("name", "cause"), [("absent/cluster.xml", "No such file"), (".", "Is a directory")]
)
def test_an_unwritable_file_is_an_error(tmp_path, name, cause):
    path = tmp_path / name
    done = subprocess.run([sys.executable, *COMMAND, "-o", path], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"error: cannot write {path}: {cause}" in done.stderr
    assert os.listdir(tmp_path) == []

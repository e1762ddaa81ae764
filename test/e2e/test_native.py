"""Runs linalg models under mpirun with autoshard-run."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from manual import list_blocks

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = [ROOT / f"examples/linalg/{name}.mlir" for name in ("mlp", "attention", "convolution")]
OPS = sorted((Path(__file__).parent / "linalg").glob("*.mlir"))
# For each model with `?`: the shapes to plan at, and those of each run.
VARYING = {
    "sequences": (
        ["arg0=6x8x12", "arg5=4x12"],
        ["arg0=6x8x12", "arg0=1x1x12,arg5=1x12", "arg0=5x7x12,arg5=2x12", "arg0=2x13x12"],
    ),
    "windows": (
        ["arg0=6x8x10x2", "arg2=24"],
        ["arg0=1x1x1x2,arg2=4", "arg0=5x7x3x2,arg2=20", "arg0=7x2x12x2,arg2=404"],
    ),
}
MLP = BLOCKS[0]
MLP_SHAPES = [(13, 10), (10, 30), (30,), (30, 7), (7,)]
MESHES = {"x=3": 3, "x=4": 4, "x=2,y=2": 4}
MPIRUN = [
    "mpirun",
    "--quiet",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "--mca",
    "pml",
    "ob1",
    "--mca",
    "btl",
    "self,vader",
    "--mca",
    "oob_tcp_if_include",
    "lo",
    "--mca",
    "odls_base_sigkill_timeout",
    "0",
]
PLANS = int(os.environ.get("AUTOSHARD_OP_PLANS", "4"))


def run(ranks, *arguments, **options):
    command = [*MPIRUN, "-n", str(ranks), shutil.which("autoshard-run"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def verify(model, mesh, plans, *options, runs=1):
    result = run(MESHES[mesh], model, "--mesh", mesh, "--verify", "--plans", plans, *options)
    assert result.returncode == 0, result.stderr
    counts = re.findall(r"(\d+) collectives?, .* agrees", result.stdout)
    assert len(counts) == (plans + 1) * runs and any(map(int, counts))
    return result


def optimize(*arguments):
    command = ["autoshard-opt", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def write(folder, text):
    path = folder / "model.mlir"
    path.write_text(text)
    return path


def save(folder, arrays):
    options = []
    for index, array in enumerate(arrays):
        np.save(folder / f"in{index}.npy", array)
        options += ["--input", folder / f"in{index}.npy"]
    return options


def mlp_inputs():
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, dtype=np.float32) for shape in MLP_SHAPES]


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize("model", BLOCKS, ids=lambda path: path.stem)
def test_blocks_agree_under_ten_random_plans(model, mesh):
    assert "warning" not in verify(model, mesh, 10).stderr


@pytest.mark.parametrize("options", [["x=2,y=2"], ["x=4", "--static-shapes"]], ids=" ".join)
@pytest.mark.parametrize("model", OPS, ids=lambda path: path.stem)
def test_every_kind_of_op_agrees(model, options):
    result = verify(model, options[0], PLANS, *options[1:])
    assert ("no sharding rule" in result.stderr) == (model.stem == "replicated")


def repeated(option, values):
    return [word for value in values for word in (option, value)]


@pytest.mark.parametrize(
    ("name", "options"),
    [("sequences", "x=3"), ("sequences", "x=2,y=2 --static-shapes"), ("windows", "x=2,y=2")],
)
def test_one_program_agrees_at_other_sizes(name, options):
    model = Path(__file__).parent / f"linalg/varying/{name}.mlir"
    planned, runs = VARYING[name]
    mesh, *options = options.split()
    options += [*repeated("--sizes", planned), *repeated("--run-sizes", runs), "--opt-level=0"]
    result = verify(model, mesh, PLANS, *options, runs=len(runs))
    assert ("warning" in result.stderr) == (name == "windows")


ROWS = """!rows = tensor<?x?xf32>
func.func @main(%x: !rows, %y: tensor<?xf32>) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : !rows
  %m = tensor.dim %x, %c1 : !rows
  %folded = tensor.expand_shape %y [[0, 1]] output_shape [%n, %m] : tensor<?xf32> into !rows
  %z = arith.subf %x, %folded : !rows
  return %z : !rows
}"""


def test_files_give_the_sizes_of_a_run(tmp_path):
    generator = np.random.default_rng(0)
    x, y = (generator.standard_normal(shape, dtype=np.float32) for shape in [(5, 2), 10])
    options = [write(tmp_path, ROWS), "--mesh=x=3", "-o", tmp_path / "z.npy"]
    options += repeated("--place", ["arg0=S(0)", "arg1=S(0)", "out0=S(1)"])
    for sizes in ["arg0=6x9"], ["arg0=5x2", "fixed"]:
        result = run(3, *options, *repeated("--sizes", sizes), *save(tmp_path, [x, y]))
        assert result.returncode == 0, result.stderr
        np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), x - y.reshape(5, 2), strict=True)
        (tmp_path / "z.npy").unlink()

    result = run(3, *options, "--sizes=arg0=6x9", *save(tmp_path, [x, y[:9]]))
    assert result.returncode == 1 and not (tmp_path / "z.npy").exists()
    assert result.stderr.count("'arg1' is arg0_0*arg0_1, which comes to 10") == 1


def test_a_run_past_the_memory_limit_is_refused(tmp_path):
    options = ["--mesh=x=2", "--sizes=arg0=8x8", "--memory-limit=64KiB", "--run-sizes=arg0=999x8"]
    result = run(2, write(tmp_path, ROWS), *options)
    assert result.returncode == 1
    assert (
        result.stderr.count("--run-sizes: error: the program takes only sizes with arg0_0 <=") == 1
    )


def test_upstream_passes_and_optimised_code_keep_the_numbers():
    passes = "autoshard-propagate,autoshard-partition,autoshard-schedule,canonicalize,cse"
    verify(BLOCKS[1], "x=3", 1, f"--pass-pipeline=builtin.module({passes})", "--opt-level", 2)


def test_the_manuals_model_in_tosa(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (recipe,) = (x for x in list_blocks("compiler.md") if "tosa" in x.heading)
    subprocess.run(["bash", "-ec", recipe.text], cwd=tmp_path, check=True)
    verify(tmp_path / "mlp.mlir", "x=3", 2)


def test_files_agree_with_numpy(tmp_path):
    x, up, bias, down, shift = mlp_inputs()
    files = save(tmp_path, [x, np.asfortranarray(up), bias, down, shift])
    pins = ["arg0=P(sum)", "arg1=S(1)", "arg3=O(1)", "out0=S(1)"]
    options = [*files, *(f"--place={pin}" for pin in pins), "--output", f"out0={tmp_path}/y.npy"]
    result = run(3, "-", "--mesh", "x=3", *options, input=MLP.read_text())
    assert result.returncode == 0, result.stderr
    expected = np.maximum(x @ up + bias, 0) @ down + shift
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-4, strict=True)


def test_a_result_overwrites_no_input(tmp_path):
    files = save(tmp_path, mlp_inputs())
    (tmp_path / "model.mlir").write_text(MLP.read_text())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for target in tmp_path / "model.mlir", next(tmp_path.glob("*.npy")):
        result = run(2, tmp_path / "model.mlir", "--mesh", "x=2", *files, "-o", target)
        assert result.returncode == 2 and "would overwrite the input" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


SUM = """
func.func @main(%x: tensor<8xf32> {autoshard.placement = "S(0)"})
    -> (tensor<f32> {autoshard.placement = "R"}) {
  %three = arith.constant dense<3.0> : tensor<f32>
  %y = linalg.reduce { arith.addf } ins(%x : tensor<8xf32>) outs(%three : tensor<f32>)
      dimensions = [0] {autoshard.placement = "P(sum)"}
  return %y : tensor<f32>
}"""


def test_an_op_does_not_overwrite_an_initial_value_that_is_sent_later(tmp_path):
    text = """!t = tensor<4xf32>
    func.func @main(%x: !t {autoshard.placement = "S(0)"})
        -> (!t {autoshard.placement = "R"}, !t {autoshard.placement = "S(0)"}) {
      %whole = "autoshard.reshard"(%x) {autoshard.placement = "R"} : (!t) -> !t
      %y = math.exp %whole {autoshard.placement = "R"} : !t
      return %y, %whole : !t, !t
    }"""
    result = run(2, write(tmp_path, text), "--mesh", "x=2", "--verify", "--autoshard-partition")
    assert result.returncode == 0, result.stderr


def test_an_initial_value_is_added_once(tmp_path):
    files = save(tmp_path, [np.arange(1, 9, dtype=np.float32)])
    result = run(4, write(tmp_path, SUM), "--mesh", "x=4", *files, "-o", tmp_path / "y.npy")
    assert result.returncode == 0, result.stderr
    assert "1 collective," in result.stdout and np.load(tmp_path / "y.npy") == 39


def test_verify_fails_when_a_collective_is_removed(tmp_path):
    model, program, output = write(tmp_path, SUM), tmp_path / "ranks.mlir", tmp_path / "y.npy"
    text = optimize(model, "--mesh", "x=2", "--autoshard-propagate", "--autoshard-partition")
    options = ["--verify", "--reference", model, "-o", output]
    program.write_text(text)
    assert run(2, program, *options).returncode == 0

    output.write_text("old")
    line = re.search(r'(%\w+) = "autoshard.all_reduce"\((%\w+)\).*\n', text)
    program.write_text(text.replace(line[0], "").replace(f"return {line[1]}", f"return {line[2]}"))
    result = run(2, program, *options)
    assert result.returncode == 1
    assert result.stderr.count("error: under the plan, 'out0' on rank 0 differs") == 1
    assert output.read_text() == "old"


def test_a_result_that_is_all_nan_proves_nothing(tmp_path):
    text = """func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {
      %y = math.sqrt %x : tensor<6xf32>
      return %y : tensor<6xf32>
    }"""
    options = [write(tmp_path, text), "--mesh", "x=2", "--verify"]
    seeded = run(2, *options)
    assert (seeded.returncode, seeded.stderr) == (0, "")
    given = run(2, *options, *save(tmp_path, [-np.ones(6, dtype=np.float32)]))
    assert given.returncode == 1 and "all of 'out0' is NaN" in given.stderr


def test_a_failed_check_on_one_rank_stops_all(tmp_path):
    text = """func.func @main(%x: tensor<4xi1>) -> tensor<4xi1> {
      %y = linalg.map ins(%x : tensor<4xi1>) outs(%x : tensor<4xi1>) (%in: i1, %out: i1) {
        cf.assert %in, "not set"
        linalg.yield %in : i1
      } {autoshard.placement = "S(0)"}
      return %y : tensor<4xi1>
    }"""
    files = save(tmp_path, [np.array([True, True, True, False])])
    result = run(2, write(tmp_path, text), "--mesh", "x=2", *files, "-o", tmp_path / "y.npy")
    assert result.returncode != 0 and not list(tmp_path.glob("y.npy*"))


def test_outputs_are_written_all_or_none(tmp_path):
    text = """func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
      return %x, %x : tensor<4xf32>, tensor<4xf32>
    }"""
    outputs = ["-o", tmp_path / "y.npy", "-o", tmp_path / "missing/z.npy"]
    result = run(2, write(tmp_path, text), "--mesh", "x=2", *outputs)
    assert result.returncode == 1 and "missing/z.npy: error: cannot write it" in result.stderr
    assert not list(tmp_path.glob("y.npy*"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data[:-1], "it ends before its last element"),
        (lambda data: data[:40], "it ends within its header"),
        (lambda data: data[1:], "it is not a .npy file"),
        (lambda data: data.replace(b"<f4", b">f4"), "its elements are not little-endian"),
        (lambda data: data.replace(b"(13, 10)", b"(10, 13)"), "it holds float32 of shape (10, 13)"),
    ],
)
def test_a_bad_file_is_named_once(tmp_path, edit, message):
    files = save(tmp_path, mlp_inputs())
    files[1].write_bytes(edit(files[1].read_bytes()))
    result = run(2, MLP, "--mesh", "x=2", *files)
    assert result.returncode == 1 and result.stderr.count(f"in0.npy: error: {message}") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mesh x=3", "the mesh x=3 has 3 ranks, and this job has 2"),
        ("--mesh x=2 --rank 1", "a program for one rank cannot run on them all"),
        ("--mesh x=2 --plans 3", "--plans and --reference go with --verify"),
        ("--mesh x=2 --input arg1=w.npy", "'arg0' has no file"),
        ("--mesh x=2 -o a.npy -o b.npy", "no result is left for 'b.npy'"),
    ],
)
def test_misuse_is_reported_once(tmp_path, options, message):
    result = run(2, MLP, *options.split(), cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.count(message) == 1


def test_an_op_with_no_native_form_is_named(tmp_path):
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = "aten.relu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    result = run(2, write(tmp_path, text), "--mesh", "x=2")
    assert result.returncode == 1
    assert result.stderr.count("model.mlir:2:12: error: 'aten.relu' has no native form") == 1


def test_a_loop_over_microbatches_is_refused(tmp_path):
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = "autoshard.accumulate"(%x) {autoshard.loop = array<i64: 1, 3>, autoshard.carried}
          : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    result = run(2, write(tmp_path, text), "--mesh", "x=2")
    assert result.returncode == 1
    assert result.stderr.count("2:12: error: native code cannot run a loop") == 1

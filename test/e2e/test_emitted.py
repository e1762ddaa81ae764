"""The emitted file when things go wrong: a rank that dies, and names that look like code."""

import ast
import collections
import multiprocessing
import os
import signal
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn

import autoshard
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import load_program, verify_programs


def run_rank(names, rank, folder, path, fault):
    """Runs the file's command line. Rank 1 meets its fault with a collective in flight."""

    class Faulty(names["Mesh"]):
        gathers = 0

        def all_gather(self, *arguments, **keywords):
            pending = super().all_gather(*arguments, **keywords)
            self.gathers += 1
            if rank == 1 and self.gathers == 3:
                fault()
            return pending

    os.environ.update(RANK=str(rank), WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo")
    sys.argv = ["ranks.py", str(path), "--save", str(folder / "out.pt")]
    sys.stderr = (folder / f"{rank}.log").open("w", buffering=1)
    store = f"file://{folder}/store"
    names["join_ranks"] = lambda: dist.init_process_group("gloo", store, world_size=3, rank=rank)
    names["Mesh"] = Faulty
    names["main"](*(names[key] for key in ("MESH", "ARGUMENTS", "RESULTS", "program")))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "fault", [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: 1 / 0], ids=["kill", "raise"]
)
def test_when_one_rank_dies_the_others_stop_with_an_error(archive, tmp_path, fault):
    """No launcher watches these ranks, so each must notice by itself."""
    path = archive("mlp.train")
    options = ["--mesh=x=3", "--tag=fully_shard=class:Linear", "--emit=python"]
    names = load_program(run_compiler(path, options)[0])
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(names, r, tmp_path, path, fault)) for r in range(3)
    ]
    for rank in ranks:
        rank.start()
    try:
        for rank in ranks:
            rank.join(60)
        assert [ranks[0].exitcode, ranks[2].exitcode] == [1, 1]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in 0, 2:
        assert f"rank {rank} lost contact with another" in (tmp_path / f"{rank}.log").read_text()
    assert not list(tmp_path.glob("*out.pt*"))


NAMES = [
    '</script><b>"&',
    'a"""\nINTRUDER()\n"""',
    "b'''\rINTRUDER()\r'''",
    'c\\", INTRUDER(), "\\',
    "d\u2028INTRUDER()\x0c\x85\U0001f600%s%n",
    "mesh",
    "class",
    "0",
]


def assert_no_intruder(text):
    """It may be in strings and comments, and in the middle of a variable's name."""
    for node in ast.walk(ast.parse(text)):
        assert "INTRUDER" not in (getattr(node, "id", None), getattr(node, "attr", None))


def emit(path):
    options = ["--mesh=x=2", "--place=*.weight=S(0)", "--emit=python"]
    return run_compiler(path, options)[0]


def test_names_of_modules_stay_text(tmp_path):
    names = [name for name in NAMES if "\\" not in name]  # PyTorch cannot load that one.
    model = nn.Sequential(collections.OrderedDict((name, nn.Linear(4, 4)) for name in names))
    path = tmp_path / "model.pt2"
    torch.export.save(autoshard.trace(model, (torch.randn(2, 4),), train=False), path)
    text = emit(path)
    assert_no_intruder(text)
    assert {f"{name}.bias" for name in names} < {row[0] for row in load_program(text)["ARGUMENTS"]}
    assert list(verify_programs([(path, text)])) == [[]]


def write_ir(folder, op, text=""):
    """One op, with `text` in each place where the IR holds a string."""
    quoted = "".join(f"\\{byte:02x}" for byte in text.encode())
    path = folder / "op.mlir"
    path.write_text(f"""
        func.func @main(%w: tensor<4xf32> {{autoshard.name = "{quoted}.weight"}})
            -> (tensor<4xf32> {{autoshard.name = "{quoted}!"}}) {{
          %y = "{op}"(%w) {{autoshard.module = "{quoted}", "{quoted}_" = ["{quoted}"]}}
              : (tensor<4xf32>) -> tensor<4xf32> loc("{quoted}")
          return %y : tensor<4xf32>
        }}""")
    return path


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_strings_of_the_ir_stay_text(tmp_path, name):
    text = emit(write_ir(tmp_path, "torch.library.op", name))
    assert_no_intruder(text)
    strings = [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
    assert {name, f"{name}.weight"} <= set(strings)


@pytest.mark.parametrize(
    "op",
    [
        "aten.relu(INTRUDER()).default",
        r"aten.relu\0aINTRUDER",
        "aten.relu.default.INTRUDER",
        "aten.relu.__class__",
        "torch.load_library",
        "torch.__class__.__init__",
    ],
)
def test_an_op_whose_name_is_no_operator_is_refused(tmp_path, op):
    with pytest.raises(CompilerError, match=r"cannot write .*\n?.* in Python"):
        emit(write_ir(tmp_path, op))

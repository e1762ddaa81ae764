"""The runtime against plain PyTorch, on even, uneven and empty shards, with no compiler.

Collectives are called directly. The launcher and `verify` run a program written here.
"""

import datetime
import errno
import functools
import itertools
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import nccl
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from autoshard import _runtime as runtime
from autoshard.__main__ import main as command_line
from autoshard._runtime import mesh as mesh_module
from autoshard._runtime.mesh import Mesh
from autoshard._runtime.placement import merge_factors
from autoshard._runtime.transport import GlooTransport, StagedTransport, open_transport
from autoshard._verify.ranks import RankError, run_on_ranks
from autoshard._verify.reference import describe_difference, find_tolerance
from autoshard._verify.verify import load_program, verify_programs

aten = torch.ops.aten

AXES = {"a": 2, "b": 3}
COORDINATES = list(itertools.product(range(2), range(3)))
REDUCTIONS = {"P(sum)": torch.sum, "P(avg)": torch.mean, "P(max)": torch.amax, "P(min)": torch.amin}


def factors_of(shape):
    return [n for size in shape for n in (size if isinstance(size, tuple) else (size,))]


def chunk(whole, shape, placement, at):
    """The shard at the coordinates `at`, by torch.chunk."""
    x = whole.reshape(factors_of(shape))
    for entry, parts, part in zip(placement, AXES.values(), at, strict=True):
        if entry[0] == "S":
            dim = int(entry[2])
            chunks = x.chunk(parts, dim)
            x = chunks[part] if part < len(chunks) else x.narrow(dim, 0, 0)
    sizes = iter(x.shape)
    return x.reshape([math.prod(next(sizes) for _ in factors_of([size])) for size in shape])


@pytest.fixture(params=["shared memory", "gloo", "nccl", "staged"])
def transport(request, monkeypatch):
    """The last is that of a GPU's tensors on gloo."""
    if request.param == "nccl":
        nccl.imitate(monkeypatch)
    elif kind := {"gloo": GlooTransport, "staged": StagedTransport}.get(request.param):
        open_transport = functools.cache(lambda group, _: kind(group))
        monkeypatch.setattr(mesh_module, "open_transport", open_transport)


def start(mesh, method, axes, *members):
    """Starts a launch with a copy at either end, and returns a function that gives its results."""
    row = axes, *((x.dtype, *rest) for x, *rest in members)
    xs = [member[0] for member in members]
    if method in ("reduce_scatter", "all_to_all"):
        pending = getattr(mesh, method)(row, mesh.pack_parts(row, *xs))
    elif len(members) == 1:
        pending = getattr(mesh, method)(row, mesh.flatten(row, *xs))
    else:
        pack = mesh.pack_own_part if method == "all_gather" else mesh.pack
        pending = getattr(mesh, method)(row, pack(row, *xs), in_place=True)
    finish = mesh.unpack_parts if method in ("all_gather", "all_to_all") else mesh.unflatten
    return lambda: finish(row, pending.wait())


def hop(mesh, method, x, axes, *rest):
    if method in ("slice", "partial"):
        return getattr(mesh, method)(x, axes, *rest)
    return start(mesh, method, axes, (x, *rest))()[0]


def list_hops(shape, partials):
    """Yields every (method, axes, source, target) that is a single hop."""
    methods = {
        "SR": "all_gather",
        "PR": "all_reduce",
        "PS": "reduce_scatter",
        "SS": "all_to_all",
        "RS": "slice",
        "RP": "partial",
    }
    entries = ["R", *partials, *(f"S({d})" for d in range(len(factors_of(shape))))]
    for source, target in itertools.product(itertools.product(entries, repeat=2), repeat=2):
        changed = [axis for axis in range(2) if source[axis] != target[axis]]
        kinds = {source[axis][0] + target[axis][0] for axis in changed}
        nested = changed == [0] and source[1][0] == "S" and source[1] in (source[0], target[0])
        if len(kinds) == 1 and not nested and (method := methods.get(kinds.pop())):
            yield method, changed, source, target


def check_hops(mesh, shape, dtype, partial):
    at = COORDINATES[dist.get_rank()]
    # The term that each coordinate holds where the placement is partial.
    terms = (torch.randint(-3, 4, (2, 3, *merge_factors(shape))) * 6).to(dtype)
    seen = set()
    for method, changed, source, target in list_hops(shape, [partial]):
        mine = [at[axis] if source[axis] == partial else 0 for axis in range(2)]
        x = chunk(terms[*mine], shape, source, at)
        x = torch.stack([x, x], -1)[..., 0]  # Strided.
        before = x.clone()
        if method in ("all_reduce", "reduce_scatter"):
            index = [slice(None) if a in changed else slice(m, m + 1) for a, m in enumerate(mine)]
            whole = REDUCTIONS[partial](terms[*index], (0, 1)).to(dtype)
        elif method == "partial" and partial == "P(sum)" and any(at[axis] for axis in changed):
            whole = torch.zeros_like(terms[0, 0])
        else:
            whole = terms[*mine]
        axes = ",".join(list(AXES)[axis] for axis in changed)
        y = hop(mesh, method, x, axes, shape, ",".join(source), ",".join(target))
        case = f"{method} of {dtype} {shape} from {source} to {target}"
        assert_close(y, chunk(whole, shape, target, at), rtol=0, atol=0, msg=case)
        assert y.is_contiguous(), case
        y.fill_(1)
        assert torch.equal(x, before), f"{case} changed or returned its operand"
        seen.add(method)
    return seen


@pytest.mark.parametrize(
    ("shape", "dtype", "partial"),
    [
        ((6, 12), torch.float32, "P(sum)"),
        ((5, 7), torch.float32, "P(avg)"),
        ((1, 2), torch.int64, "P(max)"),
        (((4, 3), 5), torch.bfloat16, "P(min)"),
        ((2, (1, 5)), torch.bool, "P(sum)"),
        ((0, 3), torch.float32, "P(sum)"),
        ((7, 1), torch.int16, "P(sum)"),
        ((4, 2), torch.complex64, "P(sum)"),
    ],
    ids=str,
)
def test_every_hop_between_placements(transport, shape, dtype, partial):
    torch.manual_seed(0)
    seen = run_on_ranks(6, lambda: check_hops(Mesh(AXES), shape, dtype, partial))
    assert len(seen[0]) == 6


def check_buckets():
    """Members are even, uneven, empty on some ranks, factored and strided."""
    mesh, at = Mesh(AXES), COORDINATES[dist.get_rank()]
    cuts = [((6, 12), "S(0)"), ((5, 7), "S(1)"), ((1,), "S(0)"), (((4, 3), 5), "S(1)")]
    cuts.append(((3, 20000), "S(0)"))  # It is reduced in several chunks.
    dtypes = [torch.bool, torch.float64, torch.bfloat16, torch.complex64, torch.int16]
    wholes = [torch.randint(9, merge_factors(shape)).float() for shape, _ in cuts]
    for axes, size in ("a", 2), ("b", 3), ("a,b", 6):

        def place(entry, axes=axes):
            return [entry if name in axes else "R" for name in AXES]

        gathers, reductions, scatters, shards = [], [], [], []
        for whole, (shape, entry), dtype in zip(wholes, cuts, dtypes, strict=True):
            cut, partial = ",".join(place(entry)), ",".join(place("P(sum)"))
            shards.append(chunk(whole, shape, place(entry), at))
            gathers.append((shards[-1].to(dtype), shape, cut, "R,R"))
            reductions.append((torch.stack([whole, whole], -1)[..., 0], shape, partial, "R,R"))
            scatters.append((whole, shape, partial, cut))
        launches = [
            (start(mesh, "all_gather", axes, *gathers), list(map(torch.Tensor.to, wholes, dtypes))),
            (start(mesh, "all_reduce", axes, *reductions), [size * x for x in wholes]),
            (start(mesh, "reduce_scatter", axes, *scatters), [size * x for x in shards]),
        ]
        for wait, expected in reversed(launches):
            assert_close(wait(), expected, rtol=0, atol=0)


def test_buckets_in_flight_together(transport):
    torch.manual_seed(0)
    run_on_ranks(6, check_buckets)


def test_shared_memory_takes_long_and_unequal_pieces_in_chunks():
    def check():
        rank, size = dist.get_rank(), dist.get_world_size()
        with torch.inference_mode():
            transport = open_transport(dist.group.WORLD, "cpu")
        lengths = torch.tensor([[5, 0, 700_001], [300_000, 9, 0], [1, 131_072, 0]])[:size, :size]
        pieces = [[torch.randint(99, (n,)).float() for n in row] for row in lengths.tolist()]
        expected = torch.cat([row[rank] for row in pieces])
        received, counts = torch.empty_like(expected), (lengths.T[rank], lengths[rank])
        transport.all_to_all(received, torch.cat(pieces[rank]), *(x.tolist() for x in counts))()
        assert torch.equal(received, expected)
        terms = torch.randint(99, (size, 1_000_003)).float()
        total = terms[rank].clone()
        transport.all_reduce(total, total, "sum")()
        assert torch.equal(total, terms.sum(0))

    torch.manual_seed(0)
    for size in 2, 3:
        run_on_ranks(size, check)


def test_shared_memory_notices_a_peer_that_is_elsewhere_or_gone(tmp_path, monkeypatch):
    def check():
        transport, x = open_transport(dist.group.WORLD, "cpu"), torch.ones(3 + dist.get_rank())
        with pytest.raises(RuntimeError, match="the peer is in another collective"):
            transport.all_reduce(x, x, "sum")()
        if dist.get_rank() == 0:
            with pytest.raises(RuntimeError, match="a collective lost rank 1"):
                transport.all_reduce(x, x, "sum")()
        open_transport.cache_clear()  # Its sockets close, as they do when a process dies.

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run_on_ranks(2, check)
    assert not list(tmp_path.iterdir())


def test_ranks_that_cannot_reach_each_others_sockets_use_gloo(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect_ex", lambda *_: errno.ENOENT)
    kinds = run_on_ranks(2, lambda: type(open_transport(dist.group.WORLD, "cpu")))
    assert kinds == [GlooTransport] * 2


def test_shard_and_unshard_are_inverses(transport):
    def check():
        mesh = Mesh(AXES)
        for shape in [(), ((2, 3), 5)]:
            whole = torch.randint(99, merge_factors(shape)).float()
            whole.view(-1)[0] = math.inf  # Times zero, this would be NaN.
            entries = ["R", *REDUCTIONS, *(f"S({d})" for d in range(len(factors_of(shape))))]
            entries += ["O(1:2)"] * bool(shape)
            for placement in map(",".join, itertools.product(entries, repeat=2)):
                local = mesh.shard(whole, shape, placement)
                assert torch.equal(mesh.unshard(local, shape, placement), whole), placement

    run_on_ranks(6, check)


def test_sizes_and_offsets_nest_in_mesh_order():
    def measure():
        mesh = Mesh(AXES)
        return mesh.local_offset(7, "S(0),S(0)"), mesh.local_size(7, "S(0),S(0)")

    assert run_on_ranks(6, measure) == [(0, 2), (2, 2), (4, 0), (4, 1), (5, 1), (6, 1)]


def test_meshes_share_groups_over_axes_that_are_not_adjacent():
    def add_ranks():
        groups, sums = {}, []
        for axes in [{"a": 2, "b": 2, "c": 2}, {"x": 2, "y": 2, "z": 2}]:
            x = torch.tensor(dist.get_rank()).expand(3)
            y = Mesh(axes, groups).unshard(x, (3,), "P(sum),R,P(sum)")
            sums.append(y.tolist())
        return sums, len(groups)

    assert run_on_ranks(8, add_ranks) == [([[n] * 3] * 2, 1) for n in [10, 10, 18, 18] * 2]


def test_a_mesh_uses_the_groups_that_it_is_given_and_makes_others_like_them():
    def check():
        timeout = datetime.timedelta(seconds=77)
        rows, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]], timeout)
        everyone = dist.new_group(timeout=timeout)
        mesh = Mesh({"a": 2, "b": 2}, {((0, 1), (2, 3)): rows, ((0, 1, 2, 3),): everyone})
        assert mesh._group("b") is rows
        assert mesh._group("a,b") is everyone
        assert mesh._group("a")._get_backend(mesh.device).options._timeout == timeout

    run_on_ranks(4, check)


def test_a_group_that_names_no_backend_serves():
    def check():
        dist.destroy_process_group()
        dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
        mesh = Mesh({"a": 1})
        return dist.get_backend(), mesh.unshard(torch.ones(2), (2,), "S(0)").tolist()

    assert run_on_ranks(1, check) == [("undefined", [1, 1])]


def test_impossible_hops_are_refused():
    def check():
        mesh = Mesh({"a": 2, "b": 2})
        with pytest.raises(ValueError, match=r"expected a shard of shape \(4,\), got \(8,\)"):
            hop(mesh, "all_gather", torch.zeros(8), "a", (8,), "S(0),R", "R,R")
        with pytest.raises(ValueError, match="needs data from outside the named axes"):
            hop(mesh, "all_gather", torch.zeros(2), "a", (8,), "S(0),S(0)", "R,S(0)")
        with pytest.raises(ValueError, match="in one collective"):
            hop(mesh, "all_reduce", torch.zeros(8), "a,b", (8,), "P(sum),P(max)", "R,R")
        columns = "a", (torch.float32, (2, 4), "S(1),R", "R,R")
        with pytest.raises(ValueError, match="do not lie end to end"):
            mesh.unflatten_parts(columns, torch.zeros(8))
        with pytest.raises(ValueError, match="the mesh has 6 ranks, but the process group has 4"):
            Mesh(AXES)

    run_on_ranks(4, check)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, "(?s)rank 1 failed.*ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "rank 1 died"),
    ],
)
def test_one_failed_rank_ends_all(fault, message):
    def run():
        dist.barrier()
        return fault() if dist.get_rank() == 1 else threading.Event().wait()

    with pytest.raises(RankError, match=message):
        run_on_ranks(3, run)


def test_hung_ranks_are_ended():
    with pytest.raises(RankError, match=r"no answer in 0\.1 s from rank 0, 1"):
        run_on_ranks(2, threading.Event().wait, timeout_seconds=0.1)


@pytest.mark.parametrize(
    ("actual", "expected", "agree"),
    [
        ([100.0, 0.009], [100.0, 0.0], True),
        ([100.0, 0.011], [100.0, 0.0], False),
        ([math.nan, math.inf, 1.0], [math.nan, math.inf, 1.0], True),
        ([math.inf, 2.0], [math.inf, 1.0], False),
        ([math.nan], [1.0], False),
        ([1.0], [math.nan], False),
        ([-math.inf], [math.inf], False),
        ([2**60 + 1], [2**60], False),
        ([True], [False], False),
        ([1.0], [1.0, 1.0], False),
        ([1], [1.0], False),
        ([], [], True),
    ],
)
def test_comparison(actual, expected, agree):
    actual, expected = torch.tensor(actual), torch.tensor(expected)
    assert (describe_difference(actual, expected, find_tolerance(expected)) is None) == agree


class Counted(torch.nn.Module):
    """A product with a tied weight, which also counts its calls."""

    def __init__(self):
        super().__init__()
        self.w = self.tied = torch.nn.Parameter(torch.randn(7, 3))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.calls.add_(1)
        return x @ self.w, self.tied.sum()


HEAD = """
import torch
aten = torch.ops.aten
MESH = {"dp": 2, "tp": 2}
ARGUMENTS = [
    ("w", "parameter", None, torch.float32, (7, 3), "R,S(0)"),
    ("calls", "buffer", None, torch.int64, (), "R,R"),
    ("x", "input", 0, torch.float32, ((2, 5), 7), "S(1),S(2)"),
]
RESULTS = [
    ("out0", "output", 0, None, torch.float32, ((2, 5), 3), "S(1),R"),
    ("out1", "output", 1, None, torch.float32, (), "R,P(sum)"),
    ("out2", "update", None, 1, torch.int64, (), "R,R"),
]
SUM = "tp", (torch.float32, ((2, 5), 3), "S(1),P(sum)", "S(1),R")

def program(mesh, w, calls, x):
    y = aten.mm(x, w)
    [y] = mesh.unflatten(SUM, mesh.all_reduce(SUM, mesh.flatten(SUM, y)).wait())
    return (y, aten.sum(w), aten.add(calls, 1))
"""


def emit(*edits):
    """Puts a program together as the compiler does, after replacing each (old, new) in it."""
    text = HEAD
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    for name in ("placement", "sizes", "mailboxes", "transport", "buffers", "mesh", "launch"):
        lines = Path(runtime.__file__).with_name(f"{name}.py").read_text().splitlines(keepends=True)
        text += "".join(line for line in lines if not line.startswith("from ."))
    return text + 'if __name__ == "__main__":\n    main(MESH, ARGUMENTS, RESULTS, program)\n'


NO_REDUCTION = "[y] = mesh.unflatten", "# "


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """The archive of Counted, and its outputs."""
    model, x = Counted(), torch.randn(10, 7)
    path = tmp_path_factory.mktemp("counted") / "counted.pt2"
    torch.export.save(torch.export.export(model, (x,)), path)
    return path, list(model(x))


def test_verify_finds_each_kind_of_fault(counted):
    cases = {
        "": emit(),
        "out0 on rank 0 differs": emit(NO_REDUCTION),
        "out0 on rank 3 differs": emit(("(y, aten", "(y + (dist.get_rank() == 3), aten")),
        "is torch.float64 [6, 3], not torch.float32": emit(("(y, aten", "(y.double(), aten")),
        "out1 on rank 0 differs": emit(("aten.sum(w)", "aten.sum(w) + 1")),
        "y = aten.mm(w, x)": emit(("mm(x, w)", "mm(w, x)")),
        "out2 (update of calls) on rank 0 differs": emit(("calls, 1", "calls, 2")),
        "returns 2 results, not 3": emit((" aten.sum(w),", "")),
        "output 1 of the archive is missing": emit((" aten.sum(w),", ""), ('("out1"', "#")),
        "update of 'calls' is missing": emit(("aten.add(calls, 1)", ""), ('("out2"', "#")),
        "out1 is declared torch.int8": emit(("torch.float32, ()", "torch.int8, ()")),
    }
    verdicts = verify_programs((counted[0], text) for text in cases.values())
    for expected, faults in zip(cases, verdicts, strict=True):
        assert len(faults) == bool(expected), faults
        assert expected in "".join(faults)


def write_compiler(folder, script):
    path = folder / "autoshard-opt"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def test_verify_reports_each_plan(counted, tmp_path, monkeypatch, capsys):
    (tmp_path / "right.py").write_text(emit())
    (tmp_path / "wrong.py").write_text(emit(NO_REDUCTION))
    script = 'echo "$*" >> calls; case "$*" in *"plan 2"*) cat wrong.py;; *) cat right.py;; esac'
    monkeypatch.setenv("AUTOSHARD_OPT", write_compiler(tmp_path, script))
    monkeypatch.chdir(tmp_path)
    command = ["verify", str(counted[0]), "--mesh", "dp=2,tp=2"]
    assert command_line([*command, "--plans", "2", "--plan", "saved"]) == 1
    assert capsys.readouterr().out.splitlines()[:3] == [
        "saved plan: ok on 4 ranks",
        "random plan 1: ok on 4 ranks",
        "random plan 2: FAILED on 4 ranks",
    ]
    assert "--mesh=dp=2,tp=2 --random-plan 1 --emit=python" in Path("calls").read_text()
    assert command_line([*command, "--program", "right.py"]) == 0
    assert command_line([*command, "--program", "wrong.py"]) == 1


def test_verify_passes_on_the_compilers_error(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AUTOSHARD_OPT", write_compiler(tmp_path, "echo no plan fits >&2; exit 3"))
    assert command_line(["verify", "model.pt2", "--mesh", "x=2"]) == 3
    assert capsys.readouterr() == ("", "no plan fits\n")


def test_torchrun_saves_whole_outputs(counted, tmp_path):
    (tmp_path / "ranks.py").write_text(emit())
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": ""}
    command = [*torchrun, *local, "ranks.py", counted[0], "--save", "out.pt"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert_close(torch.load(tmp_path / "out.pt"), counted[1])
    assert {path.name for path in tmp_path.iterdir()} == {"ranks.py", "out.pt"}


@pytest.mark.parametrize(
    ("ranks", "name", "message"),
    [
        (3, "other.pt2", "needs 4 ranks, not 3"),
        (4, "missing.pt2", "missing.pt2: no such file"),
        (4, "cut.pt2", "truncated"),
        (4, "checkpoint.pt", "not a .pt2 archive"),
        (4, "meta.pt2", "has no weights"),
        (4, "other.pt2", r"'x' as torch.float32 \[4, 7\], but the program takes .* \[10, 7\]"),
    ],
)
def test_launcher_explains_bad_input(counted, tmp_path, monkeypatch, ranks, name, message):
    (tmp_path / "cut.pt2").write_bytes(counted[0].read_bytes()[:999])
    torch.save(counted[1], tmp_path / "checkpoint.pt")
    for stem, device in [("meta", "meta"), ("other", "cpu")]:
        with torch.device(device):
            model, x = Counted(), torch.zeros(4, 7)
        torch.export.save(torch.export.export(model, (x,)), tmp_path / f"{stem}.pt2")
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    monkeypatch.setattr(sys, "argv", ["ranks.py", str(tmp_path / name)])
    names = load_program(emit())
    with pytest.raises(SystemExit, match=message):
        names["main"](*(names[key] for key in ("MESH", "ARGUMENTS", "RESULTS", "program")))

"""Each limit of docs/formats.md, just inside and just past, under a cap on memory and CPU time.

Inputs that take gigabytes to get inside their limit run only with AUTOSHARD_SWEEP set.
"""

import json
import math
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from autoshard._compile.compiler import find_compiler

sys.path.insert(0, str(Path(__file__).parents[1] / "fuzz"))

from archives import Graph

SWEEP = bool(os.environ.get("AUTOSHARD_SWEEP"))
MIB, GIB, PIB = 2**20, 2**30, 2**50
CPU_SECONDS, MEMORY_BYTES = (600, 16 * GIB) if SWEEP else (60, 6 * GIB)
NO_MEMORY_LIMIT = ["--memory-limit", "8000PiB"]


def capped(program, *arguments):
    script = f'ulimit -t {CPU_SECONDS} && ulimit -v {MEMORY_BYTES // 1024} && exec "$@"'
    command = ["sh", "-c", script, "sh", Path(find_compiler()).with_name(program), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def compile_model(model, *options, mesh="a=2"):
    """`model` is MLIR text or the path of a file."""
    path = write("model.mlir", model) if isinstance(model, str) else model
    arguments = [path, "--mesh", mesh, "--allow-unregistered-dialect", "--emit=json", *options]
    return capped("autoshard-opt", *arguments)


def write(name, text):
    Path(name).write_text(text)
    return Path(name)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for path in tmp_path.iterdir():
        path.unlink()


def tensor(*sizes, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in sizes)}{element}>"


def function(arguments, lines, results, name="@main"):
    """`arguments` are the types of %0, %1 and so on, and `results` maps values to their types."""
    listed = ", ".join(f"%{number}: {each}" for number, each in enumerate(arguments))
    types = ", ".join(results.values())
    body = "\n".join([*lines, f"return {', '.join(results)} : {types}"])
    return f"func.func {name}({listed}) -> ({types}) {{\n{body}\n}}\n"


def chain(kind, count=1, attributes=""):
    lines = [f'%{i + 1} = "aten.neg"(%{i}) {attributes} : ({kind}) -> {kind}' for i in range(count)]
    return function([kind], lines, {f"%{count}": kind})


def product(m, k, n):
    a, b, c = tensor(m, k), tensor(k, n), tensor(m, n)
    return function([a, b], [f'%y = "aten.mm"(%0, %1) : ({a}, {b}) -> {c}'], {"%y": c})


def axes(count, size=2):
    return ",".join(f"a{axis}={size}" for axis in range(count))


SMALL = chain(tensor(4))


def concatenation(count):
    part, whole = tensor(4, 4), tensor(4, 4 * count)
    references = ", ".join(f"{i} : index" for i in range(count))
    line = (
        f'%y = "aten.cat"({", ".join(f"%{i}" for i in range(count))}) '
        f"{{tensors = [{references}], dim = 1}} : ({', '.join([part] * count)}) -> {whole}"
    )
    return function([part] * count, [line], {"%y": whole})


def unbinding(count):
    part, whole = tensor(4), tensor(count, 4)
    line = f'%y:{count} = "aten.unbind.int"(%0) : ({whole}) -> ({", ".join([part] * count)})'
    return function([whole], [line], {"%y#0": part})


def owned_tensors(count):
    arguments = [f'{tensor(4)} {{autoshard.placement = "O({i})"}}' for i in range(count)]
    return function(arguments, [], {"%0": tensor(4)})


def in_module(depth):
    return chain(tensor(4), attributes=f'{{autoshard.module = "{".".join("m" * depth)}"}}')


def doubling_calls(levels):
    """A few lines that inline to 2**levels ops."""
    kind = tensor(4)
    text = chain(kind).replace("@main", "private @f0")
    for level in range(1, levels + 1):
        calls = [f"%{i + 1} = call @f{level - 1}(%{i}) : ({kind}) -> {kind}" for i in range(2)]
        name = "@main" if level == levels else f"private @f{level}"
        text += function([kind], calls, {"%2": kind}, name)
    return text


def nested_regions(levels):
    """The function's body is one bracket, and each level has two."""
    line = '"a.b"() ({\n' * levels + "}) : () -> ()\n" * levels
    return function([tensor(4)], [line], {"%0": tensor(4)})


def aliases(count, body, attributes="{x = #a}"):
    """Defines each of `count` aliases as `body`, in which #a is the one before."""
    lines = [f"#a{i + 1} = {body.replace('#a', f'#a{i}')}\n" for i in range(count)]
    return "".join(["#a0 = 1\n", *lines]) + chain(
        tensor(4), attributes=attributes.replace("#a", f"#a{count}")
    )


def small_graph(sizes=(4,), **kwargs):
    graph = Graph()
    types = [(sizes, torch.float32)]
    graph.outputs = graph.node("my.op.default", {"x": graph.input(sizes)}, types, kwargs)
    return graph


def archive(*parts):
    with (
        zipfile.ZipFile("model.pt2", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
        file.open("model/models/model.json", "w") as entry,
    ):
        for part in parts:
            entry.write(part.encode())
    return Path("model.pt2")


def archive_with(*parts):
    """A good archive whose JSON has one more member, which the importer has no use for."""
    return archive('{"extra":', *parts, "," + small_graph().text()[1:])


def count_values(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(count_values, items))


def archive_of_values(count):
    zeros = count - count_values(json.loads(small_graph().text())) - 1
    blocks, rest = divmod(zeros - 1, MIB)
    return archive_with("[", *["0," * MIB] * blocks, "0," * rest, "0]")


def archive_of_bytes(count):
    text = small_graph().text()
    blocks, rest = divmod(count - len(text), MIB)
    return archive(text, " " * rest, *[" " * MIB] * blocks)


def archive_that_claims(count):
    """The size in the zip's directory is all that a refusal needs."""
    path = archive(small_graph().text())
    data = bytearray(path.read_bytes())
    size = data.rindex(b"PK\x01\x02") + 24
    data[size : size + 4] = count.to_bytes(4, "little")
    path.write_bytes(data)
    return path


def nested_graphs(count):
    graph = small_graph()
    for _ in range(count):
        inner, graph = graph, Graph()
        args = {"body": inner, "x": graph.input([4])}
        graph.outputs = graph.node("higher_order.wrap", args, [([4], torch.float32)])
    return archive(graph.text())


def write_through_views(count):
    graph = Graph()
    types = [([4], torch.float32)]
    graph.outputs = view = graph.node("aten.neg.default", {"self": graph.input([4])}, types)
    for _ in range(count):
        view = graph.node("aten.view.default", {"self": view[0], "size": [4]}, types)
    graph.node("aten.neg_.default", {"self": view[0]}, types)
    return archive(graph.text())


def with_cluster(text, model=SMALL, **kwargs):
    return compile_model(model, "--cluster", write("cluster.xml", text), *NO_MEMORY_LIMIT, **kwargs)


def nccl_topology(gpus=1, depth=0, attributes=0):
    extra = "".join(f' a{i}=""' for i in range(attributes))
    inner = '<pci class="0x030200"/>' * gpus
    return f"<system{extra}>{'<pci>' * depth}{inner}{'</pci>' * depth}</system>"


def with_rules(text):
    return compile_model(SMALL, "--rules", write("my.rules", text))


def with_plan(size):
    with open("plan.xml", "w") as file:
        file.truncate(size)
    return compile_model(SMALL, "--plan", "plan.xml")


def solve(extra="0", usage=1):
    nodes = {"intervals": [[0, 1]], "costs": [[1]], "usages": [[usage]]}
    problem = json.dumps({"nodes": nodes, "edges": {"nodes": [], "costs": []}})
    text = f'{{"extra": {extra}, "problem": {problem}}}'
    return capped("autoshard-solve", write("problem.json", text), "5")


def training_step(*options):
    kind = tensor(4)
    text = (
        f'func.func @main(%w: {kind} {{autoshard.role = "parameter"}}) -> '
        f'({kind} {{autoshard.role = "gradient", autoshard.of = 0}}) {{ return %w : {kind} }}'
    )
    return compile_model(text, *options)


@dataclass
class Limit:
    most: int
    run: object  # takes a number, and returns the finished process
    refusal: str
    slow: bool = False  # to get inside
    run_past: object = None  # a cheaper way to be refused


LIMITS = {
    "mesh axes": Limit(8, lambda n: compile_model(product(512, 512, 512), mesh=axes(n)), "8 axes"),
    "ranks": Limit(
        2**20, lambda n: compile_model(product(8191, 4096, 512), mesh=f"a={n}"), "1048576 ranks"
    ),
    "ranks on two axes": Limit(
        1024, lambda n: compile_model(product(8191, 4096, 512), mesh=axes(2, n)), "1048576 ranks"
    ),
    "axis name": Limit(31, lambda n: compile_model(SMALL, mesh="a" * n + "=2"), "31 characters"),
    "dimensions": Limit(
        12, lambda n: compile_model(chain(tensor(*[4] * n), 2), mesh=axes(3)), "at most 12-D"
    ),
    "dimensions in an archive": Limit(
        12, lambda n: compile_model(archive(small_graph([2] * n).text())), "limit of 12"
    ),
    "tensor bytes": Limit(
        PIB, lambda n: compile_model(chain(tensor(n, element="i8")), *NO_MEMORY_LIMIT), "1 PiB"
    ),
    "tensor bytes in an archive": Limit(
        PIB // 4,
        lambda n: compile_model(archive(small_graph([n]).text()), *NO_MEMORY_LIMIT),
        "1 PiB",
    ),
    "graph bytes": Limit(
        64, lambda n: compile_model(chain(tensor(PIB // 4), n - 1), *NO_MEMORY_LIMIT), "64 PiB"
    ),
    "ops": Limit(
        2**21,
        lambda n: compile_model(chain(tensor(4), n - 1)),
        "at most 2097152 ops",
        slow=True,
        run_past=lambda n: compile_model(doubling_calls(n.bit_length())),
    ),
    "operands": Limit(2**14, lambda n: compile_model(concatenation(n - 1)), "16384 operands"),
    "results": Limit(2**14, lambda n: compile_model(unbinding(n - 1)), "16384 operands"),
    "owners": Limit(4096, lambda n: compile_model(owned_tensors(n), mesh="a=8192"), "4096 ways"),
    "nested modules": Limit(256, lambda n: compile_model(in_module(n)), "256 deep"),
    "optimizers": Limit(
        8, lambda n: training_step("--optimizer", "+".join(["adam"] * n)), "8 optimizers"
    ),
    "nested attributes": Limit(
        1000,
        lambda n: compile_model(
            chain(tensor(4), attributes=f"{{x = {'[' * (n - 2)}{']' * (n - 2)}}}")
        ),
        "nested more than 1000 deep",
    ),
    "nested regions": Limit(499, lambda n: compile_model(nested_regions(n)), "1000 deep"),
    "nested aliases": Limit(1000, lambda n: compile_model(aliases(n - 2, "[#a]")), "1000 deep"),
    "doubling aliases": Limit(
        24, lambda n: compile_model(aliases(n, "[#a, #a]", attributes="")), "1 GiB of text"
    ),
    "nested JSON": Limit(
        128, lambda n: compile_model(archive_with("[" * (n - 1), "]" * (n - 1))), "128 deep"
    ),
    "nested graphs": Limit(17, lambda n: compile_model(nested_graphs(n)), "128 deep"),
    "JSON values": Limit(
        2**26, lambda n: compile_model(archive_of_values(n)), "67108864 values", slow=True
    ),
    "unpacked bytes": Limit(
        GIB,
        lambda n: compile_model(archive_of_bytes(n)),
        "limit of 1 GiB",
        slow=True,
        run_past=lambda n: compile_model(archive_that_claims(n)),
    ),
    "arguments of a node": Limit(
        256,
        lambda n: compile_model(archive(small_graph(**{f"k{i}": i for i in range(n - 1)}).text())),
        "limit of 256",
    ),
    "views under a write": Limit(
        1000, lambda n: compile_model(write_through_views(n)), "1000 views"
    ),
    "cluster file": Limit(8 * MIB, lambda n: with_cluster(nccl_topology().ljust(n)), "8 MiB"),
    "devices in a node": Limit(1024, lambda n: with_cluster(nccl_topology(gpus=n)), "1024 GPUs"),
    "nested XML": Limit(256, lambda n: with_cluster(nccl_topology(depth=n - 1)), "depth"),
    "XML attributes": Limit(
        256, lambda n: with_cluster(nccl_topology(attributes=n)), "256 attributes"
    ),
    "file of rules": Limit(MIB, lambda n: with_rules("version 1".ljust(n)), "1 MiB"),
    "rules of an op": Limit(
        256, lambda n: with_rules("version 1\n" + "my.op = a -> a\n" * n), "256 rules"
    ),
    "terms of a rule": Limit(
        64, lambda n: with_rules(f"version 1\nmy.op = {','.join('a' * n)} -> a"), "64 terms"
    ),
    "nested problem": Limit(128, lambda n: solve(extra="[" * n + "]" * n), "128 deep"),
    "value in a problem": Limit(16, lambda n: solve(extra=f'"{"a" * n * MIB}"'), "16 MiB"),
    "usages in a problem": Limit(2**61 - 1, lambda n: solve(usage=n), "2^61"),
}


def check_refused(result, message):
    assert result.returncode in (1, 2), result.stderr
    assert message in result.stderr
    assert not result.stdout


def figures_of(result):
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    for name in ("cost_seconds", "bound_seconds", "step_seconds", "peak_bytes"):
        assert 0 <= figures[name] < math.inf
    assert sum(figures["memory"].values()) == figures["peak_bytes"]
    return figures


@pytest.mark.parametrize("name", [name for name in LIMITS if SWEEP or not LIMITS[name].slow])
def test_input_at_the_limit_is_accepted(name):
    result = LIMITS[name].run(LIMITS[name].most)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", LIMITS)
def test_input_past_the_limit_is_refused(name):
    limit = LIMITS[name]
    run = limit.run if SWEEP else limit.run_past or limit.run
    check_refused(run(limit.most + 1), limit.refusal)


def test_a_plan_file_past_its_limit_is_not_parsed():
    if SWEEP:
        check_refused(with_plan(256 * MIB), "cannot read this as XML")
    check_refused(with_plan(256 * MIB + 1), "limit of 256 MiB")


@pytest.mark.parametrize(
    ("option", "message"),
    [("--cluster", "8 MiB"), ("--plan", "256 MiB"), ("--rules", "MiB")],
)
def test_an_endless_file_is_refused(option, message):
    check_refused(compile_model(SMALL, option, "/dev/zero"), message)


def test_an_entry_that_understates_its_size_is_not_unpacked():
    check_refused(compile_model(archive_that_claims(10)), "corrupt")


@pytest.mark.parametrize("declaration", ['<!ENTITY a "b">', '<!ATTLIST pci a (b|c) "b">'])
def test_declarations_that_would_multiply_xml_are_refused(declaration):
    text = f"<!DOCTYPE system [{declaration}]>{nccl_topology()}"
    check_refused(with_cluster(text), "declarations are not allowed")


@pytest.mark.parametrize("sizes", [(2**32, 2**32), (2**63 - 1,), (0, 2**62, 2**62)])
def test_sizes_whose_product_overflows_are_refused(sizes):
    check_refused(compile_model(chain(tensor(*sizes))), "1 PiB")


def test_the_largest_product_has_exact_bytes_and_its_true_time():
    def figures(side):
        options = ["--place", "arg0=S(0)", "--place", "arg1=R", "--place", "out0=S(0)"]
        return figures_of(compile_model(product(side, side, side), *options, *NO_MEMORY_LIMIT))

    small, large = figures(2**14), figures(2**24)
    assert large["peak_bytes"] == 2 * PIB == small["peak_bytes"] * 2**20
    assert large["step_seconds"] == pytest.approx(small["step_seconds"] * 2**30, rel=0.01)


@pytest.mark.parametrize("figure", ["0", "-1", "1e308", "1e-308", "NaN", "INF"])
@pytest.mark.parametrize("attribute", ["gb-per-second", "efficiency"])
def test_an_absurd_cluster_figure_is_refused(attribute, figure):
    text = f'<cluster version="1"><link {attribute}="{figure}"/></cluster>'
    check_refused(with_cluster(text), "cluster.xml:1")


def test_the_largest_product_on_the_slowest_cluster_has_finite_figures():
    speed = 'gb-per-second="0.001" efficiency="0.001"'
    text = (
        '<cluster version="1"><device efficiency="0.001" launch-us="1000000">'
        '<flops type="float32" tera-per-second="0.001"/></device>'
        f"<memory {speed}/><link {speed}/><network {speed}/></cluster>"
    )
    figures = figures_of(with_cluster(text, product(2**24, 2**24, 2**24), mesh=axes(2, 1024)))
    assert figures["step_seconds"] >= 2 * 2**72 / 2**20 / 1e6


def test_a_long_chain_of_views_with_a_use_of_each():
    kind, count = tensor(8, 8), 5000
    lines = []
    for i in range(count):
        lines.append(f'%{i + 1} = "aten.t"(%{i}) : ({kind}) -> {kind}')
        lines.append(f'%y{i} = "aten.neg"(%{i + 1}) : ({kind}) -> {kind}')
    text = function([kind], lines, {f"%y{count - 1}": kind})
    assert figures_of(compile_model(text, mesh=axes(2)))["collectives"] == []


def test_a_long_name_and_a_long_glob():
    name = "a" * MIB + "b"
    text = function([f'{tensor(4)} {{autoshard.name = "{name}"}}'], [], {"%0": tensor(4)})
    result = compile_model(text, "--place", "*" + "a" * 100_000 + "b*=S(0)")
    assert figures_of(result)["placements"] == {name: "S(0)"}


def test_a_range_in_a_plan_stops_at_the_first_name_that_the_model_lacks():
    line = '<input name="arg{0-999999999}{0-999999999}" placement="R"/>'
    plan = f'<plan version="1" mesh="a=2"><function name="main">{line}</function></plan>'
    check_refused(compile_model(SMALL, "--plan", write("plan.xml", plan)), "arg00")

"""The summary, and the HTML report in a real browser."""

import json
import shutil
import subprocess

import pytest
import torch
from playwright.sync_api import sync_playwright
from torch import nn

import autoshard
from autoshard._compile.compiler import find_compiler

AWKWARD_NAME = '</script><b>"&'
# Unevenly on tp, and in only one of the two blocks for wk.
PINS = [
    "*.weight=R,R",
    "*.wq.weight=S(0),S(0)",
    "blocks.1.wk.weight=R,S(1)",
    "*.mlp.0.weight=S(1),S(0)",
]


def run(*arguments):
    result = subprocess.run([find_compiler(), *map(str, arguments)], capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def write_chain(path, names, size=64):
    """Writes a model that multiplies by each of these square matrices. Names are MLIR strings."""
    tensor = f"tensor<{size}x{size}xf32>"
    arguments = "".join(
        f', %w{i}: {tensor} {{autoshard.role = "parameter", autoshard.name = "{name}"}}'
        for i, name in enumerate(names)
    )
    body = "".join(
        f'%x{i + 1} = "aten.mm"(%x{i}, %w{i}) {{autoshard.module = "{name.rpartition(".")[0]}"}}'
        f" : ({tensor}, {tensor}) -> {tensor}\n"
        for i, name in enumerate(names)
    )
    path.write_text(
        f"func.func @main(%x0: {tensor}{arguments}) -> {tensor} {{\n"
        f"{body}return %x{len(names)} : {tensor}\n}}\n"
    )
    return path


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium; scripts/setup installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens the report for a command line. The page may log nothing and load nothing else."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    path = tmp_path / "report.html"
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))

    def open_page(*arguments):
        run(*arguments, "--emit=html", "-o", path)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture
def causal(archive):
    return [archive("causal.train"), "--mesh=dp=2,tp=3", *(f"--place={pin}" for pin in PINS)]


def text_of(page, selector):
    return page.locator(selector).inner_text().replace("\u00a0", " ")


def choose_tensor(page, name):
    page.fill("#search", name)
    page.locator("#tree button").click()


def holding(page, rank):
    page.fill("#rank", str(rank))
    return text_of(page, "#holding")


def test_summary_folds_126_blocks_onto_one_screen(tmp_path):
    names = [f"layers.{i}.{part}.weight" for i in range(126) for part in ("up", "down")]
    model = write_chain(tmp_path / "model.mlir", names)
    pins = ["--place=*.weight=R", "--place=layers.12*.up.weight=S(0)"]
    output, summary = run(model, "--mesh=dp=2", *pins, "--emit=json")
    assert json.loads(output)["summary"] == summary
    assert [line.split()[-2:] for line in summary.splitlines()[-3:]] == [
        ["R", "layers.{0..11,13..119}.up.weight"],
        ["R", "layers.{0..125}.down.weight"],
        ["S(0)", "layers.{12,120..125}.up.weight"],
    ]


def test_summary_stays_on_one_screen_when_nothing_folds(tmp_path):
    names = [f"{letter * 90}.{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    _, summary = run(write_chain(tmp_path / "model.mlir", names), "--mesh=a=2,b=2")
    lines = summary.splitlines()
    assert len(lines) == 24
    assert max(map(len, lines)) == 100
    shown = sum("..." in line for line in lines)
    assert f"and {len(names) - shown} more" in lines[-1]


def test_page_agrees_with_the_json(open_report, causal):
    figures = json.loads(run(*causal, "--emit=json")[0])
    page = open_report(*causal)
    plan = page.evaluate("plan")
    assert max(sum(sample["bytes"]) for sample in plan["memory"]) == figures["peak_bytes"]
    assert [(c["kind"], c["axes"], c["bytes"]) for c in plan["collectives"]] == [
        (c["kind"], c["axis"], c["bytes"]) for c in figures["collectives"]
    ]
    assert sum(c["exposed"] for c in plan["collectives"]) == pytest.approx(
        figures["exposed_seconds"], rel=1e-3
    )
    assert sum(span["duration"] for span in plan["compute"]) == pytest.approx(
        figures["compute_seconds"], rel=0.05
    )
    assert {span["backward"] for span in plan["compute"]} == {0, 1}
    for axis, strategy in figures["strategies"].items():
        assert axis in text_of(page, "#card-mesh") and strategy in text_of(page, "#card-mesh")
    assert "Plain FSDP would take" in text_of(page, "#card-search")


def test_page_names_the_model(open_report, tmp_path):
    path = tmp_path / "first <b>.pt2"
    torch.export.save(
        torch.export.export(nn.Sequential(nn.Linear(4, 6)), (torch.ones(2, 4),)), path
    )
    page = open_report(path, "--mesh=x=2")
    assert text_of(page, "h1") == "Sequential (first <b>.pt2) on 2 ranks of h100"
    assert page.title().startswith("Sequential (first <b>.pt2) on x=2")

    model = write_chain(tmp_path / "chain.mlir", ["a.w"])
    assert text_of(open_report(model, "--mesh=x=2"), "h1").startswith("chain.mlir on")
    model.write_text(f"module @jit_step {{ {model.read_text()} }}")
    assert text_of(open_report(model, "--mesh=x=2"), "h1").startswith("jit_step (chain.mlir) on")


def test_page_explains_its_terms(open_report, causal):
    page = open_report(*causal)
    assert page.locator("#placement-key dt").all_inner_texts() == ["R", "S(0)", "P(sum)", "O(2)"]
    assert "gathered weights" in text_of(page, "#memory-legend")
    assert "buffers" not in text_of(page, "main")
    figures = json.loads(run(*causal, "--emit=json")[0])
    assert figures["memory"]["buffers"] > 0 and "gathered weights" in figures["summary"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_colour_stands_for_one_thing(open_report, causal, scheme):
    page = open_report(*causal)
    page.emulate_media(color_scheme=scheme)
    items = page.locator(".legend li").evaluate_all(
        "items => items.map(i => [getComputedStyle(i.firstChild).backgroundColor, i.textContent])"
    )
    meanings = {(colour, text.split()[0]) for colour, text in items}
    assert {"parameters", "compute", "backward", "all_gather"} <= {word for _, word in meanings}
    assert len(meanings) == len(dict(meanings)) == len({word for _, word in meanings})


def test_tree_folds_alike_blocks_and_searches(open_report, causal):
    page = open_report(*causal)
    page.fill("#search", "WQ")
    assert "{0..1}" in text_of(page, "#tree")
    assert page.locator("#tree code").all_inner_texts() == ["S(0),S(0)"]
    page.fill("#search", "blocks.{1..7}.{wq,wk}")
    assert page.locator("#tree code").all_inner_texts() == ["S(0),S(0)", "R,S(1)"]
    page.fill("#search", "blocks.*.wk")
    assert "{0..1}" not in text_of(page, "#tree")
    assert page.locator("#tree code").all_inner_texts() == ["R,R", "R,S(1)"]
    page.locator("#tree summary").first.click()
    assert not page.locator("#tree code").first.is_visible()
    page.fill("#search", "no such module")
    assert "Nothing matches" in text_of(page, "#tree-note")


def test_ranks_hold_what_torch_chunk_gives_them(open_report, causal):
    page = open_report(*causal)
    choose_tensor(page, "blocks.0.mlp.0.weight")
    assert "tp=3 splits dimension 0 unevenly" in text_of(page, "#tensor-axes")
    for rank in range(6):
        rows, columns = torch.arange(44).chunk(3)[rank % 3], torch.arange(20).chunk(2)[rank // 3]
        expected = f"[{rows[0]}:{rows[-1] + 1}, {columns[0]}:{columns[-1] + 1}]"
        assert expected in holding(page, rank)

    choose_tensor(page, "blocks.1.wq.weight")
    assert "[32:40, :]: 8 \u00d7 20, 640 B" in holding(page, 4)
    picture = page.locator("#tensor-picture")
    picture.click(position={"x": 100, "y": picture.bounding_box()["height"] - 10})
    assert page.input_value("#rank") == "5"
    page.locator("#mesh-picture").click(position={"x": 60, "y": 25})
    assert text_of(page, "#holding").startswith("Rank 0 (dp=0, tp=0) holds [0:8, :]")


def test_empty_owned_and_strided_shards_on_512_ranks(open_report, tmp_path):
    model = write_chain(tmp_path / "model.mlir", ["a.w", "b.w"], size=40)
    page = open_report(
        model, "--mesh=x=16,y=32", "--place=a.w=S(0),S(1)", "--place=b.w=O(3),R", "--random-plan=1"
    )
    choose_tensor(page, "a.w")
    assert "(x=13, y=19) holds [39:40, 38:40]" in holding(page, 13 * 32 + 19)
    assert "holds nothing" in holding(page, 13 * 32 + 20)
    choose_tensor(page, "b.w")
    assert "holds [:, :]: 40 \u00d7 40" in holding(page, 3 * 32 + 7)
    assert "holds nothing" in holding(page, 0)

    page = open_report(model, "--mesh=x=2", "--place=arg0=S(0:5x[8])")
    choose_tensor(page, "arg0")
    assert "holds [(:, 4:8) of 5\u00d78, :]: 20 \u00d7 40" in holding(page, 1)


def test_collectives_lead_to_their_time_and_tensor(open_report, causal):
    options = *causal, "--bucket-size=1KiB"
    page = open_report(*options)
    assert "blocks.{0..1}.wq" in text_of(page, "#collective-table")
    page.uncheck("#collective-fold")
    page.select_option("#collective-order", "bytes")
    largest = max(
        json.loads(run(*options, "--emit=json")[0])["collectives"], key=lambda c: c["bytes"]
    )
    row = page.locator("#collective-table tbody tr").first
    assert f"{largest['bytes'] / 1024:.1f}".removesuffix(".0") + "\u00a0KiB" in row.inner_text()
    kind = row.inner_text().split()[0]

    row.get_by_role("button", name="tensor").click()
    assert text_of(page, "#tensor-name").startswith(f"{kind} of")
    before = text_of(page, "#tensor-type")
    page.get_by_label("After", exact=True).check()
    assert text_of(page, "#tensor-type") != before

    whole_step = text_of(page, "#range")
    row.get_by_role("button", name="timeline").click()
    assert text_of(page, "#readout").startswith(f"{kind} on")
    page.click("#zoom-in")
    assert text_of(page, "#range") != whole_step
    page.click("#zoom-reset")
    assert text_of(page, "#range") == whole_step

    chart = page.locator("#memory-chart")
    chart.drag_to(chart, source_position={"x": 300, "y": 50}, target_position={"x": 500, "y": 50})
    assert "is live: parameters" in text_of(page, "#readout")
    assert text_of(page, "#range") != whole_step


def test_a_collective_names_its_module_and_source_line(open_report, tmp_path):
    model = write_chain(tmp_path / "model.mlir", ["first.w", "second.w"])
    page = open_report(model, "--mesh=x=2", "--place=*=R", "--place=second.w=S(0)")
    cause = text_of(page, "#collective-table tbody td:nth-child(2)")
    assert cause.startswith("second\naten.mm, forward") and cause.endswith("/model.mlir:3")


def test_page_fits_a_phone_and_follows_the_colour_scheme(open_report, causal):
    page = open_report(*causal)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


def test_a_model_with_no_work_has_a_page(open_report, tmp_path):
    page = open_report(write_chain(tmp_path / "model.mlir", []), "--mesh=dp=1")
    assert text_of(page, "#collective-note") == "This plan needs no communication."
    assert "NaN" not in text_of(page, "main")


def test_markup_in_a_module_name_stays_text(open_report, tmp_path):
    model = nn.Sequential()
    model.add_module(AWKWARD_NAME, nn.Linear(4, 6))
    path = tmp_path / "model.pt2"
    torch.export.save(autoshard.trace(model, (torch.ones(2, 4),), train=False), path)
    options = [path, "--mesh=tp=2", "--place=*.weight=S(1)", "--place=out0=R"]
    assert f"{AWKWARD_NAME}.weight" in json.loads(run(*options, "--emit=json")[0])["placements"]
    page = open_report(*options)
    for selector in ("#tree", "#collective-table", "#tensor-name"):
        assert AWKWARD_NAME in text_of(page, selector)
    assert page.locator("b").count() == 0
    assert page.locator("script").count() == 2


def test_control_characters_and_bad_utf8_stay_text(open_report, tmp_path):
    names = [r"<!--<script>\1B[2J\FF.w", "__proto__.w", "/* SCRIPTS */.w"]
    model = write_chain(tmp_path / "model.mlir", names)
    output, summary = run(model, "--mesh=tp=2", "--emit=json")
    assert r"<!--<script>\x1b[2J\xff.w" in summary
    assert summary.replace("\n", "").isprintable()
    assert "<!--<script>\x1b[2J\ufffd.w" in json.loads(output)["placements"]
    tree = text_of(open_report(model, "--mesh=tp=2"), "#tree")
    for module in ("<!--<script>\x1b[2J\ufffd", "__proto__", "/* SCRIPTS */"):
        assert module in tree


def test_a_pipeline_shows_its_stages_and_its_bubble(open_report, archive):
    options = archive("llama.train"), "--mesh=pp=2", "--pipeline=pp", "--microbatches=4"
    page = open_report(*options, "--stages=2")
    assert "bubble" in text_of(page, "#card-time")
    first, last = page.locator("#stage-table tbody tr").all_inner_texts()
    assert "embed_tokens" in first
    assert "lm_head" in last
    assert page.evaluate("document.getElementById('timetable').height") > 0
    answer = run(*options, "--stages=2", "--explain=*lm_head", "--emit=json")[1]
    assert "held by    rank 1 of the pipeline" in answer
    assert "stage      1" in answer
    assert open_report(options[0], "--mesh=dp=2").locator("#stages").is_hidden()

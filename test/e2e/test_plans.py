"""Plan files, explanations and the choice of a mesh, on whole models."""

import json
import re

import pytest

from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._verify.verify import verify_programs

MESH = ["--mesh", "dp=2,tp=2"]


def compile_text(path, *options):
    return run_compiler(path, [str(option) for option in options])[0]


def figures(path, *options):
    return json.loads(compile_text(path, *options, "--emit=json"))


def save(path, folder, *options):
    plan = folder / "plan.xml"
    plan.write_text(compile_text(path, *options, "--emit=plan"))
    return plan


def assert_round_trip(path, folder, *options):
    plan = save(path, folder, *options)
    for form in ("--emit=mlir", "--emit=python"):
        text, messages = run_compiler(path, ["--plan", str(plan), form, "--quiet"])
        assert text == compile_text(path, *options, form)
        assert messages == ""


@pytest.mark.parametrize("name", ["mlp", "gpt2.train", "causal.train"])
def test_a_saved_plan_gives_the_same_program(archive, tmp_path, name):
    assert_round_trip(archive(name), tmp_path, "--mesh", "x=3")
    assert_round_trip(archive(name), tmp_path, *MESH, "--random-plan", 1)


@pytest.mark.parametrize(
    "options",
    [
        ["--tag", "recompute=path:*.layers.*", "--tag", "fully_shard@tp=class:LlamaMLP"],
        ["--place", "*embed_tokens.weight=O(1),R", "--place", "out1=R,R", "--optimizer", "sgd"],
        ["--cluster", "cpu", "--bucket-size", "1KiB", "--memory-limit", "1GiB"],
    ],
)
def test_a_plan_stores_its_settings(archive, tmp_path, options):
    assert_round_trip(archive("llama.train"), tmp_path, *MESH, "--random-plan", 2, *options)


def test_a_plan_is_read_however_an_editor_saves_it(archive, tmp_path):
    path = archive("mlp.train")
    plan = save(path, tmp_path, *MESH, "--random-plan", 1)
    text, expected = plan.read_text(), compile_text(path, "--plan", plan)
    words = r'</?\w+|[\w-]+="|(?<=pass=")\w+|(?<=digest=")\w+'
    variants = [
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        ("\n\n" + text.replace("\n", "\n\n")).encode(),
        re.sub(words, lambda word: word[0].upper(), text).replace("S(", "s(").encode(),
    ]
    for variant in variants:
        plan.write_bytes(variant)
        assert compile_text(path, "--plan", plan) == expected


def test_edits_hold_and_give_the_right_numbers(archive, tmp_path):
    path = archive("causal.train")
    plan = save(path, tmp_path, *MESH, "--random-plan", 3)
    text, before = plan.read_text(), figures(path, "--plan", plan)["placements"]
    line, name, old = re.search(
        r'(<parameter name="([\w.]+)" placement="(.*?)".*type="\d+x\d+x.*\n)', text
    ).groups()
    new = "S(1),S(0)" if old != "S(1),S(0)" else "R,R"
    edits = [
        (text.replace(line, line.replace(old, new, 1)), {name: new}),
        (text.replace(line, ""), {name: None}),
        (re.sub(r"<module .*?</module>", "", text, count=2, flags=re.DOTALL), {}),
    ]
    programs = []
    for edited, changes in edits:
        plan.write_text(edited)
        after = figures(path, "--plan", plan)["placements"]
        assert after == before | {key: value or after[key] for key, value in changes.items()}
        programs.append((path, compile_text(path, "--plan", plan, "--emit=python")))
        assert_round_trip(path, tmp_path, "--plan", plan.rename(tmp_path / "edited.xml"))
    assert list(verify_programs(programs)) == [[]] * len(programs)


def test_an_edit_is_held_to_the_stored_limit(archive, tmp_path):
    path = archive("mlp.train")
    limit = figures(path, *MESH)["peak_bytes"] // 2
    plan = save(path, tmp_path, *MESH, "--memory-limit", limit)
    pattern = r'(<parameter name=".*?") .* type='
    plan.write_text(re.sub(pattern, r'\1 placement="R,R" type=', plan.read_text()))
    with pytest.raises(CompilerError, match="the given plan has a peak") as refusal:
        compile_text(path, "--plan", plan)
    assert refusal.value.status == 3


def test_a_plan_for_another_model_is_refused(archive, tmp_path):
    plan = save(archive("mlp"), tmp_path, *MESH)
    with pytest.raises(CompilerError, match="another graph: 'out0' is 10x5xf32 in it") as refusal:
        compile_text(archive("mlp.train"), "--plan", plan)
    assert refusal.value.status == 1


@pytest.mark.parametrize("share", [1, 0.6])
def test_prices_agree_with_planning_again(archive, share):
    path = archive("mlp.train")
    options = [*MESH, "--memory-limit", str(int(figures(path, *MESH)["peak_bytes"] * share))]
    messages = run_compiler(path, [*options, "--explain", "*.weight", "--emit=json"])[1]
    prices = re.findall(r"next best .* with a step of (\S+) s.*\n.*\n *--place '(.*)'", messages)
    assert len(prices) == messages.count("\nparameter ") > 1
    assert ("forced by  memory" in messages) == (share < 1)
    for price, pin in prices:
        cost = figures(path, *options, "--place", pin)["cost_seconds"]
        assert cost == pytest.approx(float(price), rel=1e-5)


def test_the_price_of_an_op_agrees_with_pinning_it(archive, tmp_path):
    path, pinned = archive("mlp"), tmp_path / "pinned.mlir"
    text = compile_text(path, "--pass-pipeline=builtin.module()")
    op = re.search(r'"(aten\.[\w.]+)"\(.*?\) \{.*?autoshard\.module = "(.*?)"', text)
    messages = run_compiler(path, [*MESH, "--explain", f"{op[2]}/{op[1]}"])[1]
    placement, price = re.search(r"next best  (\S+) with a step of (\S+) s", messages).groups()
    pinned.write_text(text.replace(op[0], f'{op[0]}, autoshard.placement = "{placement}"', 1))
    assert figures(pinned, *MESH)["cost_seconds"] == pytest.approx(float(price), rel=1e-5)


def test_the_chosen_mesh_is_planned_as_if_it_were_given(archive):
    path = archive("mlp.train")
    limit = ["--memory-limit", figures(path, "--mesh", "dp=1")["peak_bytes"] // 2]
    chosen = figures(path, "--devices", 4, *limit)
    assert chosen == figures(path, "--mesh", chosen["mesh"], *limit)
    assert chosen["step_seconds"] <= figures(path, "--mesh", "dp=4", *limit)["step_seconds"]
    with pytest.raises(CompilerError) as refusal:
        figures(path, "--devices", 4, "--memory-limit", 100)
    assert refusal.value.status == 3

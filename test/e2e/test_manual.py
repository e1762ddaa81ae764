"""The manual's links lead somewhere, and its commands run as written and print what it shows."""

import os
import re
import shutil
import subprocess

import pytest
from manual import BLOCK, PAGES, ROOT, list_blocks, list_fragments

ENVIRONMENT = {
    **os.environ,
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
NUMBER = re.compile(r"\d+(\.\d+)?(e[-+]\d+)?")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme, *others = PAGES.values()
    assert [page for page in others if f"(docs/{page.name}) |" not in readme.read_text()] == []


def test_the_source_names_only_pages_that_exist():
    folders = ["dialect", "include", "lib", "passes", "python", "schemas", "test", "tools"]
    command = ["grep", "-rhoIE", r"docs/[a-z-]+\.md", *folders]
    named = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert {name for name in named if not (ROOT / name).exists()} == set()


def test_every_fragment_of_python_has_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "test/e2e").glob("test_*.py"))
    tested = re.findall(r'run_fragment\(\s*"(.*?)",\s*"(.*?)"', tests)
    assert {(page, x.heading) for page in PAGES for x in list_fragments(page)} == set(tested)


def without_numbers(text):
    return [NUMBER.sub("0", line).split() for line in text.splitlines() if line != "..."]


def run_page(page, folder):
    """Writes the page's files, runs its commands, and returns what they print."""
    for name in "examples", "build":
        (folder / name).symlink_to(ROOT / name)
    blocks, outputs = list_blocks(page), []
    for block in blocks:
        if block.file_name:
            with (folder / block.file_name).open("a") as file:
                file.write(block.text)
    for block, after in zip(blocks, [*blocks[1:], None], strict=True):
        if block.language != "sh":
            continue
        done = subprocess.run(
            ["bash", "-ec", f"exec 2>&1\n{block.text}"],
            cwd=folder,
            env=ENVIRONMENT,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0 and "warning:" not in done.stdout, block.text + done.stdout
        if after and (after.heading, after.language) == (block.heading, "text"):
            printed = iter(without_numbers(done.stdout))
            assert all(line in printed for line in without_numbers(after.text)), done.stdout
        outputs.append(done.stdout)
    return "".join(outputs)


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The folder and the output of the PyTorch guide, whose archives other pages use."""
    folder = tmp_path_factory.mktemp("guide")
    return folder, run_page("pytorch.md", folder)


def test_the_pytorch_guide_trains(guide):
    folder, output = guide
    losses = [float(loss) for loss in re.findall(r"step \d: loss (\S+)", output)]
    assert losses[-1] < losses[0] / 2
    assert all((folder / name).stat().st_size for name in ("report.html", "plan.json"))


# test/jax runs the JAX guide.
OTHERS = [
    page
    for page in PAGES
    if page not in ("pytorch.md", "jax.md") and any(x.language == "sh" for x in list_blocks(page))
]
# A file that a page's commands leave, and what it holds.
RESULTS = {
    "README.md": ("ranks.mlir", b"autoshard.all_reduce"),
    "archives.md": ("out.pt", b"data.pkl"),
    "compiler.md": ("mlp.ll", b"call void @autoshard_hop_float32"),
    "plans.md": ("ranks.py", b'MESH = {"node": 2, "gpu": 8}'),
}


@pytest.mark.parametrize("page", OTHERS)
def test_the_commands_run(page, request, tmp_path):
    for name in "small.pt2", "large.pt2":
        if name in PAGES[page].read_text():
            shutil.copy(request.getfixturevalue("guide")[0] / name, tmp_path)
    run_page(page, tmp_path)
    if page in RESULTS:
        name, content = RESULTS[page]
        assert content in (tmp_path / name).read_bytes()


def test_the_example_of_rules_is_read(tmp_path):
    (rules,) = (x for x in list_blocks("ops.md") if x.file_name)
    (tmp_path / rules.file_name).write_text(rules.text)
    model = """
    func.func @main(%x: tensor<4x6xf32> {autoshard.placement = "S(1)"}) -> tensor<4xf32> {
      %y = "mydialect.peak"(%x) {autoshard.placement = "P(max)"}
          : (tensor<4x6xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    command = ["autoshard-opt", "--mesh=x=2", "--rules", rules.file_name, "--quiet"]
    program = subprocess.check_output(command, input=model, cwd=tmp_path, text=True)
    assert "(tensor<4x3xf32>) -> tensor<4xf32>" in program

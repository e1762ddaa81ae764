"""The manual's links lead somewhere, and its tutorial and commands run as written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_tutorial_runs(tmp_path):
    output = ""
    for language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "python":
            (tmp_path / text.split()[1]).write_text(text)
        elif language == "sh":
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            output += subprocess.check_output(
                ["bash", "-ec", text], cwd=tmp_path, env=environment, text=True, timeout=600
            )
    losses = [float(loss) for loss in re.findall(r"step \d: loss (\S+)", output)]
    assert len(losses) == 10
    assert losses[-1] < losses[0] / 2
    assert all((tmp_path / name).stat().st_size for name in ("report.html", "plan.xml", "out.pt"))


def test_the_examples_of_the_commands_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = BLOCK.findall((ROOT / "docs/command.md").read_text())
    script = "".join(text for language, text in blocks if language == "sh")
    output = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True, timeout=600)
    assert "autoshard.per_rank" in output
    assert re.fullmatch(r"\[\d+(, \d+)*\]", output.splitlines()[-1])

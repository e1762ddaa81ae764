"""Reads the blocks of code in the manual, so that tests can run them as they are written.

A block that starts with a comment such as `# train.py` is a file. Any other block of Python is a
fragment, which needs names that a test gives it.
"""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    heading: str
    language: str
    text: str

    @property
    def file_name(self):
        found = re.match(r"# (\w+\.\w+)\b", self.text)
        return found and found[1]


def list_blocks(page):
    blocks, heading = [], ""
    pattern = re.compile(rf"^#+ ([^\n]*)|{BLOCK.pattern}", BLOCK.flags)
    for title, language, text in pattern.findall(PAGES[page].read_text()):
        if title:
            heading = title
        else:
            blocks.append(Block(heading, language, text))
    return blocks


def list_fragments(page):
    return [x for x in list_blocks(page) if x.language == "python" and not x.file_name]


def run_fragment(page, heading, **names):
    """Returns the names that the fragment under this heading leaves."""
    (block,) = (x for x in list_fragments(page) if x.heading == heading)
    exec(compile(block.text, f"{page}: {heading}", "exec"), names)
    return names

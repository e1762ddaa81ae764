"""Carries a plan file's settings to later programs, and migrates a file of an older tracer."""

import re
from collections.abc import Collection
from pathlib import Path
from xml.etree import ElementTree

from .._record.graph import Graph
from .tags import keep_tags_that_ran

# An earlier release traced some models to other ops, so its plans lack this line and may not match.
_MARK = "<!-- The graph is that of a recorded call. -->\n"


def mark_plan(text: str) -> str:
    return text + _MARK


def migrate_plan(path: Path, folder: Path) -> Path | None:
    """Writes the plan without its lines for ops. Returns None if it is not an older one."""
    data = path.read_bytes()
    if any(_MARK.strip().encode(encoding) in data for encoding in ("utf-8", "utf-16-le")):
        return None
    root = ElementTree.fromstring(data)
    for function in root:
        if function.tag.lower() == "function":
            function[:] = [line for line in function if line.tag.lower() in ("parameter", "input")]
    ElementTree.ElementTree(root).write(folder / path.name, "utf-8")
    return folder / path.name


def list_stored_options(text: str, folder: Path, graph: Graph) -> list[str]:
    """Takes a plan that the compiler wrote. Files that the options name go in `folder`."""
    options = []
    for index, element in enumerate(ElementTree.fromstring(text)):
        value, file = _unescape(element.text or ""), folder / f"{element.tag}{index}.xml"
        if element.tag in ("cluster", "rules"):
            file.write_text(
                value if element.tag == "rules" else ElementTree.tostring(element, "unicode"),
                "utf-8",
            )
            options += [f"--{element.tag}", str(file)]
        elif element.tag != "function" and (
            element.tag != "tag" or keep_tags_that_ran([value], graph)
        ):
            options += [f"--{element.tag}", value]
    return options


def list_stored_tags(text: str) -> list[str]:
    return [_unescape(element.text or "") for element in ElementTree.fromstring(text).iter("tag")]


def drop_settings(text: str, names: Collection[str]) -> str:
    root = ElementTree.fromstring(text)
    root[:] = [element for element in root if element.tag not in names]
    return ElementTree.tostring(root, "unicode")


def _unescape(text: str) -> str:
    data = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda m: bytes([int(m[1], 16)]), text.encode())
    return data.decode()

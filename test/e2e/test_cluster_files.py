"""Cluster files on disk: encodings, sizes, references to other files and the documented example."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]
THREE_DEVICES = '<cluster version="1">\n<!-- Zürich -->\n<nodes devices="3"/>\n</cluster>\n'


def load(cluster: object) -> subprocess.CompletedProcess[str]:
    command = [str(ROOT / "build/bin/hardware-probe"), "cluster", str(cluster)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def figures(cluster: object) -> dict[str, dict[str, str]]:
    result = load(cluster)
    assert result.returncode == 0, result.stderr
    return {element.tag: element.attrib for element in ElementTree.fromstring(result.stdout)}


def refusal(cluster: object) -> str:
    """Returns the only error, having checked that nothing but its hints came with it."""
    result = load(cluster)
    error, *hints = result.stderr.splitlines()
    assert result.returncode == 1 and ": error: " in error
    assert all(hint.startswith("  hint: ") for hint in hints), result.stderr
    return error


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "my cluster.xml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends(path: Path, encoding: str, newline: str) -> None:
    mark = "\ufeff" if encoding.startswith("utf-16") else ""
    path.write_text(mark + THREE_DEVICES, encoding=encoding, newline=newline)
    assert figures(path)["nodes"]["devices"] == "3"
    path.write_text(mark + THREE_DEVICES.replace("3", "0"), encoding=encoding, newline=newline)
    assert refusal(path).startswith(f"{path}:3: ")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        bytes(range(256)),
        THREE_DEVICES.encode()[:40],
        THREE_DEVICES.encode("latin-1"),
        b"\xff\xfe<\x00a\x00\x00\xd8>\x00",
        b'<?xml version="1.0" encoding="no-such"?><cluster version="1"/>',
        b"<system>" + b"<pci>" * 10_000,
    ],
    ids=["empty", "binary", "truncated", "latin-1", "bad utf-16", "unknown encoding", "deep"],
)
def test_a_damaged_file_gives_one_error(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    assert refusal(path).startswith(str(path))


def test_missing_files_and_folders(tmp_path: Path) -> None:
    assert "neither a preset nor a readable file" in refusal(tmp_path / "absent.xml")
    assert "h100, " in load(tmp_path / "absent.xml").stderr
    assert "Is a directory" in refusal(tmp_path)


def test_a_huge_file_is_refused(path: Path) -> None:
    with path.open("wb") as file:
        file.truncate(1 << 30)
    assert "larger than 8 MiB" in refusal(path)


def test_an_entity_cannot_bring_in_another_file(path: Path, tmp_path: Path) -> None:
    other = tmp_path / "other.xml"
    other.write_text('<nodes devices="3"/>')
    doctype = f'<!DOCTYPE cluster [<!ENTITY other SYSTEM "{other.as_uri()}">]>'
    path.write_text(doctype + '<cluster version="1">&other;</cluster>')
    assert "entity declarations are not allowed" in refusal(path)


def test_a_dtd_is_not_loaded(path: Path, tmp_path: Path) -> None:
    dtd = tmp_path / "broken.dtd"
    dtd.write_text("<!this would be an error")
    path.write_text(f'<!DOCTYPE cluster SYSTEM "{dtd.as_uri()}">' + THREE_DEVICES)
    assert figures(path)["nodes"]["devices"] == "3"


def test_a_preset_can_name_the_gpu_of_a_file(path: Path) -> None:
    path.write_text('<system><pci class="0x030200"/><pci class="0x030200"/></system>')
    assert figures(path)["device"]["name"] == "h100"
    named = figures(f"a100:{path}")
    assert (named["device"]["name"], named["nodes"]["devices"]) == ("a100", "2")


def test_the_manuals_examples_load(path: Path) -> None:
    examples = re.findall(r"```xml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        path.write_text(example)
        given = ElementTree.fromstring(example).findall("nodes")[0].attrib
        assert figures(path)["nodes"].items() >= given.items()

"""Keeps the compiler's answers on disk, under a digest of all that it was given.

An entry is JSON behind a checksum, and appears by a rename. So jobs can share the folder, and a
damaged or unfinished entry is a miss. A folder that cannot be written is no error.
"""

import contextlib
import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .compiler import find_compiler

FORMAT_VERSION = 1
LIMIT_BYTES = 1 << 30

_OPTIONS_OF_FILES = "--cluster", "--plan", "--rules"


def find_folder() -> Path | None:
    chosen = os.environ.get("AUTOSHARD_CACHE", "")
    if chosen.lower() in ("0", "off", "false", "no"):
        return None
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "autoshard", "programs")
    return Path(os.path.expanduser(chosen or usual))


def find_entry(archive: Path, options: Sequence[str]) -> Path | None:
    """Returns where the answer to this run of the compiler belongs, or None without a cache."""
    if (folder := find_folder()) is None:
        return None
    # The compiler carries the runtime too, so it stands for the version of both.
    compiler = os.stat(find_compiler())
    words = [option.replace(str(archive.parent), "") for option in options]
    parts = [repr((FORMAT_VERSION, compiler.st_size, compiler.st_mtime_ns, words)).encode()]
    named = [path for flag, path in itertools.pairwise(options) if flag in _OPTIONS_OF_FILES]
    files = [archive, *map(Path, named)]
    try:
        parts += [path.read_bytes() for path in files if os.path.isfile(path)]
    except OSError:
        return None  # The compiler will say what is wrong.
    return folder / f"{_digest(parts)}.entry"


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def read_entry(path: Path) -> Any:
    """Returns None for a miss."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _digest([path.name.encode(), content]).encode():
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return json.loads(content)


def write_entry(path: Path, value: Any) -> None:
    content = json.dumps(value).encode()
    with contextlib.suppress(OSError):
        # An entry is a program that will be run, so only its owner may write there.
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(".entry", "draft-", path.parent)
        with open(handle, "wb") as file:
            file.write(_digest([path.name.encode(), content]).encode() + b"\n" + content)
        os.replace(draft, path)
        _trim(path.parent)


def _trim(folder: Path) -> None:
    """Deletes what was used longest ago, drafts that a kill has left included."""
    entries = []
    for path in folder.glob("*.entry"):
        with contextlib.suppress(OSError):  # Another job may be trimming too.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
            total -= size

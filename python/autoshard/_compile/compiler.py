"""Finds and runs autoshard-opt."""

import importlib.metadata
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path


class CompilerError(Exception):
    """autoshard-opt is missing or failed. The message is ready to print."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def find_compiler() -> str:
    """Looks at $AUTOSHARD_OPT, this checkout's build/bin, the installed package and the PATH."""
    if chosen := os.environ.get("AUTOSHARD_OPT"):
        if found := shutil.which(chosen):
            return found
        raise CompilerError(f"error: AUTOSHARD_OPT is '{chosen}', which is not a program")
    built = Path(__file__).resolve().parents[3] / "build" / "bin" / "autoshard-opt"
    if found := shutil.which(built) or _find_installed() or shutil.which("autoshard-opt"):
        return found
    raise CompilerError(
        "error: cannot find autoshard-opt\n"
        "  hint: build it with `cmake -S . -B build -G Ninja && cmake --build build`, "
        "or set AUTOSHARD_OPT"
    )


def _find_installed() -> str | None:
    """The wheel's scripts are not on the PATH unless its environment has been activated."""
    try:
        files = importlib.metadata.files("autoshard") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((shutil.which(str(f.locate())) for f in files if f.name == "autoshard-opt"), None)


def run_compiler(archive: Path | str, options: Sequence[str]) -> tuple[str, str]:
    """Returns what autoshard-opt writes, and its warnings."""
    command = [find_compiler(), str(archive), "--quiet", *options]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode < 0:
        message = f"{done.stderr}error: signal {-done.returncode} ended {' '.join(command)}"
        raise CompilerError(message, 128 - done.returncode)
    if done.returncode:
        raise CompilerError(done.stderr.rstrip(), done.returncode)
    return done.stdout, done.stderr

"""What the front end keeps around a run of the compiler: its folder, and its view of globs."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from autoshard._compile import scratch
from autoshard._compile.compiler import CompilerError, run_compiler
from autoshard._compile.globs import list_class_names, matches

ARCHIVE = Path(__file__).parents[1] / "released" / "version1" / "model.pt2"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_folder(tmp_path, number):
    script = f"""
import runpy
with runpy.run_path({scratch.__file__!r})["scratch_folder"]() as folder:
    open(folder + "/model.pt2", "w").close()
    print(folder, flush=True)
    input()
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        folder = Path(process.stdout.readline().strip())
        assert list(tmp_path.iterdir()) == [folder]
        os.killpg(process.pid, number)  # As torchrun does.
        assert process.wait() == -number
    for _ in range(3000):
        time.sleep(0.01 * folder.exists())
    assert not folder.exists()


def test_a_full_folder_is_named_with_a_way_out():
    with pytest.raises(OSError, match="set TMPDIR") as caught, scratch.scratch_folder() as folder:
        Path(folder, "model.pt2").symlink_to("/dev/full")
        Path(folder, "model.pt2").write_text("graph")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, folder)
    assert not Path(folder).exists()


def accepts(target):
    try:
        run_compiler(ARCHIVE, ["--mesh=x=2", "--autoshard-tag", f"--tag=replicate={target}"])
    except CompilerError as error:
        assert "matches no module" in str(error)
        return False
    return True


def test_the_front_end_foresees_what_the_compiler_matches():
    paths = ["", "embed", "head", "layers", "layers.0", "layers.1", "layers.2"]
    good = ["layers.{2..9}", "l*.{7, 1-0}", "{tail,h*}", r"\x68ead", "layers.{0..999999999}"]
    bad = ["layers.{3..9}", "layers.{00..02}", "{tail,hea}", r"\x2a", "layers.{0", "l.yers"]
    for glob in good + bad:
        assert bool(matches(glob, paths)) == accepts(f"path:{glob}") == (glob in good), glob
    names = list_class_names(["torch.nn.modules.linear.Linear"])
    for name in "Linear", "nn.Linear", "torch.nn.Linear", "torch.linear.Linear", "n.Linear":
        assert (name in names) == accepts(f"class:{name}"), name

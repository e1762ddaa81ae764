"""A temporary folder that goes away however the process ends."""

import errno
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A library must not take over SIGTERM, and cannot catch SIGKILL. So a shell stands by, outside
    the process group that torchrun signals, and removes the folder if this process goes."""
    with tempfile.TemporaryDirectory(prefix="autoshard-") as folder:
        command = ["/bin/sh", "-c", 'read -r line; rm -rf -- "$0"', folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as shell:
            try:
                yield folder
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                cause = f"{error.strerror} (set TMPDIR to a folder with more room)"
                raise OSError(error.errno, cause, folder) from error
            finally:
                shell.kill()

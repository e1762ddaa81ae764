"""Runs a function on several ranks of this machine, and ends them all if one fails.

Ranks are forked, so they start in milliseconds with everything that the caller has imported and
loaded. Each has one thread and a gloo process group on the loopback interface.
"""

import ctypes
import datetime
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

DEFAULT_TIMEOUT_SECONDS = 120.0


class RankError(Exception):
    """A rank raised an exception, died or hung."""


def run_on_ranks(
    count: int, function: Callable[[], T], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> list[T]:
    """Calls `function` on each of `count` ranks, and returns its results in rank order."""
    (results,) = step_on_ranks(count, lambda: [function()], timeout_seconds)
    return results


def step_on_ranks(
    count: int, steps: Callable[[], Iterable[T]], timeout_seconds: float
) -> Generator[list[T], None, None]:
    """Iterates over `steps()` on every rank in lockstep, and yields each step's values."""
    context = multiprocessing.get_context("fork")
    processes: list[BaseProcess] = []
    pipes: list[Connection] = []
    # The ranks meet in a file in memory, which needs no room on a disk and cannot be left behind.
    # Some builds of Python lack os.memfd_create.
    with open(ctypes.CDLL(None).memfd_create(b"store", 0), "rb") as file:
        store = f"/proc/self/fd/{file.fileno()}"
        try:
            for rank in range(count):
                ours, theirs = context.Pipe()
                pipes.append(ours)
                arguments = rank, count, store, steps, theirs, pipes, timeout_seconds
                process = context.Process(target=_serve, args=arguments, daemon=True)
                with warnings.catch_warnings():
                    # The threads that Python warns of are PyTorch's pools, which ranks do not use.
                    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                    process.start()
                processes.append(process)
                theirs.close()
            while values := _collect(pipes, processes, timeout_seconds):
                yield values
                for pipe in pipes:
                    with suppress(BrokenPipeError):  # The next _collect names the dead rank.
                        pipe.send_bytes(b"")
        finally:
            for started in processes:
                started.kill()
            for started in processes:
                started.join()
            for pipe in pipes:
                pipe.close()


def _collect(
    pipes: Sequence[Connection], processes: Sequence[BaseProcess], timeout_seconds: float
) -> list[Any]:
    """Returns one value from each rank, or nothing once they have finished."""
    deadline = time.monotonic() + timeout_seconds
    waiting = dict(enumerate(pipes))
    values = {}
    while waiting:
        ready = wait(list(waiting.values()), max(deadline - time.monotonic(), 0))
        if not ready:
            ranks = ", ".join(map(str, waiting))
            raise RankError(f"no answer in {timeout_seconds:g} s from rank {ranks}")
        errors = []
        for rank in [rank for rank, pipe in waiting.items() if pipe in ready]:
            try:
                kind, value = pickle.loads(waiting.pop(rank).recv_bytes())
            except (EOFError, ConnectionError):
                raise RankError(f"rank {rank} {_describe_death(processes[rank])}") from None
            if kind == "error":
                errors.append(f"rank {rank} failed:\n{value}")
            elif kind == "value":
                values[rank] = value
        if errors:
            raise RankError(errors[0])
    if 0 < len(values) < len(pipes):
        raise RankError("the ranks took different numbers of steps")
    return [values[rank] for rank in sorted(values)]


def _describe_death(process: BaseProcess) -> str:
    process.join()
    status = process.exitcode or 0
    return f"died: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"


def _serve(
    rank: int,
    count: int,
    store: str,
    steps: Callable[[], Iterable[Any]],
    pipe: Connection,
    inherited: Sequence[Connection],
    timeout_seconds: float,
) -> None:
    """The life of a rank. It never leaves by itself, since its peers would then fail too."""

    def report(kind: str, value: Any) -> None:
        sys.stdout.flush()
        # Plain pickle copies tensors, where a pipe's own would share memory with this process.
        message = pickle.dumps((kind, value))
        try:
            pipe.send_bytes(message)
            pipe.recv_bytes()
        except (EOFError, ConnectionError):
            os._exit(1)

    for other in inherited:
        other.close()  # So that this rank notices if its parent goes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        torch.set_num_threads(1)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group(
            "gloo",
            init_method=f"file://{store}",
            rank=rank,
            world_size=count,
            timeout=datetime.timedelta(seconds=2 * timeout_seconds),
        )
        for value in steps():
            report("value", value)
        report("end", None)
    except BaseException:
        report("error", traceback.format_exc().rstrip())

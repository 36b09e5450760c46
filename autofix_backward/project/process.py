"""A worker process, for `check` on a large input and for the language server."""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, Generic, TypeVar, cast

from autofix_backward.project.collector import relaxed_collector

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_START = f"""\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
sys.path[:] = sys.argv[1:]
import {__name__} as worker
worker.serve()
"""


class WorkerDiedError(Exception):
    """The process ended before it had replied."""


class WorkerProcess(Generic[Request, Reply]):
    """Has a copy of `handler` answer one request at a time. All that crosses is pickled.

    The standard pools can neither stop one job nor tell which job killed a process. And where they
    start a new Python, the current folder is on its path, so that a user's random.py would be run.
    """

    def __init__(self, handler: Callable[[Request], Reply]) -> None:
        self._unsent = pickle.dumps(handler)  # It goes with the first request: writing may block.
        command = [sys.executable, "-P", "-c", _START, *map(os.path.abspath, sys.path)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, request: Request) -> Reply:
        """Waits for the reply. Raises WorkerDiedError, also if another thread calls `stop`."""
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            self._process.stdin.write(self._unsent + pickle.dumps(request))
            self._process.stdin.flush()
            self._unsent = b""
            return cast(Reply, pickle.load(self._process.stdout))
        except Exception:  # It died, perhaps halfway through its reply.
            self.stop()
            raise WorkerDiedError(f"ended with status {self._process.returncode}") from None

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


def claim_stdout() -> BinaryIO:
    """Takes standard output for the caller alone. A stray print then goes to standard error."""
    private = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return private


def serve() -> None:
    """The worker's side. It ends when its parent does."""
    with suppress(EOFError, BrokenPipeError), claim_stdout() as replies, relaxed_collector():
        handler = pickle.load(sys.stdin.buffer)
        while True:
            replies.write(pickle.dumps(handler(pickle.load(sys.stdin.buffer))))
            replies.flush()
            gc.collect(0)  # Now, while nobody waits, or it would stall a later request.

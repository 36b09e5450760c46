"""Runs one job at a time in another process, so that no analysis can stall or crash the server."""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import FrameType
from typing import TypeVar, cast

from autofix_backward import interpreter
from autofix_backward.lsp.jobs import Jobs
from autofix_backward.project.process import WorkerDiedError, WorkerProcess

T = TypeVar("T")
_Job = Callable[[Jobs], object]

TIME_LIMIT = 60.0
# Ending a process loses its parsed modules, so a superseded job gets this long to give up.
GRACE = 2.0
# Asks it to. A process that is still starting ignores this signal. Windows has none to send.
_GIVE_UP: int | None = getattr(signal, "SIGURG", None)
_ASK_AGAIN = 0.002


class JobError(Exception):
    """A job that raised, ran out of time, or took its process with it."""


class SupersededError(Exception):
    """The text has changed, and nobody wants the job's result."""


class _GivenUp(BaseException):
    """Passes the handlers that would report an internal error."""


class Worker:
    """The process starts with the first job, and again after one that ended it."""

    def __init__(self) -> None:
        self._process: WorkerProcess[_Job, object] | None = None
        self._turn = asyncio.Lock()
        self._running: Callable[[], bool] | None = None  # Tells whether its job is still wanted.
        self._reminder: asyncio.TimerHandle | None = None

    async def run(self, job: Callable[[Jobs], T], wanted: Callable[[], bool]) -> T:
        """Raises SupersededError or JobError. The job and its result are pickled."""
        async with self._turn:
            if not wanted():
                raise SupersededError
            if self._process is None or not self._process.is_alive:
                self._process = WorkerProcess(partial(_attempt, Jobs()))
            reply = asyncio.create_task(asyncio.to_thread(_exchange, self._process, job))
            deadline = time.monotonic() + TIME_LIMIT
            self._running = wanted
            try:
                while not (await asyncio.wait([reply], timeout=GRACE))[0]:
                    if not wanted():
                        raise SupersededError
                    if time.monotonic() > deadline:
                        raise JobError(f"the analysis was stopped after {TIME_LIMIT:.0f} seconds")
            except BaseException:
                self.stop()
                raise
            finally:
                self._running = None
        result = reply.result()
        if isinstance(result, _GivenUp) or not wanted():
            raise SupersededError
        if isinstance(result, JobError):
            raise result
        return cast(T, result)

    def reconsider(self) -> None:
        """Has the running job give up, if it is no longer wanted."""
        if self._reminder:
            self._reminder.cancel()
        if _GIVE_UP and self._process and self._running and not self._running():
            self._process.send_signal(_GIVE_UP)
            self._reminder = asyncio.get_running_loop().call_later(_ASK_AGAIN, self.reconsider)

    def stop(self) -> None:
        if self._process is not None:
            self._process.stop()


def _exchange(process: WorkerProcess[_Job, object], job: _Job) -> object:
    try:
        return process.call(job)
    except WorkerDiedError as error:
        return _bug(f"the analysis {error}")


def _attempt(jobs: Jobs, job: _Job) -> object:
    if _GIVE_UP:
        import_module("autofix_backward.engine.programs")  # An import must not be cut short.
        signal.signal(_GIVE_UP, _give_up)
    try:
        return job(jobs)
    except _GivenUp:
        return _GivenUp()
    except Exception as error:
        return _bug(f"{type(error).__name__}: {error}")


def _give_up(_: int, frame: FrameType | None) -> None:
    """Only the interpreter is cut short: all that it changes belongs to the run that is dropped.

    Anywhere else, a cache that later jobs use might be left half updated.
    """
    if frame and frame.f_globals.get("__package__") == interpreter.__name__:
        raise _GivenUp


def _bug(cause: str) -> JobError:
    return JobError(f"internal error ({cause}). This is a bug in autofix: please report it")

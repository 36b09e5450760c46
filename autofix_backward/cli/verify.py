"""`--verify`: runs the user's command after a fix, and judges the outcome."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, NamedTuple, Protocol

from autofix_backward.cli.terminal import Failure, Terminal
from autofix_backward.engine.apply import Repairs
from autofix_backward.project.source import Source
from autofix_backward.report.places import Places
from autofix_backward.report.style import source_text

_GRACE_S = 30  # As Slurm and Kubernetes give a job to save its state.
_POLL_S = 0.02
_TAIL_BYTES = 1_000_000
_TAIL_LINES = 8


class Attempt(NamedTuple):
    """A fix that has just been written."""

    before: Repairs
    after: Repairs
    sources: Sequence[tuple[Source, Source]]  # Each edited file, as it was and as it is.
    terminal: Terminal
    signals: Sequence[int]  # It grows with each Ctrl-C or `kill`, which the caller holds back.


class Verifier(Protocol):
    @property
    def warning(self) -> str: ...  # Before the first run.

    @property
    def closing(self) -> str: ...

    def objection(self, attempt: Attempt) -> str | None:
        """Why the fix should not be kept, if it should not."""


@dataclass(frozen=True)
class VerifyCommand:
    command: str
    seconds: int

    warning = (
        "--verify runs your command in this folder, once for each fix that it tries. "
        "What the command itself writes, such as a checkpoint, is not undone."
    )
    closing = "A run without an error does not prove the meaning: read the changes too."

    def objection(self, attempt: Attempt) -> str | None:
        if not attempt.signals:
            attempt.terminal.say(self.command, "running ", "story")
        status, output, _ = run_command(self.command, os.environ, self.seconds, attempt)
        if status == 0:
            return None
        if attempt.signals:
            return "the command was interrupted"
        if status is None:
            return too_slow("the command", self.seconds)
        if stops_elsewhere(output, attempt, "the command"):
            return None
        show_end(output, attempt.terminal)
        return f"the command failed with exit code {status}"


def too_slow(name: str, seconds: int) -> str:
    return (
        f"{name} did not end within {seconds} s (give a shorter run, or a longer --verify-timeout)"
    )


def stops_elsewhere(output: str, attempt: Attempt, name: str) -> bool:
    """Whether it failed at another finding. If so, the user is told."""
    if address := _other_crash(output, attempt.after):
        attempt.terminal.note(f"{name} now stops at another finding, {address}")
    return bool(address)


def show_end(output: str, terminal: Terminal) -> None:
    for line in output.splitlines()[-_TAIL_LINES:]:
        terminal.show(terminal.style.paint(f"  | {source_text(line)}", "faint"))


def run_command(
    command: str | Sequence[str], environment: Mapping[str, str], seconds: int, attempt: Attempt
) -> tuple[int | None, str, str]:
    """The exit code, or None if it had to be stopped, and the end of its output and its errors.

    A string is for the shell, and its errors go with its output.
    """
    signals, is_shell = attempt.signals, isinstance(command, str)
    if signals:
        return None, "", ""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            shell=is_shell,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output if is_shell else errors,
            # Cached bytecode would hide a second fix of the same size in the same second.
            env={**environment, "PYTHONDONTWRITEBYTECODE": "1"},
            start_new_session=True,
        )
        try:
            _wait(lambda: process.poll() is not None or bool(signals), seconds)
            status = process.returncode
        finally:
            _stop(process, attempt.terminal, signals)
        return status, _tail(output), _tail(errors)


def _tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return log.read().decode(errors="replace")


def _wait(is_over: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not is_over():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_S)
    return True


def _stop(process: subprocess.Popen[bytes], terminal: Terminal, signals: Sequence[int]) -> None:
    """Ends the command, and the data loaders that it has started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    elif _signal_group(process, signal.SIGTERM):
        presses = signals.count(signal.SIGINT)

        def is_over() -> bool:
            # The shell ends at once, while the program that it started may still be saving.
            return not _signal_group(process, 0) or signals.count(signal.SIGINT) > presses

        if not _wait(is_over, 1):
            with suppress(Failure):  # The window may be closed.
                waiting = f"the command has {_GRACE_S} s to stop; Ctrl-C kills it now"
                terminal.note(waiting)
            _wait(is_over, _GRACE_S)
        _signal_group(process, signal.SIGKILL)
    process.wait()


def _signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """Returns whether any process was left to get it."""
    process.poll()  # Until it is collected, the shell counts as one.
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _other_crash(output: str, repairs: Repairs) -> str | None:
    """The address of a finding that is still open, and that explains the crash in this output."""
    from autofix_backward.runtime import tracebacks

    project, files = repairs.project, repairs.result.files
    reading = tracebacks.read(output, project, files.paths)
    if reading is None or not reading.crash.reached:
        return None
    causes = replace(repairs.checker, crash=reading.crash, fixes=False).check(project, files)
    # What only this crash gives away is likely to be the very mistake that the fix has missed.
    known = {finding.span for finding in repairs.result.findings}
    spans = (cause.span for cause in causes.findings if cause.span in known)
    return next(map(Places(project).address, spans), None)

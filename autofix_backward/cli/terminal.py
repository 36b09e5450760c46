"""Messages, exit codes and the progress bar."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import TextIO

from autofix_backward.report.style import Role, TerminalStyle, visible

_PATIENCE_S = 0.5  # A shorter run shows no progress bar.
_REDRAW_S = 0.1


class Exit(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    TROUBLE = 2
    INTERRUPTED = 130


class Failure(Exception):
    """autofix cannot do its job. `str(error)` tells the user why."""


class Terminal:
    """Standard output or standard error, be it a terminal or not."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    @property
    def style(self) -> TerminalStyle:
        return TerminalStyle.of(self.stream)  # Each time, as the window may have been resized.

    def write(self, content: str | bytes) -> None:
        """A reader that has gone, such as `head`, changes neither the work nor the exit code."""
        try:
            if isinstance(content, bytes):
                self.stream.buffer.write(content)
            else:
                self.stream.write(content)
            self.stream.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
            if not isinstance(error, BrokenPipeError):
                raise Failure(f"the output cannot be written: {error.strerror}") from None

    def show(self, rendered: str = "") -> None:
        """Print what a renderer has made safe. Anything else goes through `say`."""
        self.write(rendered + "\n")

    def say(self, text: str, lead: str = "", role: Role = "strong") -> None:
        self.show(self.style.paragraph(lead, role, text))

    def note(self, text: str) -> None:
        self.say(text, "note: ", "story")

    def help(self, text: str) -> None:
        self.say(text, "help: ", "good")

    def warn(self, text: str) -> None:
        self.say(text, "warning: ", "warning")

    def error(self, text: str) -> None:
        self.show(f"{self.style.paint('error:', 'error')} {visible(text)}")


def _is_in_a_cell() -> bool:
    """Whether a notebook's `!command` runs this. Its streams are terminals, but no key comes."""
    get = os.environ.get
    # ipykernel sets these itself, whoever starts it. A terminal sets its own TERM.
    if (get("TERM"), get("PAGER"), get("GIT_PAGER")) == ("xterm-color", "cat", "cat"):
        return True
    # Jupyter gives the first to its kernels, and the second to its terminals.
    return bool(get("JPY_PARENT_PID")) and not get("JUPYTER_SERVER_ROOT")


def has_keyboard() -> bool:
    return sys.stdin.isatty() and not _is_in_a_cell()


def read_input() -> bytes:
    if sys.stdin.isatty() and _is_in_a_cell():
        raise Failure("nothing can be typed into a notebook's `!command`: pipe it, or name a file")
    return sys.stdin.buffer.read()


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Gives a function to call with the work done and the total. The bar leaves no trace."""
    if not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _PATIENCE_S
    draw: Callable[[int, int], None] | None = None

    def advance(done: int, total: int) -> None:
        nonlocal draw, due
        if time.monotonic() >= due and done < total:
            draw = draw or _start_bar(stack, done, total)
            draw(done, total)
            due = time.monotonic() + _REDRAW_S

    with ExitStack() as stack:
        yield advance


def _start_bar(stack: ExitStack, done: int, total: int) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    console = Console(
        stderr=True, color_system="standard" if TerminalStyle.of(sys.stderr).colour else None
    )
    columns = ("Analysing", BarColumn(), MofNCompleteColumn(), "programs")
    # It has no thread of its own, because the checker forks.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task = bar.add_task("", completed=done, total=total)
    stack.enter_context(bar)
    return lambda done, total: bar.update(task, completed=done, total=total, refresh=True)

"""`run --verify`: runs the original program and the repaired one, and compares them."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from autofix_backward.cli.terminal import Failure
from autofix_backward.cli.verify import Attempt, run_command, show_end, stops_elsewhere, too_slow
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.project.writing import write
from autofix_backward.runtime import launch
from autofix_backward.runtime.verifying.checks import judge
from autofix_backward.runtime.verifying.kinds import intent_of
from autofix_backward.runtime.verifying.records import Record, Setup, read_record
from autofix_backward.runtime.watcher.sitecustomize.recorder import RECORD


class _Unfinished(Exception):
    """A run was cut short, so there is nothing to compare."""


@dataclass(frozen=True)
class Rerun:
    command: Sequence[str]
    seconds: int
    steps: int | None = None  # None: to a few past the crash.
    _originals: dict[tuple[Project, Setup], Record] = field(default_factory=dict, init=False)

    warning = (
        "--verify runs your program again, with and without each fix that it tries. "
        "What the program itself writes, such as a checkpoint, is not undone."
    )
    closing = "A short run does not prove the meaning: read the changes too."

    def objection(self, attempt: Attempt) -> str | None:
        terminal = attempt.terminal
        intent = intent_of((old.tree, new.tree) for old, new in attempt.sources)
        original = partial(self._original, attempt)
        repaired = cache(partial(self._record, attempt, "the repaired program"))
        try:
            verdict = judge(
                intent, original, repaired, self.steps, is_last=not attempt.after.findings
            )
        except _Unfinished as reason:
            return str(reason)
        if verdict.run.error:
            if stops_elsewhere(verdict.run.error_output, attempt, "the repaired program"):
                terminal.say("every comparison, as it stops too soon", "skipped: ", "warning")
                return None
            show_end(verdict.run.error_output, terminal)
        if verdict.objection:
            return verdict.objection
        if verdict.compared:
            terminal.say("; ".join(verdict.compared), "compared: ", "good")
        for each in verdict.skipped:
            terminal.say(each, "skipped: ", "warning")
        if not verdict.run.seeded:
            terminal.note("the program does not seed torch, so these runs got one seed")
        return None

    def _original(self, attempt: Attempt, setup: Setup) -> Record:
        """The fix leaves the disk for this run, which serves the next fix too."""
        key = attempt.before.project, setup
        if key not in self._originals:
            try:
                write((new, old) for old, new in attempt.sources)
                try:
                    self._originals[key] = self._record(attempt, "the original", setup)
                finally:
                    write(attempt.sources)
            except SourceError as error:
                raise Failure(f"{error.path.name} {error}") from None
        return self._originals[key]

    def _record(self, attempt: Attempt, name: str, setup: Setup) -> Record:
        if not attempt.signals:
            attempt.terminal.say(name + _how(setup), "running ", "story")
        with tempfile.TemporaryDirectory(prefix="autofix-") as scratch:
            folder = Path(scratch, "record")
            environment = launch.watched_environment(attempt.before.project.root, Path(scratch))
            environment[RECORD] = setup.encoded(folder)
            environment.setdefault("PYTHONHASHSEED", "0")
            status, output, errors = run_command(self.command, environment, self.seconds, attempt)
            if attempt.signals:
                raise _Unfinished("the run was interrupted")
            if status is None:
                raise _Unfinished(too_slow(name, self.seconds))
            error = f"failed with exit code {status}" if status else None
            return read_record(folder, output, error, errors)


def _how(setup: Setup) -> str:
    if setup.again:
        return " once more, to see whether it repeats itself"
    how = {
        None: "",
        "kept": ", keeping every graph",
        "cut": ", with no gradient into a freed graph",
        "targets": ", with no gradient into the loss's target",
        "derived": ", with a graph for each derivative",
        "cleared": ", clearing the other network's gradients",
    }
    return how[setup.reading] + (", with the weights held still" if setup.still else "")

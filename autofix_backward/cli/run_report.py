"""The second half of `autofix run`: from the watcher's evidence to a story and a repair."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autofix_backward.cli.apply import Consent, repair_crash
from autofix_backward.cli.terminal import Terminal
from autofix_backward.facts.observations import Crash
from autofix_backward.findings import FileError, Step
from autofix_backward.project.discovery import discover
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project
from autofix_backward.report.contents import Contents
from autofix_backward.report.excerpts import Excerpts
from autofix_backward.report.places import Places
from autofix_backward.report.watched import RunRecord
from autofix_backward.runtime import evidence, observations, ranks, story, tracebacks
from autofix_backward.runtime.evidence import Record


def report(folder: Path, project: Project, consent: Consent, run: RunRecord) -> None:
    record = evidence.take(folder)
    if record is None:
        return
    consent = replace(consent, ask=consent.ask and not record.distributed)
    with ranks.first_to_crash() as is_first:
        if is_first:
            _report(record, project, consent, run)


def _report(record: Record, project: Project, consent: Consent, run: RunRecord) -> None:
    terminal, places = Terminal(sys.stderr), Places(project)
    configurations: Sequence[Path] = ()
    observed = observations.read(record.observed, project) if record.observed else None
    steps: Sequence[Step] = ()
    carriers: Sequence[str] = ()
    if isinstance(record.evidence, str):
        reading = tracebacks.read(record.evidence, project, _all_files(project))
        if reading is None:
            return
        crash, remedy = reading.crash, reading.advice
        summary = "that call was not watched, so there is only the traceback"
        if crash.error not in ("freed", "updated"):
            summary = "the traceback shows where the error is raised; its cause comes earlier"
    else:
        found = story.examine(record.evidence, project)
        crash, carriers, remedy = found.crash, found.carriers, story.remedy(found)
        steps = story.tell(found, project, observed.lines if observed else set())
        summary = story.summary(found, places.name)
        if found.doubled and crash.freed == crash.reached:  # The cause never ran as code.
            configurations = _all_files(project)
    crash = replace(crash, observed=observed)
    run.add_crash(crash, summary, carriers, steps, remedy)
    terminal.show()
    terminal.say(summary, "autofix: ")
    terminal.show()

    paths = list(_paths(record, crash))
    if edited := [path for path in paths if _changed_since(path, record.started)]:
        problem = (
            "has changed since the program started, so the lines below may be off, "
            "and no fix is offered: run it again"
        )
        terminal.warn(f"{places.name(edited[0])} {problem}")
        run.add(Contents(project, warnings=[FileError(edited[0], problem)]))
    else:
        entries = list(dict.fromkeys((*paths, *configurations)))
        contents = repair_crash(project, consent, crash, entries)
        run.add(contents)
        if contents.findings or contents.applied:
            return
    if steps:
        terminal.show(f"{Excerpts(steps, places, terminal.style)}\n")
    terminal.help(remedy)
    terminal.say("No repair can be shown right here, so nothing was written.")


def _all_files(project: Project) -> Sequence[Path]:
    return discover([project.root], Settings(project.root)).paths


def _paths(record: Record, crash: Crash) -> Iterator[Path]:
    if record.main:
        yield record.main
    lines = (
        *crash.reached,
        *crash.freed,
        *crash.updated,
        *crash.written,
        crash.made,
        crash.entered,
    )
    yield from (line.path for line in lines if line)


def _changed_since(path: Path, start: float) -> bool:
    # A time in the future is a file server's clock, not an edit.
    return not path.exists() or start < path.stat().st_mtime <= time.time()

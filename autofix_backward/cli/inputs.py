"""Turns what `check` and `apply` were given into a first analysis."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from autofix_backward.catalogue import RULES
from autofix_backward.cli.terminal import Failure, Terminal, has_keyboard, progress_bar, read_input
from autofix_backward.engine.check import Checker, Result
from autofix_backward.findings import FileError, Finding, Rule, count
from autofix_backward.project.collector import relaxed_collector
from autofix_backward.project.discovery import Files, discover
from autofix_backward.project.layout import absolute, find_root
from autofix_backward.project.reading import decode_source
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.report.contents import Contents

if TYPE_CHECKING:
    from autofix_backward.facts.observations import Crash, TorchError

STDIN = Path("-")
_END_OF_INPUT = "Ctrl-Z, Enter" if sys.platform == "win32" else "Ctrl-D"


@dataclass(frozen=True)
class InitialCheck:
    checker: Checker
    project: Project
    result: Result
    advice: str | None = None  # On a crash, for the case that no finding explains it.
    old: Sequence[Finding] | None = None  # Under `--new-since`, those that `result` leaves out.

    @property
    def contents(self) -> Contents:
        result = self.result
        return Contents(
            self.project, result.findings, result.errors, result.warnings, result.unreached
        )

    def tally(self, findings: Sequence[Finding]) -> str:
        noun = "finding" if self.old is None else "new finding"
        return count(len(findings), noun) if findings else f"no {noun}s"

    @property
    def is_unexplained(self) -> bool:
        return self.advice is not None and not self._causes

    @property
    def is_guessed(self) -> bool:
        return all(finding.is_guess for finding in self._causes)

    @property
    def _causes(self) -> list[Finding]:
        """Where the crash has no frames here, all findings are shown, but not all can cause it."""
        checker = self.checker
        return [x for x in self.result.findings if checker.crash or x.rule in checker.suspected]


@dataclass(frozen=True)
class Inputs:
    paths: Sequence[Path]
    select: Sequence[str] | None = None
    extend_select: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    per_file_ignores: Sequence[str] | None = None
    jobs: int | None = None
    traceback: Path | None = None
    new_since: str | None = None
    stdin_filename: Path | None = None

    def analyse(self, *, fixes: bool = True) -> InitialCheck:
        if self.traceback and self.new_since is not None:
            raise Failure("--new-since cannot go with --traceback: an old mistake may be the cause")
        paths = self._named()
        project = Project(find_root(paths))
        settings = Settings(
            project.root,
            select=self.select or (),
            extend_select=self.extend_select or (),
            ignore=self.ignore or (),
            exclude=self.exclude or (),
            per_file_ignores=self.per_file_ignores or (),
        )
        if self.stdin_filename:
            project, files = _from_stdin(project, absolute(self.stdin_filename))
        else:
            files = discover(paths, settings)
        crash, advice = (
            _read_crash(self.traceback, project, files) if self.traceback else (None, None)
        )
        with progress_bar() as progress, relaxed_collector():
            located = crash if crash and crash.reached else None
            suspected = _able_to_raise(crash.error) if crash and not located else frozenset()
            checker = Checker(settings, fixes, located, self.jobs, progress, suspected)
            if self.new_since is None:
                check = InitialCheck(checker, project, checker.check(project, files), advice)
            else:
                check = _check_since(self.new_since, checker, project, files)
            if crash and (check.is_unexplained or check.is_guessed):
                guessed = replace(checker, crash=crash).guess(project, check.result)
                check = replace(check, result=guessed)
            gc.freeze()  # Or the collector would walk every syntax tree once it is let loose.
        return check

    def _named(self) -> Sequence[Path]:
        if not self.stdin_filename:
            if STDIN in self.paths:
                raise Failure("to read standard input, use `autofix check --stdin-filename PATH -`")
            for path in self.paths:
                if path.suffix == ".log" and path.is_file():
                    raise Failure(f"{path} is a log, not code: give it as `--traceback {path}`")
            return self.paths or [Path()]
        if set(self.paths) - {STDIN}:
            raise Failure("--stdin-filename reads standard input, so give `-` and no other path")
        if self.traceback == STDIN:
            raise Failure("standard input cannot be both the code and the traceback")
        return [self.stdin_filename]


def _able_to_raise(error: TorchError) -> frozenset[Rule]:
    crashing = (rule for rule in RULES if rule.severity == "error")
    return frozenset(rule for rule in crashing if error != "freed" or rule.family == "reuse")


def _check_since(name: str, checker: Checker, project: Project, files: Files) -> InitialCheck:
    from autofix_backward.baseline.comparison import check_since
    from autofix_backward.baseline.revision import Revision, RevisionError

    try:
        result, old = check_since(Revision.find(name, project.root), checker, project, files)
    except RevisionError as error:
        raise Failure(f"--new-since: {error}") from None
    return InitialCheck(checker, project, result, old=old)


def _from_stdin(project: Project, path: Path) -> tuple[Project, Files]:
    try:
        source = decode_source(path, read_input())
    except SourceError as error:
        return project, Files((), errors=(FileError(path, error.message),))
    named = frozenset({path})
    return project.with_sources([source]), Files((path,), named, followed=named)


def _read_crash(log: Path, project: Project, files: Files) -> tuple[Crash, str]:
    """The crash, and the advice on it."""
    from json import detect_encoding

    from autofix_backward.runtime import tracebacks

    name = "standard input" if log == STDIN else log
    if log == STDIN and has_keyboard():
        Terminal(sys.stderr).say(f"Paste the traceback, then press Enter and {_END_OF_INPUT}.")
    try:
        data = read_input() if log == STDIN else log.read_bytes()
    except OSError as error:
        raise Failure(f"{name}: cannot be read: {error.strerror}") from None
    reading = tracebacks.read(data.decode(detect_encoding(data), "replace"), project, files.paths)
    if reading is None:
        raise Failure(
            f'{name}: has neither "Trying to backward through the graph a second time" nor '
            'another error that autofix explains, such as "modified by an inplace operation"'
        )
    return reading.crash, reading.advice

"""The analysis of one entry, perhaps in another process. Whatever goes wrong becomes a report."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from autofix_backward.engine.analyse import analyse
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import FileError, Finding, Report
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project

if TYPE_CHECKING:
    from autofix_backward.facts.observations import Crash

_OUR_FAULT = "This is a bug in autofix: please report it, with the file"


@dataclass(frozen=True)
class Task:
    project: Project
    files: ProjectFiles
    fixes: bool
    crash: Crash | None
    first_look: bool

    def __call__(self, entry: Path) -> tuple[Report, list[Source]]:
        """Also returns the texts that the findings refer to, as the files may change later."""
        reads: set[Path] = set()
        project = self.project.recording(reads)
        sources = []
        try:
            report = analyse(
                project,
                entry,
                files=self.files,
                fixes=self.fixes,
                crash=self.crash,
                first_look=self.first_look,
            )
            skipped = [FileError(entry, line) for line in project.source(entry).skipped]
            report = replace(report, errors=(*report.errors, *skipped))
            paths = {each.span.path for each in report.unreached}
            sources = list(map(project.source, paths.union(*map(_mentioned, report.findings))))
        except SourceError as error:
            report = Report(errors=(FileError(error.path, error.message),))
        except Exception as error:
            report = failure(entry, _describe(error))
        project.trim()
        return replace(report, reads=frozenset(reads)), sources


def _mentioned(finding: Finding) -> set[Path]:
    """The files of its place, its story and its fixes."""
    edited = (edit.path for fix in finding.fixes for edit in fix.edits)
    return {finding.span.path, *(step.span.path for step in finding.trace), *edited}


def failure(entry: Path, cause: str) -> Report:
    return Report(errors=(FileError(entry, f"internal error ({cause}). {_OUR_FAULT}"),))


def is_internal(error: FileError) -> bool:
    return error.message.endswith(_OUR_FAULT)


def _describe(error: Exception) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {text} at {os.path.basename(frame.filename)}:{frame.lineno}"

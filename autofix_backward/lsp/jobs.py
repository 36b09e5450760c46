"""The jobs of a worker process. Parsed modules are kept from one job to the next."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autofix_backward.engine.apply import Repairs, certain_fix
from autofix_backward.engine.check import Checker
from autofix_backward.findings import Edit, Finding
from autofix_backward.lsp.importers import Importers
from autofix_backward.lsp.positions import changes, place
from autofix_backward.lsp.records import (
    Buffers,
    Content,
    EditorEdit,
    EditorProgram,
    EditorReport,
    EditorStep,
    Marker,
)
from autofix_backward.project.discovery import Files, discover
from autofix_backward.project.layout import find_root
from autofix_backward.project.noqa import suppressions
from autofix_backward.project.notebooks.source import NotebookSource
from autofix_backward.project.settings import Settings, SettingsError
from autofix_backward.project.source import Source, SourceError, is_notebook
from autofix_backward.project.workspace import Project
from autofix_backward.report.places import Places


class Jobs:
    def __init__(self) -> None:
        self._projects: dict[Path, Project] = {}
        self._buffers: dict[Path, tuple[Content, Source]] = {}
        self._importers: dict[Path, Importers] = defaultdict(Importers)
        self._has_findings: dict[tuple[Path, ...], bool] = {}  # At the last check of these entries.

    def check(self, program: EditorProgram, *, fixes: bool) -> EditorReport:
        # Whether a script is a program at all depends on the files that it imports.
        reads = set(program.entries)
        project = self._project(program).recording(reads)
        try:
            checker, files = _checker(project, program, fixes=fixes)
            first_look = not self._has_findings.get(program.entries)
            result = replace(checker, first_look=first_look).check(project, files)
        except SettingsError as error:
            return EditorReport(reads=frozenset(reads), settings_error=str(error))
        if not result.errors:  # Half a statement is no repair.
            self._has_findings[program.entries] = bool(result.findings)
        places = Places(project, program.folder)
        return EditorReport(
            tuple(_marker(places, finding) for finding in result.findings),
            frozenset(reads).union(*(report.reads for report in result.reports.values())),
            bool(result.reports),
            tuple(f"{error.path}: {error.message}" for error in result.errors),
        )

    def fix_all(
        self, program: EditorProgram, path: Path, cell: int | None
    ) -> tuple[EditorEdit, ...]:
        """Repairs the findings in one file, or in one of its cells, that need no decision."""
        project = self._project(program)
        checker, files = _checker(project, program, fixes=True)
        result = checker.check(project, files)
        elsewhere = [
            finding
            for finding in result.findings
            if finding.span.path != path
            or cell not in (None, project.source(path).cell_line(finding.span.line)[0])
        ]
        repairs = Repairs.start(checker, project, result).skip(elsewhere).apply_all(certain_fix)
        return changes(project, map(repairs.project.source, repairs.paths))

    def suppress(self, program: EditorProgram, finding: Finding) -> tuple[EditorEdit, ...]:
        project = self._project(program)
        return _changes(project, suppressions(project.source(finding.span.path), [finding]))

    def importers(self, program: EditorProgram, *, in_workspace: bool) -> list[Path]:
        """The scripts that start a program of which this one is a part."""
        (target,) = program.entries
        project = self._project(program)
        files: Iterable[Path]
        if in_workspace:
            top = max(project.root, program.folder, key=lambda folder: len(folder.parts))
            try:
                files = discover([top], Settings(project.root)).paths
            except SettingsError:  # The check of the file itself reports that.
                return []
        else:  # Its folder may be the user's home, with everything below.
            files = target.parent.glob("*.py")
        # A fix could not edit a notebook that is closed: its cells have no addresses.
        scripts = [path for path in files if not is_notebook(path)]
        return self._importers[project.root].programs(project, scripts, target)

    def _project(self, program: EditorProgram) -> Project:
        root = program.folder
        if os.path.isdir(root):  # Not that of a remote or virtual document.
            os.chdir(root)
            root = find_root(program.entries)
        if root not in self._projects:
            self._projects[root] = Project(root)
        self._projects[root].refresh()
        return self._projects[root].with_sources(self._sources(program.buffers))

    def _sources(self, buffers: Buffers) -> list[Source]:
        previous, self._buffers = self._buffers, {}
        for path, content in buffers.items():
            is_known = path in previous and previous[path][0] == content
            self._buffers[path] = previous[path] if is_known else (content, _source(path, content))
        return [source for _, source in self._buffers.values()]


class _Refused(Source):
    """A buffer that is too large. It hides the saved file, and fails only those who parse it."""

    def __init__(self, error: SourceError) -> None:
        super().__init__(error.path, "", b"", "utf-8")
        self._message = error.message

    @property
    def code(self) -> str:
        raise SourceError(self.path, self._message)


def _source(path: Path, content: Content) -> Source:
    try:
        if isinstance(content, str):
            return Source.from_text(path, content)
        return NotebookSource(path, content)
    except SourceError as error:
        return _Refused(error)


def _checker(project: Project, program: EditorProgram, *, fixes: bool) -> tuple[Checker, Files]:
    settings = Settings(project.root)
    # To open a file is not to name it: an excluded one stays excluded.
    entries = tuple(entry for entry in program.entries if not settings.excludes(entry))
    return Checker(settings, fixes=fixes, jobs=1), Files(entries, frozenset(entries))


def _marker(places: Places, finding: Finding) -> Marker:
    project = places.project
    story = tuple(
        EditorStep(
            place(project.source(step.span.path), step.span),
            places.address(step.span),
            step.message,
        )
        for step in finding.trace
    )
    repairs = []
    for fix in finding.fixes:
        with suppress(SourceError):  # A closed file that its own encoding cannot write back.
            repairs.append((fix, _changes(project, fix.edits)))
    here = place(project.source(finding.span.path), finding.span)
    return Marker(finding, here, story, tuple(repairs))


def _changes(project: Project, edits: Sequence[Edit]) -> tuple[EditorEdit, ...]:
    paths = sorted({edit.path for edit in edits})
    return changes(project, (project.source(path).edited(edits) for path in paths))

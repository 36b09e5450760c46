"""Merges the entries' reports into what the user is shown."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autofix_backward.engine.check import survey
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import FileError, Finding, Fix, Report, Rule, Span, Unreached
from autofix_backward.project.discovery import Files
from autofix_backward.project.layout import real
from autofix_backward.project.noqa import is_suppressed
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...]  # Sorted by place; guesses come before them, likeliest first.
    errors: tuple[FileError, ...]  # Sorted by path.
    files: Files
    importers: frozenset[Path]  # The entries that are analysed only for a named file's sake.
    backward_calls: int  # Those that are reached.
    unreached: tuple[Unreached, ...]  # Sorted by place.
    warnings: tuple[FileError, ...]  # Files that do not parse, and that no training code needs.
    cut_short: tuple[str, ...]
    notes: tuple[str, ...]
    reports: Mapping[Path, Report] = field(repr=False)  # By entry file, before any filter.
    unreadable: tuple[FileError, ...] = field(repr=False)  # Errors that no analysis met.

    def entries_with(self, findings: Iterable[Finding]) -> set[Path]:
        keys = {(each.span, each.rule) for each in findings}
        return {
            entry
            for entry, report in self.reports.items()
            if any((each.span, each.rule) in keys for each in report.findings)
        }


@dataclass(frozen=True)
class Merger:
    project: Project
    settings: Settings
    files: Files
    around: ProjectFiles
    revealed: Collection[Rule]  # Their findings are shown though they are suppressed.
    importers: frozenset[Path] = frozenset()

    def merge(self, reports: Mapping[Path, Report], unreadable: Sequence[FileError]) -> Result:
        project, files = self.project, self.files
        own = {entry: each for entry, each in reports.items() if entry not in self.importers}
        shown = {
            entry: own.get(entry) or self._about_named(reports[entry]) for entry in sorted(reports)
        }
        ordered = shown.values()
        errors = {*files.errors, *(error for report in ordered for error in report.errors)}
        errors.update(survey.serious(project, files, own, unreadable))
        reached = {call for report in ordered for call in report.backward_calls}
        unreached = {
            each.span: each
            for report in ordered
            for each in report.unreached
            if each.span not in reached and self.around.is_reported(each.span.path)
        }
        return Result(
            findings=self.shown(_findings(shown)),
            errors=tuple(sorted(errors)),
            files=files,
            importers=self.importers,
            backward_calls=len(reached),
            unreached=tuple(sorted(unreached.values())),
            warnings=tuple(sorted({*unreadable} - errors)),
            cut_short=tuple(dict.fromkeys(each for report in ordered for each in report.cut_short)),
            notes=tuple(dict.fromkeys(note for report in ordered for note in report.notes)),
            reports=reports,
            unreadable=tuple(unreadable),
        )

    def shown(self, found: Iterable[Finding]) -> tuple[Finding, ...]:
        best: dict[tuple[Span, str], Finding] = {}
        for finding in filter(None, map(self._as_shown, found)):
            key = (finding.span, finding.rule.code)
            best[key] = max(best.get(key, finding), finding, key=_usefulness)
        return tuple(best[key] for key in sorted(best))

    def _about_named(self, report: Report) -> Report:
        """An importer's other troubles must not stop a commit of the file that it imports."""
        return replace(
            report,
            findings=tuple(x for x in report.findings if x.involves_named),
            errors=(),
            unreached=(),
            notes=tuple(f"{each.path}: {each.message}" for each in report.errors),
        )

    def _as_shown(self, finding: Finding) -> Finding | None:
        cause = self._suppression(finding)
        if cause and finding.rule not in self.revealed:
            return None
        return _within_project(self.around, replace(finding, suppressed_by=cause))

    def _suppression(self, finding: Finding) -> str | None:
        path = finding.span.path
        if not self.around.is_reported(path):
            return "exclude"
        key = self.settings.key_against(finding.rule, path)
        return key or ("noqa" if is_suppressed(self.project.source(path), finding) else None)


def _findings(reports: Mapping[Path, Report]) -> Iterator[Finding]:
    """A program that trains with a file knows better than its modules do by themselves."""
    trained = {path for each in reports.values() if each.backward_calls for path in each.ran}
    for entry, report in reports.items():
        if not (report.is_of_modules and entry in trained):
            yield from report.findings


def _usefulness(finding: Finding) -> tuple[bool, ...]:
    """Of two reports of one mistake, the one to show."""
    is_safe = any(fix.safe for fix in finding.fixes[:1])
    return finding.severity == "error", not finding.assumes, bool(finding.fixes), is_safe


def _within_project(files: ProjectFiles, finding: Finding) -> Finding:
    """Turns a fix that would edit other people's code into advice."""

    def outsider(fix: Fix) -> Path | None:
        paths = sorted({edit.path for edit in fix.edits})
        return next((path for path in paths if not files.may_write(path)), None)

    if not finding.fixes or not (path := outsider(finding.fixes[0])):
        return replace(finding, fixes=tuple(fix for fix in finding.fixes if not outsider(fix)))
    # The alternatives mean something else, so none of them takes the best one's place.
    why = "outside the project: name that file too"
    if files.is_excluded(path):
        why = "excluded: take it out of `exclude`"
    advice = (
        f"{finding.fixes[0].title}. That edits {real(path)}, which is {why}, "
        "and autofix will offer the fix"
    )
    return replace(finding, fixes=(), advice=advice)

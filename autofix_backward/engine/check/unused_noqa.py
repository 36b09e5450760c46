"""Finds the codes in `# noqa` comments that suppress nothing, where that is certain."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from autofix_backward.catalogue import RULES, UNUSED_NOQA
from autofix_backward.engine.check.survey import entries
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import Finding, Report, Rule
from autofix_backward.project import noqa
from autofix_backward.project.discovery import Files
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project

_MAY_HAVE_ONE = re.compile(r"(?i)noqa.*AB[0-9]")
_JUDGED = {rule.code: rule for rule in RULES if rule != UNUSED_NOQA}


class UnusedNoqa:
    """`failed` are the files that could not be read, parsed or analysed."""

    def __init__(
        self,
        project: Project,
        settings: Settings,
        files: Files,
        around: ProjectFiles,
        reports: Mapping[Path, Report],
        failed: Collection[Path],
    ) -> None:
        self._project = project
        self._settings = settings
        self._files = files
        self._around = around
        self._reports = reports
        self._failed = failed

    def findings(self, fixes: bool) -> Iterator[Finding]:
        for path in self._files.paths:
            if path not in self._failed and self._settings.reports(UNUSED_NOQA, path):
                with suppress(SourceError):
                    yield from self._in(self._project.source(path), fixes)

    def _in(self, source: Source, fixes: bool) -> Iterator[Finding]:
        if not _MAY_HAVE_ONE.search(source.text) or source.skipped or not source.tree:
            return
        found = (each for report in self._reports.values() for each in report.findings)
        used = {
            (directive.span, finding.rule.code)
            for finding in found
            if finding.span.path == source.path
            for directive in noqa.directives_for(source, finding)
        }
        for directive in noqa.directives(source):
            codes = [
                code
                for code in dict.fromkeys(directive.codes)
                if code in _JUDGED
                and (directive.span, code) not in used
                and self._is_checked(_JUDGED[code], source.path)
            ]
            if codes:
                yield _finding(source, directive, codes, fixes)

    def _is_checked(self, rule: Rule, path: Path) -> bool:
        """The rule is on, and every program that may have a finding there was analysed in full."""
        if not self._settings.reports(rule, path):
            return False
        is_whole = any(map(self._project.root.is_relative_to, self._files.named))
        if rule.family == "mmcv" and not is_whole:  # An heir does not import its bases.
            return False
        dependants = {path, *self._around.dependants(path)}
        covered = {*self._files.paths, *self._reports}
        if not dependants.isdisjoint(self._failed) or entries(
            self._project, sorted(dependants - covered)
        ):
            return False
        return not any(
            report.cut_short or report.errors
            for entry, report in self._reports.items()
            if entry in dependants or path in report.reads
        )


def _finding(source: Source, directive: noqa.Directive, codes: list[str], fixes: bool) -> Finding:
    from autofix_backward.repairs.obligations import make_fix

    listed = ", ".join(codes)
    edits = [noqa.removal(source, directive, codes)]
    fix = make_fix(f"remove {listed} from the comment", "The program is the same.", edits, (), ())
    message = f"`# noqa: {listed}` suppresses nothing"
    label = f"no {' or '.join(codes)} is found here"
    return Finding(UNUSED_NOQA, directive.span, message, label, fixes=(fix,) * fixes)

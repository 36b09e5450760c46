"""Analyses the programs that start in one file, and reports findings with verified fixes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from autofix_backward.engine.entries import Reach, classes_to_try
from autofix_backward.findings import Report
from autofix_backward.project.collector import collect_young
from autofix_backward.project.source import SourceError
from autofix_backward.rules import dispatch
from autofix_backward.syntax.recursion import on_deep_stack

if TYPE_CHECKING:
    from autofix_backward.engine.files import ProjectFiles
    from autofix_backward.facts.observations import Crash
    from autofix_backward.project.workspace import Project


def analyse(
    project: Project,
    path: Path,
    *,
    files: ProjectFiles,
    fixes: bool = True,
    crash: Crash | None = None,
    first_look: bool = True,
) -> Report:
    """With `crash`, only the findings that explain it."""
    findings = list(dispatch.text_findings(project, path, fixes))
    reach = Reach(project)
    has_backward = reach.has_backward(path)
    alone = frozenset() if has_backward or crash else classes_to_try(project, path, reach)
    imported = [] if has_backward or alone else reach.imported_backwards(path)
    if not (has_backward or imported or crash or alone):
        return Report(tuple(findings))
    from autofix_backward.engine.programs import Programs

    # A crash without frames gets here only once the search without it has failed.
    tries_weak = crash is not None and not (crash.reached or crash.probes)
    programs = Programs(project, files, path, imported, crash, tries_weak, alone, first_look)
    try:
        work = programs.probe if crash and crash.probes else programs.report
        report = on_deep_stack(lambda: work(fixes))
    except RecursionError:
        raise SourceError(path, "nested too deeply to be analysed") from None
    files.memo.trim()
    collect_young(may_wait=files.is_small)
    return replace(report, findings=(*findings, *report.findings))

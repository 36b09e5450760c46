"""Checks many files: runs the engine on each entry, and merges what it reports."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from autofix_backward.catalogue import RULES
from autofix_backward.engine.check import survey, unused_noqa
from autofix_backward.engine.check.result import Merger, Result
from autofix_backward.engine.check.task import Task, failure, is_internal
from autofix_backward.engine.entries import is_script
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import Finding, Report, Rule, Span
from autofix_backward.project.collector import relaxed_collector
from autofix_backward.project.discovery import Files, discover
from autofix_backward.project.layout import repository
from autofix_backward.project.settings import Settings
from autofix_backward.project.workers import available_cores, run_all
from autofix_backward.project.workspace import Project

if TYPE_CHECKING:
    from autofix_backward.facts.observations import Crash

__all__ = ["Checker", "Result"]

# Below this much code in entry files, starting processes costs more than it saves.
_PARALLEL_SIZE = 1_200_000
# In a larger input, `recheck` looks for new entries only among the changed files.
_RESCAN_FILES = 200


@dataclass(frozen=True)
class Checker:
    settings: Settings
    fixes: bool = True
    crash: Crash | None = None
    jobs: int | None = None  # None: all cores, if the input is large.
    progress: Callable[[int, int], None] | None = None  # Entry files done, and in all.
    # The rules that may explain a crash which `crash` does not hold. No suppression hides them.
    suspected: frozenset[Rule] = frozenset()
    first_look: bool = True  # It is wasted where a finding is expected.

    def check(self, project: Project, files: Files) -> Result:
        with relaxed_collector():
            sizes, unreadable = survey.sizes_and_errors(project, files.paths, files.named)
            merger = self._merger(project, files)
            done: dict[Path, Report] = {}
            if self.crash and (script := _crashed_script(project, self.crash)):
                done = self._analyse(merger, [script])  # Another program only guesses at the crash.
                result = merger.merge(done, unreadable)
                if any(self.crash.observed or not x.is_guess for x in result.findings):
                    return replace(result, unreached=())
            entries = set(survey.entries(project, list(sizes)))
            if self.crash:  # The traceback shows that these lead to a backward.
                entries.update(line.path for line in self.crash.reached)
            else:
                nearby = ProjectFiles(project, self.settings, files, only_nearby=True)
                importers = survey.importers(project, self.settings, files, nearby)
                merger = replace(merger, importers=importers)
                sizes |= {path: len(nearby.text(path)) for path in importers}
                entries |= importers
            is_large = sum(sizes.get(entry, 0) for entry in entries) >= _PARALLEL_SIZE
            done |= self._analyse(merger, sorted(entries - done.keys()), is_large)
            return self._with_unused_noqa(merger, merger.merge(done, unreadable))

    def guess(self, project: Project, unexplained: Result) -> Result:
        """Adds the few likeliest causes of a crash that no sound finding explains."""
        from autofix_backward.engine import probes

        assert self.crash
        files, errors = unexplained.files, set(unexplained.errors)

        def run(crash: Crash, entries: Sequence[Path], fixes: bool) -> Result:
            checker, merger = replace(self, crash=crash, fixes=fixes), self._merger(project, files)
            result = merger.merge(checker._analyse(merger, entries), ())
            errors.update(filter(is_internal, result.errors))
            return result

        suspects: list[probes.Suspect] = []
        for crash, entries in probes.rounds(project, files.paths, unexplained.reports, self.crash):
            result = run(crash, entries, False)
            suspects += probes.suspects(result.reports, result.findings, crash)
            if suspects and crash.reached:
                break

        @cache
        def repaired(crash: Crash, entry: Path) -> dict[Span, Finding]:
            found = run(crash, [entry], True).findings if self.fixes else ()
            return {each.span: each for each in found}

        known = {each.span for each in unexplained.findings}
        guesses = [
            repaired(crash, entry).get(finding.span, finding)
            for finding, entry, crash in probes.likeliest(project, suspects)
            if finding.span not in known
        ]
        findings = (*guesses, *unexplained.findings)
        return replace(unexplained, findings=findings, errors=tuple(sorted(errors)))

    def recheck(self, project: Project, previous: Result, changed: Collection[Path]) -> Result:
        """Checks the same files again, analysing only new entries and what read a changed file."""
        files = previous.files
        with relaxed_collector():
            listed = [path for path in files.paths if path in changed]
            sizes, unreadable = survey.sizes_and_errors(project, listed, listed)
            unreadable += [error for error in previous.unreadable if error.path not in changed]
            kept = {
                entry: report
                for entry, report in previous.reports.items()
                if entry not in changed and report.reads.isdisjoint(changed)
            }
            # A script becomes an entry when a module that it imports gains a backward call.
            others = set(files.paths if len(files.paths) <= _RESCAN_FILES else ())
            others -= {*changed, *(error.path for error in previous.errors)}
            entries = survey.entries(project, sorted(others | sizes.keys()))
            stale = {*previous.reports, *entries} - kept.keys()
            merger = replace(self._merger(project, files), importers=previous.importers)
            result = merger.merge(kept | self._analyse(merger, sorted(stale)), unreadable)
            return self._with_unused_noqa(merger, result)

    def _with_unused_noqa(self, merger: Merger, result: Result) -> Result:
        """A program that was not named may need a comment, even one that does not import its file.

        So the whole repository is asked too. An editor cannot wait for that, and is told nothing.
        """
        files, root = merger.files, merger.project.root
        if merger.revealed or not (files.followed or any(map(os.path.isdir, files.named))):
            return result
        codes = unused_noqa.unused(list(unused_noqa.written(merger)), merger, result)
        if not codes:
            return result
        top = repository(root) or root
        if top not in files.named:
            project, settings = merger.project.rooted_at(top), Settings(top, select=["ALL"])
            checker = Checker(settings, fixes=False, jobs=self.jobs)
            whole = checker.check(project, discover([top], settings))
            # The named files may be among those that git ignores.
            whole = replace(whole, reports={**result.reports, **whole.reports})
            codes = unused_noqa.unused(codes, checker._merger(project, whole.files), whole)
        found = (*result.findings, *merger.shown(unused_noqa.findings(codes, self.fixes)))
        return replace(result, findings=tuple(sorted(found, key=lambda each: each.span)))

    def _merger(self, project: Project, files: Files) -> Merger:
        around = ProjectFiles(project, self.settings, files)
        revealed = [x for x in RULES if x.severity == "error"] if self.crash else self.suspected
        return Merger(project, self.settings, files, around, revealed)

    def _analyse(
        self, merger: Merger, entries: Sequence[Path], is_large: bool = False
    ) -> dict[Path, Report]:
        jobs = self.jobs or (available_cores() if is_large else 1)
        task = Task(merger.project, merger.around, self.fixes, self.crash, self.first_look)
        reports = {}
        for entry, outcome in run_all(task, entries, jobs):
            report, sources = outcome or (failure(entry, "its process was killed"), [])
            reports[entry] = report
            merger.project.keep(sources)
            if self.progress:
                self.progress(len(reports), len(entries))
        return reports


def _crashed_script(project: Project, crash: Crash) -> Path | None:
    """A traceback that was cut may begin in a module, which any program may have called."""
    outermost = (line.path for line in crash.reached[:1])
    return crash.script or next((path for path in outermost if is_script(project, path)), None)

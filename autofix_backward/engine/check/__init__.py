"""Checks many files: runs the engine on each entry, and merges what it reports."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from autofix_backward.catalogue import RULES
from autofix_backward.engine.check import survey
from autofix_backward.engine.check.result import Merger, Result
from autofix_backward.engine.check.task import Task, failure
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import Finding, Report, Rule, Span
from autofix_backward.project.collector import relaxed_collector
from autofix_backward.project.discovery import Files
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

    def check(self, project: Project, files: Files) -> Result:
        with relaxed_collector():
            sizes, unreadable = survey.sizes_and_errors(project, files.paths, files.named)
            merger = self._merger(project, files)
            if self.crash and self.crash.script:  # Another file's program only guesses at it.
                result = merger.merge(self._analyse(merger, [self.crash.script]), unreadable)
                if result.findings:
                    return replace(result, unreached=())
                merger = self._merger(project, files)
            entries = set(survey.entries(project, list(sizes)))
            if self.crash:  # The traceback shows that these lead to a backward.
                entries.update(line.path for line in self.crash.reached)
            else:
                importers = survey.importers(project, self.settings, files, merger.around)
                merger = replace(merger, importers=importers)
                sizes |= {path: len(merger.around.text(path)) for path in importers}
                entries |= importers
            is_large = sum(sizes.get(entry, 0) for entry in entries) >= _PARALLEL_SIZE
            return merger.merge(self._analyse(merger, sorted(entries), is_large), unreadable)

    def guess(self, project: Project, unexplained: Result) -> Result:
        """Adds the few likeliest causes of a crash that no sound finding explains."""
        from autofix_backward.engine import probes

        assert self.crash
        files = unexplained.files

        def run(crash: Crash, entries: Sequence[Path], fixes: bool) -> Result:
            checker, merger = replace(self, crash=crash, fixes=fixes), self._merger(project, files)
            return merger.merge(checker._analyse(merger, entries), ())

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
        return replace(unexplained, findings=(*guesses, *unexplained.findings))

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
            if self.crash and previous.reports.keys() == {self.crash.script}:
                entries = []
            stale = {*previous.reports, *entries} - kept.keys()
            merger = replace(self._merger(project, files), importers=previous.importers)
            return merger.merge(kept | self._analyse(merger, sorted(stale)), unreadable)

    def _merger(self, project: Project, files: Files) -> Merger:
        around = ProjectFiles(project, self.settings, files)
        revealed = [x for x in RULES if x.severity == "error"] if self.crash else self.suspected
        return Merger(project, self.settings, files, around, self.fixes, revealed)

    def _analyse(
        self, merger: Merger, entries: Sequence[Path], is_large: bool = False
    ) -> dict[Path, Report]:
        jobs = self.jobs or (available_cores() if is_large else 1)
        task = Task(merger.project, merger.around, self.fixes, self.crash)
        reports = {}
        for entry, outcome in run_all(task, entries, jobs):
            report, sources = outcome or (failure(entry, "its process was killed"), [])
            reports[entry] = report
            merger.project.keep(sources)
            if self.progress:
                self.progress(len(reports), len(entries))
        return reports

"""Analyses as little of the revision as it takes to tell which findings are new."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autofix_backward.baseline.matching import Located, Outlines, accounted_for
from autofix_backward.baseline.revision import Revision
from autofix_backward.engine.check import Checker, Result
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import FileError, Finding, Report
from autofix_backward.project.discovery import Files, is_code
from autofix_backward.project.layout import real
from autofix_backward.project.noqa import is_suppressed
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project


def check_since(
    revision: Revision, checker: Checker, project: Project, files: Files
) -> tuple[Result, tuple[Finding, ...]]:
    """The result with only its new findings, and the old ones. Raises RevisionError."""
    result = replace(checker, fixes=False).check(project, files)
    if not result.findings:
        return result, ()
    with tempfile.TemporaryDirectory(prefix="autofix-") as scratch:
        comparison = _Comparison(revision, checker, project, result, real(Path(scratch)))
        new, doubts = comparison.run()
    keys = set(map(_key, new))
    if new and checker.fixes:  # Most of the time goes into fixes, and the old ones need none.
        result = checker.recheck(project, result, result.entries_with(new))
    shown = tuple(each for each in result.findings if _key(each) in keys)
    old = tuple(each for each in result.findings if _key(each) not in keys)
    return replace(result, findings=shown, warnings=(*result.warnings, *doubts)), old


def _key(finding: Finding, path: Path | None = None) -> object:
    return finding.span._replace(path=path or finding.span.path), finding.rule.code


def _by_place(findings: Iterable[Located]) -> dict[object, Located]:
    """A file that is reached by several links counts once."""
    return {_key(each.finding, each.path): each for each in findings}


def _mistakes(project: Project, result: Result) -> list[Finding]:
    """To add or remove a `noqa` does not make a mistake, nor end one."""
    found = (finding for report in result.reports.values() for finding in report.findings)
    silenced = (x for x in found if is_suppressed(project.source(x.span.path), x))
    return list({_key(each): each for each in (*silenced, *result.findings)}.values())


class _OldTree:
    """A copy of the revision's code in one folder of the work tree. It has no settings."""

    def __init__(self, revision: Revision, folder: Path, scratch: Path) -> None:
        self._work_tree = revision.top
        self._top = Path(tempfile.mkdtemp(dir=scratch), revision.top.name)
        (self._top / ".git").mkdir(parents=True)
        inside = [path for path in revision.files if path.is_relative_to(folder)]
        self.paths = {path for path in inside if is_code(path.name)}
        revision.copy(self.paths, self._top)
        self.reports: dict[Path, Report] = {}  # Of the entries that have been analysed.

    def copy_of(self, path: Path) -> Path:
        return _moved(path, self._work_tree, self._top)

    def original(self, copy: Path) -> Path:
        return _moved(real(copy), self._top, self._work_tree)

    def borrow(self, project: Project, path: Path) -> None:
        """Takes today's file for one that no commit has."""
        copy = self.copy_of(path)
        if real(copy) == copy:  # Not through a link, which may lead anywhere.
            with suppress(OSError, SourceError):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(project.source(path).data)

    def differs(self, project: Project, path: Path) -> bool:
        try:
            then, now = self.copy_of(path).read_bytes(), project.source(path).data
        except (OSError, SourceError):
            return True
        return then.splitlines() != now.splitlines()


def _moved(path: Path, top: Path, other: Path) -> Path:
    return other / path.relative_to(top) if path.is_relative_to(top) else path


class _Comparison:
    def __init__(
        self, revision: Revision, checker: Checker, project: Project, result: Result, scratch: Path
    ) -> None:
        self._revision = revision
        self._checker = checker
        self._project = project
        self._result = result
        self._scratch = scratch
        self._root = real(project.root)
        self._today = Outlines(project, real)
        self._now = _by_place(self._today.locate(_mistakes(project, result)))
        self._then: dict[object, Located] = {}
        self._unread: dict[Path, str] = {}

    def run(self) -> tuple[list[Finding], list[FileError]]:
        """The new findings, and what may make an old one pass for new."""
        revision, top = self._revision, self._revision.top
        entries = self._result.entries_with(self._result.findings)
        reads = {real(path) for entry in entries for path in self._result.reports[entry].reads}
        needed = [self._root, *(path.parent for path in reads if path.is_relative_to(top))]
        folder = Path(os.path.commonpath(needed))
        tree = _OldTree(revision, folder, self._scratch)
        # Such as a generated module. Without it the same code would give other findings.
        for path in revision.ignored(reads - tree.paths - set(map(real, entries))):
            tree.borrow(self._project, path)

        # Most findings are still where they were, in the program that had them.
        self._analyse(tree, self._root, {real(entry.parent) / entry.name for entry in entries})
        if new := self._new():
            # One that has moved was in a file that has changed since, or in a program that has.
            changed = {path for path in tree.paths if tree.differs(self._project, path)}
            self._analyse_users(tree, self._root, changed | {real(x.span.path) for x in new})
        if self._new():
            self._analyse_gone(revision.files.keys() - tree.paths)
        new = self._new()
        return new, self._doubts(reads) if new else []

    def _new(self) -> list[Finding]:
        old = _by_place(accounted_for(self._then.values(), self._now.values(), self._today))
        return [x for x in self._result.findings if _key(x, real(x.span.path)) not in old]

    def _analyse_gone(self, elsewhere: Iterable[Path]) -> None:
        """A file may have come from another project of the repository, or with its project."""
        gone = {path for path in elsewhere if is_code(path.name) and not os.path.lexists(path)}
        if gone:
            tree = _OldTree(self._revision, self._revision.top, self._scratch)
            self._analyse_users(tree, self._revision.top, gone)

    def _analyse_users(self, tree: _OldTree, root: Path, paths: Collection[Path]) -> None:
        """These files, and those that import them."""
        top = tree.copy_of(root)
        files = ProjectFiles(Project(top), Settings(top), Files(()))
        users = (user for path in paths for user in files.dependants(tree.copy_of(path)))
        self._analyse(tree, root, {*paths, *map(tree.original, users)})

    def _analyse(self, tree: _OldTree, root: Path, paths: set[Path]) -> None:
        copies = sorted(filter(os.path.exists, set(map(tree.copy_of, paths)) - tree.reports.keys()))
        project = Project(tree.copy_of(root))
        codes = sorted({finding.rule.code for finding in self._result.findings})
        settings = Settings(project.root, select=["ALL", *codes])  # AB901 is not among `ALL`.
        checker = replace(self._checker, settings=settings, fixes=False)
        result = checker.check(project, Files(tuple(copies)))
        tree.reports |= result.reports
        # Together, as one program may overrule what another's modules show by themselves.
        listed = tuple(sorted({*copies, *tree.reports}))
        files = Files(listed, followed=frozenset(listed))
        result = checker.recheck(project, replace(result, files=files, reports=tree.reports), ())
        self._then |= _by_place(Outlines(project, tree.original).locate(_mistakes(project, result)))
        for error in (*result.errors, *result.warnings):
            self._unread[tree.original(error.path)] = error.message

    def _doubts(self, reads: Collection[Path]) -> list[FileError]:
        unread = dict.fromkeys(self._revision.unread_submodules, "its commit was never fetched")
        lead = f"what it had in {self._revision.name} is not known, so its findings count as new"
        return [
            FileError(path, f"{lead}: {cause}")
            for path, cause in sorted((unread | self._unread).items())
            if any(read.is_relative_to(path) for read in reads)
        ]

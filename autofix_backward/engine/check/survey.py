"""A first look at the files: which can be read, and which start a program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from autofix_backward.engine.entries import Reach, find_entries, imported_files
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import FileError
from autofix_backward.project.discovery import Files, visible
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project

# Up to this much code, every file is parsed, just to name those that cannot be.
PARSE_ALL_SIZE = 1_000_000


def sizes_and_errors(
    project: Project, paths: Sequence[Path], named: Collection[Path]
) -> tuple[dict[Path, int], list[FileError]]:
    """The size of each readable file, and the errors of the others."""
    sizes, errors = {}, []
    for path in paths:
        try:
            sizes[path] = len(project.source(path).text)
        except SourceError as error:
            errors.append(FileError(path, error.message))
    is_small = sum(sizes.values()) <= PARSE_ALL_SIZE
    for path in [path for path in sizes if is_small or path in named]:
        try:
            source = project.source(path)
            _ = source.tree
            errors += [FileError(path, line) for line in source.skipped]
        except SourceError as error:
            errors.append(FileError(path, error.message))
        project.trim()
    return sizes, errors


def serious(
    project: Project, files: Files, entries: Iterable[Path], unreadable: Sequence[FileError]
) -> Iterator[FileError]:
    """A file is needed if it is named, if an entry imports it, or if its text cannot be told."""
    needed = set(files.named)
    for entry in entries if unreadable else ():
        with suppress(SourceError):
            needed.update(imported_files(project, entry))
    for error in unreadable:
        try:
            project.source(error.path)
        except SourceError:
            needed.add(error.path)
        if error.path in needed:
            yield error


def entries(project: Project, paths: Sequence[Path]) -> list[Path]:
    """A file that makes the scan fail is taken as an entry, so that its analysis names it."""
    try:
        return find_entries(project, paths)
    except Exception:
        if len(paths) <= 1:
            return list(paths)
        half = len(paths) // 2
        return entries(project, paths[:half]) + entries(project, paths[half:])


def importers(
    project: Project, settings: Settings, files: Files, around: ProjectFiles
) -> frozenset[Path]:
    """The entries that import a named file, at any remove, and that are not listed themselves.

    They are those that a check of the whole project has, or of an ignored file's own folder.
    """
    others = set(around.leading_to(files.followed)) - set(files.paths)
    found = set(entries(project, sorted(others)))
    # `def main(): fit(Net())` is no program. The file of `fit` runs it, as a caller.
    reach = Reach(project)
    for path in others - found:
        with suppress(SourceError):
            found.update(filter(reach.has_backward, imported_files(project, path)))
    found -= set(files.paths)
    if not found:
        return frozenset()
    seen = visible({*found, *files.followed}, project.root, settings)
    here = Path.cwd()
    hidden = files.followed - seen
    for folder in {x for path in hidden for x in (path.parent, here) if x in path.parents}:
        seen |= visible(found, folder, settings)
    return frozenset(found & seen)

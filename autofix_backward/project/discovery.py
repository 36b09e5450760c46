"""Turns the paths on the command line into the files to check."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autofix_backward.findings import FileError
from autofix_backward.project.git import ignored_below
from autofix_backward.project.layout import (
    INSTALLED,
    absolute,
    is_environment,
    is_repository,
    up_to_repository,
)
from autofix_backward.project.patterns import Patterns
from autofix_backward.project.settings import Settings

_SKIPPED_FOLDERS = INSTALLED.union(
    {
        ".eggs",
        ".git",
        ".hg",
        ".ipynb_checkpoints",
        ".mypy_cache",
        ".nox",
        ".svn",
        ".tox",
        ".venv",
        ".virtual_documents",
        "__MACOSX",
        "__pycache__",
    }
)


@dataclass(frozen=True)
class Files:
    """For one buffer or standard input, `Files((path,))` is enough."""

    paths: tuple[Path, ...]
    named: frozenset[Path] = frozenset()  # The files and folders that the user gave.
    errors: tuple[FileError, ...] = ()
    followed: frozenset[Path] = frozenset()  # The files whose importers are checked too.


def discover(paths: Sequence[Path], settings: Settings) -> Files:
    """A named path is always checked. Below a named folder, what is ignored is skipped."""
    named = dict.fromkeys(map(absolute, paths))
    found: dict[str, Path] = {}  # By real path: a file with two names counts once.
    errors: list[FileError] = []
    for path in named:
        if os.path.isdir(path):
            for real_path, file in _walk(path, settings, errors):
                found.setdefault(real_path, file)
        elif os.path.lexists(path):
            found[os.path.realpath(path)] = path
        else:
            errors.append(FileError(path, "no such file or folder"))
    listed = tuple(sorted(found.values(), key=str))
    return Files(listed, frozenset(named), tuple(errors), frozenset(named).intersection(listed))


def visible(files: Set[Path], top: Path, settings: Settings) -> set[Path]:
    """Those of the files that are checked when this folder is named."""
    folders = {folder for file in files for folder in file.parents}
    return {file for _, file in _walk(top, settings, [], folders) if file in files}


def _walk(
    top: Path, settings: Settings, errors: list[FileError], only: Set[Path] | None = None
) -> Iterator[tuple[str, Path]]:
    """Yields each file's real path and its name. Links to folders are not followed."""
    spared = cache(lambda patterns: patterns.sparing(top))
    pending = [(top, _Ignores())]
    links = []
    while pending:
        folder, ignores = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            errors.append(FileError(folder, f"cannot be read: {error.strerror}"))
            continue
        if folder == top or ".git" in entries:
            ignores = _Ignores.starting_at(folder)
        if ".gitignore" in entries:
            ignores = ignores.with_those_of(folder)
        exclusions = [spared(patterns) for patterns in settings.exclusions(folder)]
        real_folder = os.path.realpath(folder)
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if name in _SKIPPED_FOLDERS if is_folder else not is_code(name):
                continue
            path = folder / name
            is_excluded = any(each.verdict(path, is_folder=is_folder) for each in exclusions)
            if is_excluded or ignores.hides(path, is_folder):
                continue
            if is_folder:
                if (only is None or path in only) and not is_environment(path):
                    pending.append((path, ignores))
            elif entry.is_file(follow_symlinks=False):
                yield os.path.join(real_folder, name), path
            elif entry.is_symlink() and not os.path.isdir(path):
                links.append(path)
    yield from ((os.path.realpath(link), link) for link in sorted(links))


def is_code(name: str) -> bool:
    """macOS and Emacs leave `._train.py` and `.#train.py` beside the file."""
    return name.endswith((".py", ".ipynb")) and not name.startswith(("._", ".#"))


@dataclass(frozen=True)
class _Ignores:
    """What git ignores: by its own word, or where it gives none, by the patterns in its files."""

    listed: frozenset[str] | None = None
    patterns: Sequence[Patterns] = ()  # The nearest come first, and have the last word.

    @staticmethod
    def starting_at(folder: Path) -> _Ignores:
        """For a named folder, or the top of a repository."""
        listed = ignored_below(folder, _SKIPPED_FOLDERS)
        _, *above = lineage = list(up_to_repository(folder))
        if listed is not None or not is_repository(lineage[-1]):
            return _Ignores(listed)
        inherited = [_read_patterns(each, ".gitignore") for each in above]
        inherited.append(_read_patterns(lineage[-1], ".git/info/exclude"))
        return _Ignores(None, [patterns.sparing(folder) for patterns in inherited])

    def with_those_of(self, folder: Path) -> _Ignores:
        if self.listed is not None:
            return self
        return _Ignores(None, [_read_patterns(folder, ".gitignore"), *self.patterns])

    def hides(self, path: Path, is_folder: bool) -> bool:
        if self.listed is not None:
            return str(path) in self.listed
        verdicts = (patterns.verdict(path, is_folder=is_folder) for patterns in self.patterns)
        return next((each for each in verdicts if each is not None), False)


def _read_patterns(folder: Path, name: str) -> Patterns:
    try:
        text = (folder / name).read_text("utf-8-sig", errors="surrogateescape")
    except OSError:
        text = ""
    return Patterns(folder, text.split("\n"))

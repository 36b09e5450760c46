"""Where a project begins, and which of its folders hold other people's code."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

_REPOSITORY_MARKERS = (".git", ".hg")
_ROOT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", *_REPOSITORY_MARKERS)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
INSTALLED = frozenset({"site-packages", "dist-packages", "__pypackages__", "node_modules"})


def absolute(path: Path | str) -> Path:
    """The one spelling of a path: absolute, without `..`, with its symlinks kept."""
    return Path(os.path.abspath(path))


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a symlink loop."""
    return Path(os.path.realpath(path))


def find_root(paths: Sequence[Path]) -> Path:
    """The folder of the project that holds all of these files and folders."""
    cwd = Path.cwd()
    folders = [path if os.path.isdir(path) else path.parent for path in map(absolute, paths)]
    try:
        common = Path(os.path.commonpath(folders or [cwd]))
    except ValueError:  # On several drives.
        return cwd
    for folder in (common, *common.parents):
        if is_marked(folder):
            return folder
    root = cwd if common.is_relative_to(cwd) else common
    while is_package(root) and is_package(root.parent) and root != root.parent:
        root = root.parent
    return root


def up_to_repository(folder: Path) -> Iterator[Path]:
    """This folder and its ancestors, as far as the top of its repository."""
    for ancestor in (folder, *folder.parents):
        yield ancestor
        if is_repository(ancestor):
            return


def repository(folder: Path) -> Path | None:
    return next(filter(is_repository, (folder, *folder.parents)), None)


def is_marked(folder: Path) -> bool:
    return _has_any(folder, _ROOT_MARKERS)


def is_repository(folder: Path) -> bool:
    return _has_any(folder, _REPOSITORY_MARKERS)


def is_package(folder: Path) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def is_environment(folder: Path) -> bool:
    """A virtual or conda environment, or a folder of installed packages."""
    return folder.name in INSTALLED or _has_any(folder, _ENVIRONMENT_MARKERS)


def _has_any(folder: Path, names: Sequence[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)

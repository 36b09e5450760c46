"""The project beyond the files that were named: who imports what, and what a fix may write."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autofix_backward.engine.entries import imported_names
from autofix_backward.engine.memo import Memo
from autofix_backward.project.discovery import Files, is_code
from autofix_backward.project.imports import is_installed
from autofix_backward.project.layout import (
    is_environment,
    is_marked,
    is_package,
    is_repository,
    real,
)
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project

_DATA_FOLDER = 500  # A folder with this many entries, none of them code, holds a data set.
_SMALL = 500  # Files.
_MOST_LOOSE = 500  # Files below one folder, where nothing marks a project.
IMPORTERS = ("import_module", "__import__")
_LOADERS = (*IMPORTERS, "spec_from_file_location", "run_path", "%run")
_LOADED = re.compile(r"""(?:["'./]|%run )([\w-]+)(?=["']|\.py\b)""")


def module_name(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


def imported_module_name(importer: Path, module: str, level: int) -> str:
    """`from .. import x` names a package by its dots alone."""
    return module.rpartition(".")[2] or "".join(importer.parts[-level - 1 : -level])


def loads_by_name(text: str, module: str) -> bool:
    """`importlib.import_module("engine")`, and the like."""
    return module in _loaded_names(text)


def _loaded_names(text: str) -> set[str]:
    return set(_LOADED.findall(text)) if any(loader in text for loader in _LOADERS) else set()


class _Index:
    """What these texts import or load, by the last name of the module. It keeps none of them."""

    def __init__(self, texts: Iterable[tuple[Path, str]]) -> None:
        self.loading_any: list[Path] = []
        self.imports: dict[str, list[tuple[Path, str, int]]] = defaultdict(list)
        self.loaders: dict[str, list[Path]] = defaultdict(list)
        for path, text in texts:
            if any(each in text for each in IMPORTERS):
                self.loading_any.append(path)
            for module, level in set(imported_names(text)):
                self.imports[imported_module_name(path, module, level)].append(
                    (path, module, level)
                )
            for name in _loaded_names(text):
                self.loaders[name].append(path)


class _Users(NamedTuple):
    """Of the modules that have one last name."""

    importers: dict[Path | str, list[Path]]  # By the module's file, or its name if it has none.
    loaders: list[Path]  # They may load it by a string.


class ProjectFiles:
    """Shared by the analyses of one check. It reads nothing until it is asked for importers."""

    def __init__(
        self, project: Project, settings: Settings, files: Files, only_nearby: bool = False
    ) -> None:
        """With `only_nearby` it may miss a file far from the named ones, which no fix may."""
        self._only_nearby = only_nearby
        # A result depends on the files that mention its code, not on all that were searched.
        self._project = project.recording(set())
        self._settings = settings
        self._named = files.named
        self._followed = files.followed
        self._listed = frozenset(files.paths)
        self._importers: dict[Path, list[Path]] = {}
        self._users: dict[str, _Users] = {}
        self.memo = Memo()
        self.is_small = len(files.paths) <= _SMALL  # It can spare memory, to save time.

    def __getstate__(self) -> dict[str, object]:
        """A worker process makes the index for itself, if it needs one."""
        return {name: x for name, x in self.__dict__.items() if name != "_index"}

    def is_excluded(self, path: Path) -> bool:
        return any(map(self._settings.excludes, (path, real(path))))

    def is_reported(self, path: Path) -> bool:
        """A file that is named is checked. It is still not written, as a hook names any file."""
        return path in self._listed or not self.is_excluded(path)

    def reasons_for(self, entry: Path) -> frozenset[Path]:
        """The named files, if it is only for their sake that this entry is analysed."""
        return frozenset() if entry in self._listed else self._followed

    def _is_outside(self, path: Path) -> bool:
        return not self._project.contains(path) and not any(
            real(path).is_relative_to(real(named)) for named in self._named
        )

    def may_write(self, path: Path) -> bool:
        return not (self.is_excluded(path) or self._is_outside(path))

    def text(self, path: Path) -> str:
        with suppress(SourceError):
            return self._project.source(path).text
        return ""

    def importers(self, path: Path) -> list[Path]:
        """The files that may import it themselves, excluded and ignored ones too."""
        if path not in self._importers:
            imports, loaders = self._users_of(module_name(path))
            found = {*imports.get(path, ()), *(x for x in loaders if self._may_load(x, path))}
            found.update(x for module in _dotted_names(path) for x in imports.get(module, ()))
            self._importers[path] = sorted(found - {path})
        return self._importers[path]

    @property
    def loading_any(self) -> list[Path]:
        """The files that may load a module whose name they do not spell out."""
        return self._index.loading_any

    def dependants(self, path: Path) -> list[Path]:
        """The files that may import it, at any remove."""
        return _closure([path], self.importers)

    def leading_to(self, paths: Collection[Path]) -> list[Path]:
        """The other files from which the analysis can follow imports to one of these."""
        return _closure(paths, self._followed_importers)

    def may_name(self, importer: Path, module: str, level: int, path: Path) -> bool:
        """Whether that import is of this file. One that leads nowhere may be, by `sys.path`."""
        found = self._project.resolve(importer, module, level)
        if found:
            return found == path
        return _may_be_on_the_path(module, level) and module in _dotted_names(path)

    def _may_load(self, loader: Path, path: Path) -> bool:
        """Any file may have the string "torch". `backends/torch.py` takes `backends` too."""
        package = path.parents[path.stem == "__init__"]
        is_near = loader.is_relative_to(package)
        return not is_installed(module_name(path)) or is_near or package.name in self.text(loader)

    def _followed_importers(self, path: Path) -> Iterator[Path]:
        imports, loaders = self._users_of(module_name(path))
        yield from imports.get(path, ())
        for loader in loaders:
            for module in _dotted_names(path):
                is_spelt = all(part in self.text(loader) for part in module.split("."))
                if is_spelt and self._project.resolve(loader, module) == path:
                    yield loader
        # `import_module(f"models.{name}")`
        package = re.compile(rf"""["'.]{re.escape(path.parent.name)}\.["'{{%]""")
        yield from (each for each in self.loading_any if package.search(self.text(each)))

    def _users_of(self, name: str) -> _Users:
        if name not in self._users:
            index = self._index
            users = self._users[name] = _Users({}, index.loaders[name])
            for importer, module, level in index.imports[name]:
                target = self._project.resolve(importer, module, level)
                if target or _may_be_on_the_path(module, level):
                    users.importers.setdefault(target or module, []).append(importer)
        return self._users[name]

    @cached_property
    def _index(self) -> _Index:
        return _Index((path, self.text(path)) for path in sorted({*self._listed, *self._walk()}))

    def _walk(self) -> Iterator[Path]:
        root = self._project.root
        folders = {path.parent for path in self._listed}
        above = folders.union(*(each.parents for each in folders))
        checked = {each for each in above if each.is_relative_to(root)}
        is_loose = self._only_nearby and not is_marked(root)
        for folder in {root, *checked}:
            code, inner = _contents(folder, checked)
            yield from code
            below = _below(inner) if inner and not _is_no_project(folder) else iter(())
            if is_loose and not is_package(folder):  # It may hold many projects.
                few = list(islice(below, _MOST_LOOSE + 1))
                below = iter(few if len(few) <= _MOST_LOOSE else ())
            yield from below


def _may_be_on_the_path(module: str, level: int) -> bool:
    """`import torch` does not mean the project's `backends/torch/`."""
    return not (level or is_installed(module.partition(".")[0]))


def _contents(folder: Path, besides: Collection[Path] = ()) -> tuple[list[Path], list[Path]]:
    """Its code, and the folders that may hold more of the project."""
    try:
        with os.scandir(folder) as listing:
            entries = [each for each in listing if not each.name.startswith(".")]
    except OSError:
        return [], []
    code = [folder / each.name for each in entries if is_code(each.name)]
    if not code and len(entries) >= _DATA_FOLDER:
        return [], []
    inner = (folder / each.name for each in entries if each.is_dir(follow_symlinks=False))
    return code, [x for x in inner if not (x in besides or is_environment(x) or is_repository(x))]


def _below(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        code, inner = _contents(folder)
        yield from code
        folders += inner if inner and not _is_no_project(folder) else ()


def _is_no_project(folder: Path) -> bool:
    import tempfile

    return str(folder) in (os.path.expanduser("~"), tempfile.gettempdir(), folder.anchor)


def _dotted_names(path: Path) -> list[str]:
    """`net`, `models.net`, and so on: what it is called from each folder above it."""
    parts = (*path.parent.parts[1:], *([] if path.stem == "__init__" else [path.stem]))
    return [".".join(parts[start:]) for start in range(len(parts))]


def _closure(paths: Collection[Path], importers: Callable[[Path], Iterable[Path]]) -> list[Path]:
    """Nearest first."""
    found, seen = list(paths), set(paths)
    for each in found:
        new = sorted(set(importers(each)) - seen)
        found += new
        seen.update(new)
    return found[len(paths) :]

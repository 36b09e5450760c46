"""Finds the programs that import a file, from a scan of import statements alone."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autofix_backward.engine.entries import differentiates, find_entries, imported_names, is_script
from autofix_backward.engine.files import imported_module_name, module_name
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project

# Half of a large project imports its base classes. The nearest programs stand for the rest.
MAX_PROGRAMS = 20


class _Scan(NamedTuple):
    imports: frozenset[tuple[str, int]]  # Each module, and the number of dots before it.
    may_start: bool  # Whether it does also depends on the files that it imports.


class Importers:
    """One project's imports. Most saves change none, and then the last answers still hold."""

    def __init__(self) -> None:
        self._modified: dict[Path, int] = {}
        self._scans: dict[Path, _Scan] = {}
        self._answers: dict[Path, list[Path]] = {}

    def programs(self, project: Project, files: Iterable[Path], target: Path) -> list[Path]:
        """The entries among `files` whose imports lead to `target`, nearest first."""
        scans = {}
        for path in files:
            with suppress(OSError, SourceError):
                scans[path] = self._scan(project, path)
        if scans != self._scans:
            self._scans, self._answers = scans, {}
        if target not in self._answers:
            self._answers[target] = list(islice(self._search(project, target), MAX_PROGRAMS))
        return self._answers[target]

    def _scan(self, project: Project, path: Path) -> _Scan:
        modified = os.stat(path).st_mtime_ns
        if path in self._scans and self._modified[path] == modified:
            return self._scans[path]
        text = project.source(path).text
        self._modified[path] = modified
        return _Scan(
            frozenset(imported_names(text)), differentiates(text) or is_script(project, path)
        )

    def _search(self, project: Project, target: Path) -> Iterator[Path]:
        by_name: dict[str, list[tuple[Path, str, int]]] = defaultdict(list)
        for path, scan in self._scans.items():
            for module, level in scan.imports:
                by_name[imported_module_name(path, module, level)].append((path, module, level))
        folders = set(target.parents)  # The more of them that a file shares, the nearer it is.
        seen, ring = {target}, [target]
        while ring:
            found = {
                importer
                for path in ring
                for importer, module, level in by_name[module_name(path)]
                if importer not in seen and project.resolve(importer, module, level) == path
            }
            seen |= found
            ring = sorted(found, key=lambda path: (len(folders ^ set(path.parents)), path))
            yield from find_entries(project, [path for path in ring if self._scans[path].may_start])

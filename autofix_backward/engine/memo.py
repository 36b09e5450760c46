"""What one entry has worked out, kept for the others: many scripts share a model and a trainer."""

from __future__ import annotations

import gc
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import ref

from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project

_T = TypeVar("_T")
_MOST_KEPT = 120_000  # Statements, each of which holds about a kilobyte.


class _Kept(NamedTuple):
    result: object
    size: int
    sources: dict[Path, ref[Source] | None]  # A small result must not keep syntax trees alive.


class Memo:
    """A result holds where the files that had been read by then are the very same."""

    def __init__(self) -> None:
        self._kept: dict[tuple[type, Hashable], _Kept] = {}
        self._size = 0

    def find(self, project: Project, kind: type[_T], key: Hashable) -> _T | None:
        """Whoever takes a result comes to depend on its files."""
        result, _, sources = self._kept.get((kind, key), _Kept(None, 0, {}))
        holds = all(_source(project, path) == source for path, source in sources.items())
        return result if holds and isinstance(result, kind) else None

    def keep(self, project: Project, key: Hashable, result: object, size: int = 0) -> None:
        sources = {path: _source(project, path) for path in project.reads}
        self._kept[type(result), key] = _Kept(result, size, sources)
        self._size += size

    def trim(self) -> None:
        """Drops the results that have a size. No analysis may be under way."""
        if self._size > _MOST_KEPT:
            self._kept = {key: each for key, each in self._kept.items() if not each.size}
            self._size = 0
            gc.collect()  # These runs have outlived the youngest generation.


def _source(project: Project, path: Path) -> ref[Source] | None:
    with suppress(SourceError):
        return ref(project.source(path))
    return None

"""What one entry has worked out, kept for the others: many scripts share a model and a trainer."""

from __future__ import annotations

import gc
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import ref

from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project

if TYPE_CHECKING:
    from autofix_backward.facts.trace import Trace

_T = TypeVar("_T")
_MOST_KEPT = 120_000  # Statements, each of which holds about a kilobyte.


class _Kept(NamedTuple):
    result: object
    size: int
    versions: dict[Path, object]


class Memo:
    """A result holds where the files that had been read by then are the same."""

    def __init__(self) -> None:
        self._kept: dict[tuple[type, Hashable], _Kept] = {}
        self._size = 0
        self._traces: set[Trace] = set()

    def find(self, project: Project, kind: type[_T], key: Hashable) -> _T | None:
        """Whoever takes a result comes to depend on its files."""
        result, size, versions = self._kept.get((kind, key), _Kept(None, 0, {}))
        holds = all(_version(project, path, size) == each for path, each in versions.items())
        return result if holds and isinstance(result, kind) else None

    def keep(
        self, project: Project, key: Hashable, result: object, traces: Sequence[Trace] = ()
    ) -> None:
        """`traces` are those that it holds. Without any, it must not refer to syntax nodes."""
        size = sum(len(each.executions) for each in traces)
        versions = {path: _version(project, path, size) for path in project.reads}
        self._kept[type(result), key] = _Kept(result, size, versions)
        self._size += size
        self._traces.update(traces)

    def trim(self) -> None:
        """Drops the results that have a size. No analysis may be under way."""
        if self._size > _MOST_KEPT:
            self._kept = {key: each for key, each in self._kept.items() if not each.size}
            self._size = 0
            while self._traces:
                self._traces.pop().release()
            gc.collect(1)  # These runs have outlived the youngest generation, but no more.


def _version(project: Project, path: Path, size: int) -> object:
    """Runs need the very same tree. The rest outlasts a tree that is dropped and parsed again."""
    with suppress(SourceError):
        source = project.source(path)
        return ref(source) if size else hash(source.text)
    return None

"""What has been read from disk, kept within a budget of memory."""

from __future__ import annotations

import copy
import os
from collections import OrderedDict, deque
from collections.abc import Callable
from pathlib import Path

from autofix_backward.project.imports import Resolver
from autofix_backward.project.reading import read_source
from autofix_backward.project.source import Source

_TEXT_BUDGET = 8_000_000  # Bytes of files that are only read.
_TREE_BUDGET = 1_000_000  # Characters of code that is parsed, unless an analysis needs more.
_RECENT = 16  # Analyses.
_TREE_PER_CHARACTER = 40  # Bytes.

_Stamp = tuple[int, int, int] | None


class _SourceCache:
    """Sources in the order of their last use, and their total size."""

    def __init__(self, size_of: Callable[[Source], int]) -> None:
        self._size_of = size_of
        self._sources: OrderedDict[Path, Source] = OrderedDict()
        self.size = 0

    def get(self, path: Path) -> Source | None:
        source = self._sources.get(path)
        if source:
            self._sources.move_to_end(path)
        return source

    def add(self, source: Source) -> None:
        self._sources[source.path] = source
        self.size += self._size_of(source)

    def discard(self, path: Path) -> None:
        source = self._sources.pop(path, None)
        if source:
            self.size -= self._size_of(source)

    def pop_oldest(self) -> Source:
        _, source = self._sources.popitem(last=False)
        self.size -= self._size_of(source)
        return source


class Disk:
    """Texts are dropped at any time. Trees wait for `trim`: an analysis may hold their nodes."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.resolver = Resolver(root)
        self._texts = _SourceCache(_text_size)
        self._trees = _SourceCache(_parsed_size)
        self._handed_out: set[Path] = set()  # Since `trim`. Its texts may have been parsed.
        self._lately_needed: deque[int] = deque(maxlen=_RECENT)
        self._dropped: set[Path] = set()
        self._parsed_again = 0
        self._kept: dict[Path, Source] = {}
        self._stamps: dict[Path, _Stamp] = {}

    def source(self, path: Path) -> Source:
        self._handed_out.add(path)
        source = self._trees.get(path) or self._texts.get(path)
        if source:
            return source
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)
        source = copy.copy(self._kept[path]) if path in self._kept else read_source(path)
        while self._texts.size > _TEXT_BUDGET:
            oldest = self._texts.pop_oldest()
            if oldest.is_parsed:
                self._trees.add(oldest)
        self._texts.add(source)
        return source

    def keep(self, source: Source) -> None:
        self._kept[source.path] = copy.copy(source)  # A copy has no tree.
        self._stamps.setdefault(source.path, None)
        if self.source(source.path).data != source.data:
            self._forget(source.path)

    def trim(self) -> None:
        used = 0
        while self._handed_out:
            path = self._handed_out.pop()
            if (source := self._texts.get(path)) and source.is_parsed:
                self._texts.discard(path)
                self._trees.add(source)
                self._parsed_again += _parsed_size(source) if path in self._dropped else 0
            used += _parsed_size(source) if (source := self._trees.get(path)) else 0
        # The next script may need as much of a large library, which has been in memory anyway.
        # If much is parsed again, the scripts need different parts of it, and get more room.
        spare = used // 2 if self._parsed_again > _TREE_BUDGET else 0
        self._lately_needed.append(used + spare)
        while self._trees.size > max(_TREE_BUDGET, *self._lately_needed):
            self._dropped.add(self._trees.pop_oldest().path)

    def refresh(self) -> set[Path]:
        self.resolver = Resolver(self._root)
        changed = {path for path, stamp in self._stamps.items() if stamp != _stamp(path)}
        for path in changed:
            self._forget(path)
            self._kept.pop(path, None)
            del self._stamps[path]
        return changed

    def _forget(self, path: Path) -> None:
        self._texts.discard(path)
        self._trees.discard(path)


def _text_size(source: Source) -> int:
    return len(source.data)


def _parsed_size(source: Source) -> int:
    """Most of a notebook is its outputs, which have no tree."""
    return len(source.text) + len(source.data) // _TREE_PER_CHARACTER


def _stamp(path: Path) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino

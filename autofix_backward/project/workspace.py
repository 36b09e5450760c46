"""The project's sources, read through an overlay of unsaved buffers and candidate fixes."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from autofix_backward.findings import Edit
from autofix_backward.project.disk import Disk
from autofix_backward.project.layout import absolute, is_environment, real
from autofix_backward.project.source import Source, SourceError


class Project:
    """All paths are absolute, as `layout.absolute` spells them."""

    def __init__(self, root: Path) -> None:
        self.root = absolute(root)
        self._disk = Disk(self.root)
        self._overlay: Mapping[Path, Source] = {}
        self._reads: set[Path] | None = None

    def source(self, path: Path) -> Source:
        if self._reads is not None:
            self._reads.add(path)
        return self._overlay.get(path) or self._disk.source(path)

    def with_sources(self, sources: Iterable[Source]) -> Project:
        """A project in which these stand for their files. It shares the cache of the others."""
        project = copy.copy(self)
        project._overlay = {**self._overlay, **{source.path: source for source in sources}}
        return project

    def rooted_at(self, root: Path) -> Project:
        return self if root == self.root else Project(root).with_sources(self._overlay.values())

    def recording(self, reads: set[Path]) -> Project:
        """The same project, which adds each path that it is asked for to `reads`."""
        project = copy.copy(self)
        project._reads = reads
        return project

    @property
    def reads(self) -> frozenset[Path]:
        """What has been recorded so far."""
        return frozenset(self._reads or ())

    def with_edits(self, edits: Iterable[Edit]) -> Project:
        edits = list(edits)
        paths = {edit.path for edit in edits}
        return self.with_sources(self.source(path).edited(edits) for path in paths)

    def resolve(self, importer: Path, module: str, level: int = 0) -> Path | None:
        """A .py file, a package's __init__.py, or a namespace package's folder."""
        resolver = self._disk.resolver
        found = resolver.resolve(importer, module, level)
        if found is None and not level:
            with suppress(SourceError):
                return resolver.resolve_added(importer, self.source(importer).text, module)
        return found

    def is_in_package(self, path: Path) -> bool:
        return self._disk.resolver.is_package(path.parent)

    def contains(self, path: Path) -> bool:
        """Whether a fix may edit it: it really lies under the root, and is not installed there."""
        root, path = real(self.root), real(path)
        if not path.is_relative_to(root):
            return False
        return not any(is_environment(root / f) for f in path.relative_to(root).parents[:-1])

    def refresh(self) -> set[Path]:
        """Forgets the files that changed on disk since they were read, and returns them."""
        return self._disk.refresh()

    def keep(self, sources: Iterable[Source]) -> None:
        """Holds these until `refresh` finds them changed: findings refer to their exact text."""
        for source in sources:
            if source.path not in self._overlay:
                self._disk.keep(source)

    def trim(self) -> None:
        """Drops the syntax trees used longest ago. No analysis may be under way."""
        self._disk.trim()

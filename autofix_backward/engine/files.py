"""The project beyond the files that were named: who imports what, and what a fix may write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from autofix_backward.engine.entries import imported_names
from autofix_backward.engine.memo import Memo
from autofix_backward.project.discovery import Files
from autofix_backward.project.layout import is_environment, is_repository, real
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project

_DATA_FOLDER = 500  # A folder with this many entries, none of them code, holds a data set.
_SMALL = 500  # Files.
IMPORTERS = ("import_module", "__import__")
_LOADERS = (*IMPORTERS, "spec_from_file_location", "run_path", "%run")


def module_name(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


def loads_by_name(text: str, module: str) -> bool:
    """`importlib.import_module("engine")`, and the like."""
    if not any(loader in text for loader in _LOADERS):
        return False
    return bool(re.search(rf"""(["'./]|%run ){re.escape(module)}(["']|\.py\b)""", text))


class ProjectFiles:
    """Shared by the analyses of one check. It reads nothing until there is a finding."""

    def __init__(self, project: Project, settings: Settings, files: Files) -> None:
        # A result depends on the files that mention its code, not on all that were searched.
        self._project = project.recording(set())
        self._settings = settings
        self._named = files.named
        self._listed = frozenset(files.paths)
        self._importers: dict[Path, list[Path]] = {}
        self._imported: dict[Path, set[tuple[str, int]]] = {}
        self.memo = Memo()
        self.is_small = len(files.paths) <= _SMALL  # It can spare memory, to save time.

    def is_excluded(self, path: Path) -> bool:
        return any(map(self._settings.excludes, (path, real(path))))

    def is_reported(self, path: Path) -> bool:
        """A file that is named is checked. It is still not written, as a hook names any file."""
        return path in self._listed or not self.is_excluded(path)

    def is_outside(self, path: Path) -> bool:
        return not self._project.contains(path) and not any(
            real(path).is_relative_to(real(named)) for named in self._named
        )

    def may_write(self, path: Path) -> bool:
        return not (self.is_excluded(path) or self.is_outside(path))

    def text(self, path: Path) -> str:
        return self._texts.get(path, "")

    def importers(self, path: Path) -> list[Path]:
        """The files that may import it themselves, excluded and ignored ones too."""
        if path not in self._importers:
            name = module_name(path)
            self._importers[path] = [
                each
                for each, text in self._texts.items()
                if each != path
                and (name in text or (path.stem == "__init__" and each.is_relative_to(path.parent)))
                and (self._imports(each, path) or loads_by_name(text, name))
            ]
        return self._importers[path]

    @cached_property
    def loading_any(self) -> list[Path]:
        """The files that may load a module whose name they do not spell out."""
        return [path for path, text in self._texts.items() if any(x in text for x in IMPORTERS)]

    def dependants(self, path: Path) -> list[Path]:
        """The files that import it, at any remove."""
        found, seen = [path], {path}
        for each in found:
            found += [importer for importer in self.importers(each) if importer not in seen]
            seen.update(self.importers(each))
        return found[1:]

    def may_name(self, importer: Path, module: str, level: int, path: Path) -> bool:
        """Whether that import is of this file. One that leads nowhere may be, by `sys.path`."""
        found = self._project.resolve(importer, module, level)
        if found:
            return found == path
        parts = module.split(".")
        place = path.parent.parts if path.stem == "__init__" else path.with_suffix("").parts
        return not level and tuple(parts) == place[-len(parts) :]

    def _imports(self, importer: Path, path: Path) -> bool:
        if importer not in self._imported:
            self._imported[importer] = set(imported_names(self._texts[importer]))
        ends = (module_name(path), "")  # `from . import x` names a package by its dots alone.
        names = (each for each in self._imported[importer] if each[0].rpartition(".")[2] in ends)
        return any(self.may_name(importer, module, level, path) for module, level in names)

    @cached_property
    def _texts(self) -> dict[Path, str]:
        texts = {}
        for path in sorted({*self._listed, *self._walk()}):
            with suppress(SourceError):
                texts[path] = self._project.source(path).text
        return texts

    def _walk(self) -> Iterator[Path]:
        import tempfile

        root = self._project.root
        checked = {folder for path in self._listed for folder in path.parents}
        no_projects = (Path(os.path.expanduser("~")), Path(tempfile.gettempdir()), root.parent)
        pending = [root]
        for folder in pending:
            try:
                with os.scandir(folder) as listing:
                    entries = [each for each in listing if not each.name.startswith(".")]
            except OSError:
                continue
            code = [folder / e.name for e in entries if e.name.endswith((".py", ".ipynb"))]
            yield from code
            is_searched = folder not in no_projects and (code or len(entries) < _DATA_FOLDER)
            for inner in (folder / e.name for e in entries if e.is_dir(follow_symlinks=False)):
                if inner in checked or (
                    is_searched and not is_environment(inner) and not is_repository(inner)
                ):
                    pending.append(inner)

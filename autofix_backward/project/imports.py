"""Finds the project's file that an import names, without knowing how the program is started."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from autofix_backward.project.layout import is_environment

# Projects name their own folders after these: `examples/lightning/`, `backends/torch.py`.
_LIBRARIES = frozenset(
    {
        "accelerate",
        "apex",
        "deepspeed",
        "fastai",
        "ignite",
        "jax",
        "keras",
        "lightning",
        "lightning_fabric",
        "mindspore",
        "mmcv",
        "mmengine",
        "mxnet",
        "numpy",
        "paddle",
        "pytorch_lightning",
        "snntorch",
        "spikingjelly",
        "tensorflow",
        "torch",
        "torchvision",
        "transformers",
        "wandb",
    }
)


def is_installed(name: str) -> bool:
    return name in _LIBRARIES or name in sys.stdlib_module_names


class _Folder:
    """Listed once. Comparing names with a listing also keeps their case exact."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.names = frozenset(os.listdir(path))
        except OSError:
            self.names = frozenset()
        self.is_package = "__init__.py" in self.names
        self._children: dict[str, _Folder] = {}
        self._files: dict[str, Path] = {}

    def child(self, name: str) -> _Folder:
        if name not in self._children:
            self._children[name] = _Folder(self.path / name)
        return self._children[name]

    def file(self, name: str) -> Path:
        """Always the same object, as a new path is slow to make, to hash and to compare."""
        if name not in self._files:
            self._files[name] = self.path / name
        return self._files[name]

    def has_package(self, name: str) -> bool:
        return name in self.names and self.child(name).is_package

    def find(self, names: Sequence[str]) -> Path | None:
        folder = self
        for index, name in enumerate(names, 1):
            if f"{name}.py" in folder.names and not folder.has_package(name):
                return folder.file(f"{name}.py") if index == len(names) else None
            if name not in folder.names:
                return None
            folder = folder.child(name)
            if not folder.names or folder.is_environment:
                return None
        return folder.file("__init__.py") if folder.is_package else folder.path

    @cached_property
    def is_environment(self) -> bool:
        return is_environment(self.path)


class _SearchPath(NamedTuple):
    certain: Sequence[_Folder]  # Surely on `sys.path`.
    possible: Sequence[_Folder]  # All that may be, likeliest first.


class Resolver:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = cache(_Folder)
        self._search_paths: dict[Path, _SearchPath] = {}  # By folder, and by each importer in it.
        self._answers: dict[tuple[Path, str, int], Path | None] = {}

    def __reduce__(self) -> tuple[type[Resolver], tuple[Path]]:
        """A worker process lists the folders for itself."""
        return Resolver, (self._root,)

    def resolve(self, importer: Path, module: str, level: int) -> Path | None:
        key = (importer, module, level)
        try:
            return self._answers[key]
        except KeyError:
            names = module.split(".") if module else []
        if level:
            found = self._relative(importer, names, level)
        else:
            found = self._absolute(importer, names) if names else None
        self._answers[key] = found
        return found

    def is_package(self, folder: Path) -> bool:
        return self._folder(folder).is_package

    def resolve_added(self, importer: Path, text: str, module: str) -> Path | None:
        """Looks in the folders that this text adds to `sys.path`, as far as strings spell them."""
        names = module.split(".")
        if not module or is_installed(names[0]):
            return None
        for folders in _added_folders(text):
            for base in self._search_path(importer).possible:
                found = base.find([*folders, *names])
                if found and found != importer:
                    return found
        return None

    def _relative(self, importer: Path, names: Sequence[str], level: int) -> Path | None:
        if level > len(importer.parents):
            return None
        return self._folder(importer.parents[level - 1]).find(names)

    def _absolute(self, importer: Path, names: Sequence[str]) -> Path | None:
        top = names[0]
        if top in sys.builtin_module_names or (top in _LIBRARIES and len(names) == 1):
            return None
        # What is installed wins over a folder without __init__.py, and over a mere guess.
        installed, file = is_installed(top), f"{top}.py"
        certain, possible = self._search_path(importer)
        namespace = None
        for base in certain if installed else possible:
            if file not in base.names and not (
                base.has_package(top) if installed else top in base.names
            ):
                continue
            found = base.find(names)
            if found is None or (file in base.names and found == importer == base.file(file)):
                continue  # `pkg/yaml.py` that says `import yaml` does not mean itself.
            if found.suffix == ".py":
                return found
            namespace = namespace or found
        return namespace

    def _search_path(self, importer: Path) -> _SearchPath:
        known = self._search_paths
        if importer not in known:
            folder = importer.parent
            known[importer] = known[folder] = known.get(folder) or self._around(folder)
        return known[importer]

    def _around(self, folder: Path) -> _SearchPath:
        start = folder
        while self._folder(start).is_package and start != start.parent:
            start = start.parent
        lineage = [folder, *(a for a in folder.parents if a.is_relative_to(self._root))]
        sources = [a / "src" for a in lineage if "src" in self._folder(a).names]
        certain = [start, self._root, self._root / "src"]
        outside = [a for a in lineage if not self._folder(a).is_package]
        # A script's folder comes first even with an __init__.py, which is often a stray one.
        possible = dict.fromkeys([folder, start, *outside, *lineage, *sources, *certain])
        return _SearchPath([*map(self._folder, certain)], [*map(self._folder, possible)])


@lru_cache(maxsize=16)
def _added_folders(text: str) -> list[list[str]]:
    added = []
    for arguments in re.findall(r"sys\.path\.(?:append|insert)\(([^#\r\n]*)", text):
        spelt = "/".join(re.findall(r"""["']([^"']*)["']""", arguments))
        added.append([part for part in spelt.split("/") if part.strip(".")])
    return added

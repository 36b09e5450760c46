"""Tells the user's code from a library's and the watcher's own, and writes what was seen."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType, FrameType
    from typing import Any

    StackEntry = tuple[str, int, int]  # The file, the line, and the function's first line.


class UserFiles(dict):  # type: ignore[type-arg]
    """Maps a code object's file name to its absolute path, or to "" if it is not the user's."""

    def __init__(self, root: str) -> None:
        self._start = os.getcwd()
        self._roots = [root]

    def add_script(self, script: str) -> None:
        if self._is_source(os.path.join(self._start, script)):
            self._roots.append(os.path.dirname(os.path.join(self._start, script)))

    def __missing__(self, name: str) -> str:
        path = os.path.abspath(os.path.join(self._start, name))
        roots = tuple(os.path.join(os.path.abspath(root), "") for root in self._roots)
        is_users = path.startswith(roots) and self._is_source(path)
        self[name] = path = path if is_users else ""
        return path

    @staticmethod
    def _is_source(path: str) -> bool:
        others = (os.path.join(os.path.dirname(file), "") for file in (os.__file__, __file__))
        installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
        generated = "torchinductor_" in path
        return os.path.isfile(path) and not (installed or generated or path.startswith((*others,)))

    def of_module(self, module: object) -> str:
        file = attributes_of(module).get("__file__")
        return self[file] if isinstance(file, str) else ""

    def modules(self) -> dict[str, str]:
        """The user's that are imported, by name."""
        paths = {name: self.of_module(each) for name, each in list(sys.modules.items())}
        return {name: path for name, path in paths.items() if path}

    def main(self) -> str:
        return self.of_module(sys.modules["__main__"])

    def frames(self, frame: FrameType | None) -> list[FrameType]:
        """The user's frames from this one outwards, outermost first."""
        frames = []
        while frame is not None:
            if self[frame.f_code.co_filename]:
                frames.append(frame)
            frame = frame.f_back
        return frames[::-1]

    def stack(self, frames: Iterable[FrameType]) -> tuple[StackEntry, ...]:
        return tuple(
            (self[f.f_code.co_filename], f.f_lineno, f.f_code.co_firstlineno) for f in frames
        )


def attributes_of(value: object) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if isinstance(attributes, dict) else {}


def is_own(code: CodeType) -> bool:
    return os.path.dirname(code.co_filename) == os.path.dirname(__file__)


def own_modules() -> list[str]:
    package = __name__.rpartition(".")[0]
    return [name for name in list(sys.modules) if f"{name}.".startswith(f"{package}.")]


def save(folder: str, name: object, data: dict[str, Any]) -> None:
    import json

    os.makedirs(folder, 0o700, exist_ok=True)
    path = os.path.join(folder, f"{name}-{os.getpid()}")
    with open(path, "w") as file:
        json.dump(data, file, default=lambda _: None)
    os.replace(path, path + ".json")  # A launcher may kill this process at any moment.

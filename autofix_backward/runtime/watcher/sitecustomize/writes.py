"""Notices which line changes a tensor in place, by its version before and after the line."""

from __future__ import annotations

import sys
from _weakref import ref

from .files import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .files import UserFiles
    from .tracing import LocalsReader


_MAY_WRITE = r"[-+*/%@]=|[a-z0-9]_\(|\]\s*=[^=]|\b(out|inplace)\s*="
_PER_LINE, _KEPT = 64, 2_000


class WriteFinder:
    """A dispatch mode would see every write, but it turns off torch's fused kernels."""

    def __init__(self, torch: Any, files: UserFiles, variables: LocalsReader, clock: Any) -> None:
        import re
        from collections import deque

        self.found: deque[dict[str, Any]] = deque(maxlen=_KEPT)
        self.under_way: dict[int, tuple[tuple[str, int], list[Any]]] = {}  # By frame.
        self._tensor, self._files, self._variables = torch.Tensor, files, variables
        self._clock = clock
        functional = attributes_of(sys.modules.get("torch.nn.functional"))
        layers = [x for x in functional.values() if type(x) is type(attributes_of)]
        self.functions = {x.__name__ for x in layers if "inplace" in x.__code__.co_varnames}
        self._may_write, self._words = re.compile(_MAY_WRITE).search, re.compile(r"\w+").findall
        self._lines: dict[tuple[str, int], list[Any]] = {}  # The looks left, and the words.

    def may_write(self, place: tuple[str, int]) -> bool:
        line = self._lines.get(place)
        if line is None:
            from linecache import getline

            text = getline(*place)
            line = self._lines[place] = [_PER_LINE * bool(self._may_write(text)), self._words(text)]
        return bool(line[0])

    def before_line(self, frame: FrameType, place: tuple[str, int]) -> None:
        self._lines[place][0] -= 1
        words, variables = self._lines[place][1], self._variables.read(frame)
        values = [variables.get(word, frame.f_globals.get(word)) for word in words]
        for value in values:
            if len(values) < 4 * len(words) and not issubclass(type(value), self._tensor):
                members = value if type(value) is dict else attributes_of(value)
                tables = (members, members.get("_buffers"), members.get("_parameters"))
                values += [x[w] for x in tables if isinstance(x, dict) for w in words if w in x]
        self._watch(frame, place, values)

    def before_call(self, frame: FrameType) -> None:
        """Of one of `functions`, as under `nn.ReLU(inplace=True)`."""
        variables, users = self._variables.read(frame), self._files.frames(frame)
        if users and variables.get("inplace") is True:
            place = users[-1].f_code.co_filename, users[-1].f_lineno
            self._watch(frame, place, [variables.get(frame.f_code.co_varnames[0])])

    def _watch(self, frame: FrameType, place: tuple[str, int], values: list[Any]) -> None:
        tensors = [x for x in values if issubclass(type(x), self._tensor) and not x.is_inference()]
        self.under_way[id(frame)] = place, [(ref(x), x._version, _born(x)) for x in tensors]

    def after(self, frame: FrameType) -> None:
        (name, line), tensors = self.under_way.pop(id(frame))
        for reference, version, node in tensors:
            tensor = reference()
            if tensor is not None and tensor._version != version:
                shapes = [list(x.shape) for x in (tensor, tensor._base) if x is not None]
                write = {"at": self._clock(), "line": (self._files[name], line), "shapes": shapes}
                self.found.append({**write, "node": node, "versions": (version, tensor._version)})


def _born(tensor: Any) -> int | None:
    node = (tensor if tensor._base is None else tensor._base).grad_fn
    return node._sequence_nr() if hasattr(node, "_sequence_nr") else None

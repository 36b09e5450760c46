"""Records what the set-up assigns, also where no Python call made it: `eval`, `pickle.load`."""

from __future__ import annotations

from .files import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from .tracing import LocalsReader
    from .values import Describer

    # The instruction's offset, the end of the loop whose item it takes, a variable, its attribute.
    Store = tuple[int, float, str, str]


_PER_LINE, _IN_ALL = 16, 20_000
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_DEFINING = ("IMPORT", "MAKE_FUNCTION")
_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")


class StoreRecorder:
    def __init__(self, values: Describer, variables: LocalsReader) -> None:
        self.found: list[tuple[str, int, str, Any]] = []  # File, line, target and value.
        self.under_way: dict[int, tuple[int, int, list[Store]]] = {}  # By frame.
        self._values, self._variables = values, variables
        self._stores: dict[CodeType, dict[int, list[Store]]] = {}
        self.counts: dict[tuple[str, int], int] = {}  # How many more times to look at each line.

    def before_line(self, frame: FrameType, place: tuple[str, int]) -> None:
        code = frame.f_code
        if code not in self._stores:
            self._stores[code] = _stores_by_line(code)
        self.counts[place] = self.counts.get(place, _PER_LINE) - 1
        stores = self._stores[code].get(place[1])
        if stores and len(self.found) < _IN_ALL:
            self.under_way[id(frame)] = place[1], frame.f_lasti, stores

    def after(self, frame: FrameType) -> None:
        line, start, stores = self.under_way.pop(id(frame))
        code, variables = frame.f_code, self._variables.read(frame)
        for offset, end, name, attribute in stores:
            goes_on = frame.f_lineno != line and start < frame.f_lasti <= offset
            if goes_on or offset < start or frame.f_lasti >= end:
                continue
            scope, key = variables if name in variables else frame.f_globals, name
            if attribute:
                scope, key = attributes_of(scope.get(name)), attribute
                scope = scope if key in scope else scope.get("_modules", {})
            if key in scope:
                target = f"{name}.{attribute}" if attribute else name
                value = self._values.describe(scope[key])
                self.found.append((code.co_filename, line, target, value))


def _stores_by_line(code: CodeType) -> dict[int, list[Store]]:
    from dis import findlinestarts, get_instructions

    starts, steps = dict(findlinestarts(code)), list(get_instructions(code))
    found: dict[int, list[Store]] = {}
    line = 0
    for index, step in enumerate(steps):
        line, before = starts.get(step.offset) or line, steps[index - 1]
        end = before.argval if before.opname == "FOR_ITER" else float("inf")
        if step.opname.startswith(_STORES) and not before.opname.startswith(_DEFINING):
            # From Python 3.13 on, one instruction may store a name, and store or load a second.
            names = [step.argval] if type(step.argval) is str else step.argval
            for name in names[: step.opname.count("STORE")]:
                found.setdefault(line, []).append((step.offset, end, name, ""))
        elif step.opname == "STORE_ATTR" and before.opname.startswith(_LOADS):
            owner = before.argval if type(before.argval) is str else before.argval[-1]
            found.setdefault(line, []).append((step.offset, end, owner, step.argval))
    return found

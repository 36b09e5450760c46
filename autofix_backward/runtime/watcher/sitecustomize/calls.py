"""Records the calls of the first steps: what was called, with what, and what came back."""

from __future__ import annotations

from itertools import islice

from .graphs import retains, roots_of
from .stores import StoreRecorder
from .values import OTHER, Describer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from .files import UserFiles
    from .tracing import LocalsReader

    Record = dict[str, Any]  # The fields of `facts.observations.SeenCall`.


_PER_SITE, _PER_LIBRARY_CALL, _IN_ALL = 32, 400, 20_000
_NODES_SEARCHED = 100_000
_VARARGS, _VARKEYWORDS, _GENERATOR = 0x04, 0x08, 0x20
MODULE_CALL = "_call_impl"  # Every call of an `nn.Module` comes through it.
_CALLED = ("__init__", "__call__", "<lambda>")  # Of the special names, those that a call runs.


class CallRecorder:
    """A call from the user's code has a site. What a library does under one is its `events`."""

    def __init__(self, torch: Any, files: UserFiles, variables: LocalsReader) -> None:
        self.is_on = self.is_complete = True
        self.lines: set[tuple[str, int]] = set()  # Those that have run.
        self.pending: dict[int, Record] = {}  # By frame: the calls that have not returned.
        self._torch, self._files, self._variables = torch, files, variables
        self._values = Describer(torch, files)
        self.stores = StoreRecorder(self._values, variables)
        self._records: list[Record] = []
        self._libraries: dict[int, Record] = {}  # By the frame at which the user's code was left.
        self._covered: set[int] = set()  # Frames of modules whose call is one event.
        self._counts: dict[tuple[int, int], int] = {}
        self._left = _IN_ALL
        self.backwards = 0

    def called(self, frame: FrameType) -> None:
        code, caller, key = frame.f_code, frame.f_back, id(frame)
        self.pending.pop(key, None)
        self._libraries.pop(key, None)
        self._covered.discard(key)
        name = code.co_name
        is_special = name.startswith(("__", "<")) and name not in _CALLED
        if caller is None or is_special or code.co_flags & _GENERATOR or self._left <= 0:
            return
        if self._files[caller.f_code.co_filename]:
            site = id(caller.f_code), caller.f_lasti
            self._counts[site] = count = self._counts.get(site, 0) + 1
            if count <= _PER_SITE:
                record = self._record(frame)
                record["stack"] = [_place(each) for each in self._files.frames(caller)]
                self._records.append(record)
                if not self._files[code.co_filename]:
                    self._libraries[key] = record
        elif (events := self._events(caller)) is not None:
            if name == MODULE_CALL and not self._files[code.co_filename]:
                module = self._variables.read(frame).get("self")
                is_torchs = type(module).__module__.startswith("torch.nn.")
                is_read = self._values.of_class(type(module))["kind"] == "class"
                if not (is_read or (is_torchs and self._values.has_seen(module))):
                    return
                self._covered.add(key)
            events.append(self._record(frame))

    def returned(self, frame: FrameType, result: Any) -> None:
        record = self.pending.pop(id(frame))
        if "result" in record:
            self._values.built(record["result"])
        else:
            record["result"] = self._values.describe(result)

    def differentiated(self, frame: FrameType, given: dict[str, Any]) -> None:
        events = self._events(frame)
        if events is not None:
            loss = {
                "kind": "graph",
                "value": self._values.nearest(roots_of(given), _NODES_SEARCHED),
            }
            action = "retain" if retains(given) else "backward"
            events.append({"action": action, "arguments": [(0, loss)], "backwards": self.backwards})
        self.backwards += 1

    def stepped(self, frame: FrameType, optimizer: Any) -> None:
        events = self._events(frame)
        if events is not None:
            callee = self._values.describe(optimizer)
            events.append({"action": "step", "callee": callee, "backwards": self.backwards})

    def _events(self, frame: FrameType | None) -> list[Record] | None:
        """Those of the library call that this frame works for, unless the replay runs it anyway."""
        outermost = None
        while frame is not None and not self._files[frame.f_code.co_filename]:
            if frame.f_code.co_name == MODULE_CALL and id(frame) in self._covered:
                return None
            outermost, frame = frame, frame.f_back
        record = self._libraries.get(id(outermost)) if frame else None
        if record is None or record["code"] is not getattr(outermost, "f_code", None):
            return None
        events: list[Record] = record["events"]
        return events if len(events) < _PER_LIBRARY_CALL and not record.get("is_read") else None

    def _record(self, frame: FrameType) -> Record:
        code, values = frame.f_code, self._values
        variables = self._variables.read(frame)
        positional, named = _arguments(code, variables)
        record: Record = {"code": code, "events": [], "backwards": self.backwards}
        self.pending[id(frame)] = record
        first = positional[0] if positional else None
        is_users = bool(self._files[code.co_filename])
        if code.co_name == "__init__" and positional:
            record.update(action="new", callee=values.of_class(type(first)))
            record["result"] = values.new(positional.pop(0))
        else:
            method = _method_name(first, code) if positional else None
            if method:
                is_module = not is_users and method in ("__call__", MODULE_CALL)
                record["callee"] = values.describe(positional.pop(0))
                record["method"] = "" if is_module else method
                record["is_read"] = is_module and values.of_class(type(first))["kind"] == "class"
            elif is_users:
                record["callee"] = values.of_code(code, variables)
            else:
                function = frame.f_globals.get(code.co_name)
                is_itself = type(function) is type(_place) and function.__code__ is code
                record["callee"] = values.describe(function) if is_itself else OTHER
        given = [*enumerate(positional), *named.items()]
        record["arguments"] = [(key, values.describe(value)) for key, value in given]
        record["is_users"] = is_users
        self._left -= 1
        return record

    def recording(self) -> dict[str, Any]:
        files, positions = self._files, _Positions()

        def plain(record: Record) -> Record:
            fields = {k: v for k, v in record.items() if k not in ("code", "is_read")}
            fields["events"] = list(map(plain, record.get("events", ())))
            fields["stack"] = [
                (files[code.co_filename], line, positions[code].get(offset))
                for code, offset, line in record.get("stack", ())
            ]
            return fields

        return {
            "calls": list(map(plain, self._records)),
            "stores": [(files[name], *rest) for name, *rest in self.stores.found],
            "objects": self._values.objects,
            "modules": files.modules(),
            "lines": [(files[name], number) for name, number in self.lines],
            "is_complete": self.is_complete,
        }


class _Positions(dict):  # type: ignore[type-arg]
    """Where the source of each instruction ends, from Python 3.11 on."""

    def __missing__(self, code: Any) -> dict[int, Any]:
        found = code.co_positions() if hasattr(code, "co_positions") else ()
        self[code] = ends = {2 * at: (each[1], each[3]) for at, each in enumerate(found)}
        return ends


def _place(frame: FrameType) -> tuple[CodeType, int, int]:
    return frame.f_code, frame.f_lasti, frame.f_lineno


def _arguments(code: CodeType, variables: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    if not variables:
        return [], {}
    names = iter(code.co_varnames)
    positional = [variables.get(name) for name in islice(names, code.co_argcount)]
    named = {name: variables.get(name) for name in islice(names, code.co_kwonlyargcount)}
    if code.co_flags & _VARARGS:
        positional += variables.get(next(names), ())
    if code.co_flags & _VARKEYWORDS:
        named.update(variables.get(next(names), {}))
    return positional, named


def _method_name(receiver: Any, code: CodeType) -> str | None:
    """The name under which the receiver's class has this code, also as a decorator's wrapper."""
    for cls in type(receiver).__mro__[:-1]:
        members = vars(cls)
        for name in ("__call__", code.co_name, *(members if code.co_freevars else ())):
            member = members.get(name)
            if type(member) is type(_place) and member.__code__ is code:
                return name
    return None

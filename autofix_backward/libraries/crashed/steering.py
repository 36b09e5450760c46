"""Steers the interpreter by a watched run: what reading leaves open is what was seen there."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache

from autofix_backward.facts.containers import Object, Seq, holds_graph
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Backward, Tensor, Unknown
from autofix_backward.facts.observations import Observations, Seen, SeenCall, Site
from autofix_backward.facts.scopes import Class, Package
from autofix_backward.facts.values import NONE, Call, Const, External, Stream, Value
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.crashed.callbacks import Callbacks
from autofix_backward.libraries.crashed.counterparts import Counterparts, is_open, package_at
from autofix_backward.libraries.crashed.generators import Generator
from autofix_backward.libraries.torch import module_tree

_MOST_IMPORTED = 100  # The modules of a larger program are read only where they are used.
_CODE = ("class", "function", "module", "library", "partial", "object")
_text = lru_cache(maxsize=4096)(ast.unparse)


class Steering:
    """The n-th call at a site, under the same callers, is the n-th that was seen there."""

    def __init__(self, observed: Observations, prefers_events: bool) -> None:
        self.imports_at_once = len(observed.modules) <= _MOST_IMPORTED
        self._observed = observed
        self._prefers_events = prefers_events  # To the model of a library that trains.
        self._values = Counterparts(observed)
        self._callers: frozenset[Site] = frozenset()
        self._counts: Counter[Hashable] = Counter()
        self._generators: dict[Stream, Generator] = {}

    def close(self) -> None:
        for generator in self._generators.values():
            generator.close()

    def assigned(self, m: Machine, target: ast.expr, value: Value) -> Value:
        source = m.frame.module.source
        key = source.path, source.lines[target.lineno - 1].strip(), _text(target)
        values, count = self._observed.stores.get(key, ()), self._counts[key]
        self._counts[key] += 1
        if count >= len(values):
            return value
        seen = values[count]
        if isinstance(value, Seq) and not holds_graph(value) and self._is_a_line_up(seen):
            found = self._values.make(m, seen, target)
            if isinstance(found, Seq) and not any(isinstance(x, Unknown) for x in found.items):
                value.items, value.open = found.items, False
        elif isinstance(value, Object) and not self._values.known(seen):
            self._values.pair(seen, value)
        return self._settled(m, seen, value, target, True)

    def _is_a_line_up(self, seen: Seen) -> bool:
        """A list of differing hooks or stages. The replay may lack some, or have another order."""
        parts, objects = seen.parts.values(), self._observed.objects
        kinds = (objects[x.number].parts["__class__"] if x.kind == "object" else x for x in parts)
        is_code = seen.kind in ("list", "tuple") and all(each.kind in _CODE for each in parts)
        return is_code and len({each.name for each in kinds}) > 1

    def _settled(
        self, m: Machine, seen: Seen, value: Value, site: Syntax, is_set_up: bool
    ) -> Value:
        """Code and objects are what they were. Data is, if it is a setting."""
        is_picked = value in m.picks
        if not (is_open(value) or is_picked):
            return value
        whole = self._observed.objects[seen.number] if seen.kind == "object" else seen
        if getattr(value, "node", None) and any(x.kind == "graph" for x in whole.parts.values()):
            return value
        is_flag = isinstance(seen.value, bool) and not m.pass_start
        if seen.kind in _CODE or (is_set_up and (is_flag or _has_names(seen))):
            value = self._values.make(m, seen, site) or value
            m.picks.pop(value, None)
        return value

    def outcome(self, m: Machine, test: ast.expr) -> bool | None:
        return self._observed.branches.get((m.frame.module.source.path, _text(test)))

    def package(self, m: Machine, name: str) -> Package | None:
        path = self._observed.modules.get(name)
        return package_at(m, path) if path else None

    def call(self, m: Machine, target: Value, method: str, call: Call) -> Value:
        assert isinstance(call.site, ast.Call)
        if stream := _advanced(target, method, call):
            if stream not in self._generators:
                self._generators[stream] = Generator(m, stream)
            sent = call.get(0) if method == "send" else None
            return self._generators[stream].advance(sent or NONE) or m.unknown()
        path = m.frame.module.source.path
        site = Site(path, _text(call.site))
        if site not in self._observed.calls:  # A repair may have changed its arguments.
            site = Site(path, _text(call.site.func), True)
        is_sure = isinstance(target, Class) and not method and target not in m.picks
        seen, is_first = self._next(site, getattr(target, "name", None) if is_sure else None)
        callers, self._callers = self._callers, self._callers | {site}
        try:
            if seen is None:
                return _run(m, target, method, call)
            target, method = self._callee(m, target, method, seen, call)
            self._settle_arguments(m, seen, call, is_first)
            result = self._follow(m, target, method, seen, call)
        finally:
            self._callers = callers
        result = self._settled(m, seen.result, result, call.site, is_first and seen.is_set_up)
        self._values.pair(seen.result, result)
        if isinstance(result, Package) and self.imports_at_once:
            self._import(m, site)
        return result

    def _import(self, m: Machine, site: Site) -> None:
        """All that a loop over plug-ins has imported, however few passes it gets here."""
        for each in self._observed.calls[site]:
            if each.result.kind == "module":
                self._values.make(m, each.result, m.execution.syntax)

    def _next(self, site: Site, cls: str | None) -> tuple[SeenCall | None, bool]:
        """Past the last one that was seen, they come round again.

        A class without `__init__` leaves no record, and must not take that of another.
        """
        calls = self._observed.calls.get(site, ())
        if cls:
            calls = [each for each in calls if each.action != "new" or each.callee.name == cls]
        if not calls:
            return None, False
        distances = {x: len(x ^ self._callers) for x in {each.callers for each in calls}}
        least = min(distances.values())
        nearest = [each for each in calls if distances[each.callers] == least]
        count = self._counts[nearest[0]]
        self._counts[nearest[0]] += 1
        return nearest[count % len(nearest)], count < len(nearest)

    def _callee(
        self, m: Machine, target: Value, method: str, seen: SeenCall, call: Call
    ) -> tuple[Value, str]:
        held = getattr(target, "attributes", {}).get(method) if method else target
        callee = held or target
        is_picked = callee in m.picks
        is_unread = isinstance(callee, Unknown) or (
            isinstance(target, Package) and not isinstance(held, Class) and seen.action == "new"
        )
        if not (is_picked or is_unread):
            return target, method
        if seen.method and method and seen.method != method and held is None:
            return target, method  # One decorator's wrappers are not told apart.
        found = self._values.make(m, seen.callee, call.site)
        if found is None or isinstance(found, Tensor | Const):
            return target, method
        if isinstance(callee, Unknown) and callee.weights and module_tree.is_module(found):
            for leaf in module_tree.leaves_of(m, found):  # An optimizer may hold them as one.
                leaf.part_of = callee.weights.leaf
        if seen.method == "__call__" or not seen.method:
            m.picks.pop(found, None)
            return found, ""
        return found, seen.method

    def _settle_arguments(self, m: Machine, seen: SeenCall, call: Call, is_first: bool) -> None:
        """A `**options` that cannot be read, or a setting out of a library's own kind of table."""
        if not (is_first and seen.is_set_up and seen.action == "new"):
            return
        for position, value in enumerate(call.args):
            given = seen.arguments.get(position, Seen())
            if not getattr(value, "node", None):
                call.args[position] = self._settled(m, given, value, call.site, True)
        if call.spread and seen.is_users and not call.keywords:
            for key, given in list(seen.arguments.items())[len(call.args) :]:
                value = self._values.make(m, given, call.site) or m.unknown()
                if isinstance(key, str):
                    call.keywords[key] = value
                else:
                    call.args.append(value)
            call.spread = False

    def _follow(self, m: Machine, target: Value, method: str, seen: SeenCall, call: Call) -> Value:
        """A library's model counts if it has one. Otherwise it does what it was seen to do."""
        if not seen.events:
            return _run(m, target, method, call)
        if seen.method:
            self._values.pair(seen.callee, target)
        for position, value in enumerate(call.args):
            self._values.pair(seen.arguments.get(position, Seen()), value)
        callbacks = Callbacks(m, self._values, seen, target, call)
        if self._prefers_events and callbacks.trains and not _is_torchs(target):
            return callbacks.replay(m.unknown())
        executions, events, gaps = len(m.trace.executions), len(m.trace.events), len(m.trace.gaps)
        call.discarded = False  # What it did to its arguments was seen.
        result = _run(m, target, method, call)
        has_trained = any(isinstance(each, Backward) for each in m.trace.events[events:])
        has_called = any(x.frame.depth > m.frame.depth for x in m.trace.executions[executions:])
        if has_trained or has_called or _is_torchs(target):
            return result
        if callbacks.trains:
            del m.trace.gaps[gaps:]
        return callbacks.replay(result)


def _run(m: Machine, target: Value, method: str, call: Call) -> Value:
    return m.call_method(target, method, call) if method else m.call(target, call)


def _advanced(target: Value, method: str, call: Call) -> Stream | None:
    """The generator in `next(items)` or `items.send(x)`."""
    if isinstance(target, External) and target.name == "next":
        target, method = call.get(0) or target, "send"
    return target if type(target) is Stream and method in ("send", "__next__") else None


def _is_torchs(target: Value) -> bool:
    """One of torch's own layers or optimizers, whose model is whole."""
    return isinstance(target, Object) and target.cls is None and "." not in target.library


def _has_names(seen: Seen) -> bool:
    """Bare numbers are data, which may be others in a later pass."""
    parts = seen.parts.values()
    if any(each.kind in ("graph", "tensor", "weight") for each in parts):
        return False
    if isinstance(seen.value, str) or seen.kind in (*_CODE, "dict", "namespace"):
        return True
    return any(map(_has_names, parts))

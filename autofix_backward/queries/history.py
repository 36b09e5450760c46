"""Questions to a finished run: what a variable held, how a tensor travelled, what names it had."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar

from autofix_backward.facts.containers import Container, Object, Seq, tensors_in
from autofix_backward.facts.events import Load, Store
from autofix_backward.facts.executions import FOREVER, Execution, Frame
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.scopes import Module, Package, Scope
from autofix_backward.facts.trace import Trace
from autofix_backward.facts.values import Value
from autofix_backward.queries.places import Location, frames, locate

_MAX_NAME_DEPTH = 6
_Event = TypeVar("_Event")


class Slot(NamedTuple):
    """A variable, an attribute or an entry."""

    holder: Value
    key: Hashable


class Hop(NamedTuple):
    """A tensor's stay in one variable, attribute or container."""

    load: Load
    since: int
    store: Store | None  # None where it arrived as an argument.

    @property
    def slot(self) -> Slot:
        return Slot(self.load.holder, self.load.key)

    @property
    def location(self) -> Location:
        return locate(self.load.execution, self.load.expression)


class AccessPath(NamedTuple):
    """An expression for a value. Inside a list that was cut short, it is one of a loop's."""

    text: str
    each: tuple[str, str] | None = None  # `for {0} in {1}`

    def attribute(self, key: Hashable) -> AccessPath:
        return AccessPath(f"{self.text}.{key}", self.each)


class History:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._names: dict[tuple[Frame, int], Mapping[Value, AccessPath]] = {}

    @cached_property
    def _stores(self) -> dict[Value, list[Store]]:
        by_holder = defaultdict(list)
        for store in self.trace.stores:
            by_holder[store.holder].append(store)
        return by_holder

    @cached_property
    def _by_slot(self) -> dict[tuple[Value, Hashable], list[Store]]:
        by_slot = defaultdict(list)
        for store in self.trace.stores:
            by_slot[store.holder, store.key].append(store)
        return by_slot

    @cached_property
    def first_stores(self) -> dict[Value, Store]:
        first: dict[Value, Store] = {}
        for store in self.trace.stores:
            first.setdefault(store.value, store)
        return first

    def stores(self, holder: Value, key: Hashable) -> list[Store]:
        return list(self._by_slot.get((holder, key), ()))

    def last_store(self, holder: Value, key: Hashable, time: int) -> Store | None:
        return next(
            (s for s in reversed(self._by_slot.get((holder, key), ())) if s.time < time), None
        )

    def held(self, holder: Value, time: int) -> dict[Hashable, Value]:
        if isinstance(holder, Container):
            return holder.entries_at(time)
        stores = self._stores.get(holder, ())
        held: dict[Hashable, Value] = {}
        if isinstance(holder, (Scope, Object, Unknown)):
            stored = {store.key for store in stores}
            held = {key: value for key, value in _members(holder) if key not in stored}
        if isinstance(holder, Scope):
            held.update(holder.arguments.items())
        held.update((store.key, store.value) for store in stores if store.time < time)
        return held

    def variables(self, frame: Frame, names: Iterable[str], time: int) -> list[Value]:
        return [found[1] for name in names if (found := self.variable(frame, name, time))]

    def variable(self, frame: Frame, name: str, time: int) -> tuple[Scope, Value] | None:
        for scope in scopes(frame.scope):
            if store := self.last_store(scope, name, time):
                return scope, store.value
            is_stored = (scope, name) in self._by_slot
            value = scope.arguments.get(name) or (None if is_stored else scope.variables.get(name))
            if value is not None:
                return scope, value
        return None

    @cached_property
    def _loads(self) -> dict[Tensor, list[Load]]:
        by_tensor = defaultdict(list)
        for load in self.trace.loads:
            for each in set(tensors_in(load.value, load.time)):
                by_tensor[each].append(load)
        return by_tensor

    def loads_of(self, holder: Value, key: Hashable) -> list[Load]:
        return [load for load in self.trace.loads if load.holder is holder and load.key == key]

    def loads(self, tensor: Tensor) -> list[Load]:
        """Its reads, also as a part of a container."""
        own = self._loads.get(tensor, [])
        if isinstance(tensor, Unknown) and tensor.owner and not own:
            return self.loads(tensor.owner)
        return own

    def route(self, tensor: Tensor, used: int) -> list[Hop]:
        """Where it was kept on the way to its use at that time, latest first."""
        loads = self.loads(tensor)
        hops: list[Hop] = []
        while position := bisect_left(loads, used, key=lambda load: load.time):
            hop = self._hop(loads[position - 1], tensor)
            hops.append(hop)
            used = hop.since
        return hops

    def _hop(self, load: Load, tensor: Tensor) -> Hop:
        if isinstance(load.holder, Container):
            return Hop(load, load.time, None)
        stores = [self.last_store(load.holder, load.key, load.time)]
        stores += self._insertions(load.value, tensor, load.time)
        store = max(filter(None, stores), key=lambda each: each.time, default=None)
        called = next((x.start for x in frames(load.execution) if x.scope is load.holder), 0)
        if store is not None and store.time > called:
            return Hop(load, store.time, store)
        return Hop(load, called or load.time, None)

    def _insertions(self, value: Value, tensor: Tensor, time: int, depth: int = 3) -> list[Store]:
        if not isinstance(value, Container) or not depth:
            return []
        stores = self._stores.get(value, ())
        found = [s for s in stores if s.time < time and tensor in tensors_in(s.value, s.time)]
        for item in value.entries_at(time).values():
            found += self._insertions(item, tensor, time, depth - 1)
        return found

    def names(self, frame: Frame, time: int) -> Mapping[Value, AccessPath]:
        """The shortest expression for each object and container that a frame can get to."""
        if (frame, time) not in self._names:
            self._names[frame, time] = self._find_names(frame, time)
        return self._names[frame, time]

    def _find_names(self, frame: Frame, time: int) -> dict[Value, AccessPath]:
        found: dict[Value, AccessPath] = {}
        for scope in scopes(frame.scope):
            for key, value in self.held(scope, time).items():
                if _has_members(value):
                    found.setdefault(value, AccessPath(str(key)))
        level = list(found)
        for _ in range(_MAX_NAME_DEPTH):
            inner = {
                value: name
                for holder in reversed(level)
                for value, name in self._inner_names(holder, found[holder], time)
                if _has_members(value) and value not in found
            }
            found.update(inner)
            level = list(inner)
        return found

    def _inner_names(
        self, holder: Value, name: AccessPath, time: int
    ) -> Iterator[tuple[Value, AccessPath]]:
        if isinstance(holder, Package) and holder.read:
            yield holder.read, name
        content = holder.content if isinstance(holder, Object) else holder
        if isinstance(content, Container):
            entries = content.entries_at(time)
            kinds = {getattr(value, "cls", None) for value in entries.values()}
            are_alike = len(kinds) == 1 and None not in kinds and len(entries) > 1
            for key, value in entries.items():
                if not (content.open or are_alike):
                    yield value, AccessPath(f"{name.text}[{key!r}]", name.each)
                elif name.each is None and (are_alike or len(entries) == 1):
                    source = name.text if isinstance(content, Seq) else f"{name.text}.values()"
                    yield value, AccessPath("layer", ("layer", source))
        if not isinstance(holder, Container):
            for key, value in self.held(holder, time).items():
                if isinstance(key, str) and key.isidentifier():
                    yield value, name.attribute(key)
                elif isinstance(holder, Unknown):
                    yield value, AccessPath(f"{name.text}[{key!r}]", name.each)

    def name(self, frame: Frame, time: int, holder: Value, key: Hashable) -> AccessPath | None:
        """What to assign to in that frame, so that the holder's entry changes."""
        if isinstance(holder, Scope):
            home = frame.scope.home_of(str(key))
            if home is holder:
                return AccessPath(str(key))
        owner = self.names(frame, time).get(holder)
        if owner is None:
            return None
        if isinstance(holder, Container):
            return AccessPath(f"{owner.text}[{key!r}]", owner.each)
        return owner.attribute(key)

    @cached_property
    def graphs_in_memories(self) -> list[Store]:
        """The stores of a graph in a container that is sampled from."""
        stores = (each for each in self.trace.stores if each.had_graph)
        return [x for x in stores if isinstance(x.holder, Container) and x.holder.sampled]

    def executions(self, syntax: ast.AST) -> list[Execution]:
        return [execution for execution in self.trace.executions if execution.syntax is syntax]

    def started(self, since: int, until: int) -> list[Execution]:
        executions = self.trace.executions
        first, end = (bisect_left(executions, t, key=lambda x: x.start) for t in (since, until))
        return executions[first:end]

    def events(self, kind: type[_Event], since: int = -1, until: int = FOREVER) -> list[_Event]:
        """Those strictly between the two times."""
        return [x for x in self.trace.events if since < x.time < until and isinstance(x, kind)]

    @cached_property
    def frames(self) -> list[Frame]:
        return list(dict.fromkeys(each.frame for each in self.trace.executions))

    @cached_property
    def callees(self) -> dict[ast.Call, Value]:
        """What each call last called, or its receiver if it is a method's."""
        return {call: target for _, call, target in self.trace.calls}


def _members(holder: Scope | Object | Unknown) -> Iterator[tuple[Hashable, Value]]:
    if isinstance(holder, Scope):
        yield from holder.variables.items()
    elif isinstance(holder, Object):
        yield from (holder.guesses | holder.attributes).items()
    else:
        yield from holder.parts.items()


def scopes(scope: Scope | None) -> Iterator[Scope]:
    """It, and those around it."""
    while scope is not None:
        yield scope
        scope = scope.parent


def _has_members(value: Value) -> bool:
    return isinstance(value, (Object, Container, Package, Module)) or bool(
        isinstance(value, Unknown) and value.parts
    )

"""The state that a call has read, which tells whether it would do the same again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Set
from operator import attrgetter
from typing import Any

from autofix_backward.facts.containers import Dict, Object, Seq
from autofix_backward.facts.graph import Leaf, Tensor, Unknown
from autofix_backward.facts.scopes import Class, Function, Package, Scope
from autofix_backward.facts.values import Bound, Const, Method, Value
from autofix_backward.interpreter.machine import Reads

_ITEMS, _NODE, _TRAINS = attrgetter("items"), attrgetter("node"), attrgetter("requires_grad")
_SWITCHES = ("training", "forward")  # A module's call depends on these, without reading them.


class Snapshot:
    def __init__(self, given: Iterable[Value], reads: Reads, own_scopes: Set[Scope]) -> None:
        self.values: set[Value] = set()  # Those that are older than the call.
        self.reads: Reads = {}  # From those.
        self.tensors: list[Tensor] = []
        self.containers: list[Seq | Dict] = []
        self._leaves: list[Leaf] = []
        self._attributes: list[dict[str, Value]] = []  # `hasattr` may ask for one that comes later.
        self._wholes: list[dict[str, Value]] = []
        self._tables: list[dict[Any, Value]] = []
        self._keys: list[Hashable] = []
        self._add(list(given))
        for place, value in reads.items():
            holder, key = place
            if holder in self.values or _is_lasting(holder, own_scopes):
                self.reads[place] = value
                for table in _tables(holder, key):
                    self._tables.append(table)
                    self._keys.append(key)
                if type(value) is not Const and value not in self.values:
                    self._add([value])
        self._copies = [each.copy() for each in self._mutable()]
        self._state = self._now()

    def holds(self) -> bool:
        return self._now() == self._state and self._mutable() == self._copies

    def _now(self) -> list[object]:
        return [
            *map(dict.get, self._tables, self._keys),
            *map(len, self._attributes),
            *map(_NODE, self.tensors),
            *map(_TRAINS, self._leaves),
        ]

    def _mutable(self) -> list[Any]:
        return [*self._wholes, *map(_ITEMS, self.containers)]

    def _add(self, pending: list[Value]) -> None:
        """With what the libraries' models get at without a read that is on record."""
        values = self.values
        for value in pending:
            if type(value) is Const or value in values:
                continue
            values.add(value)
            if type(value) is Object:
                pending += self._in_object(value)
            elif isinstance(value, Tensor):
                self.tensors.append(value)
                if value.leaf:
                    self._leaves.append(value.leaf)
                if isinstance(value, Unknown) and value.weights:
                    pending.append(value.weights)
            elif isinstance(value, (Seq, Dict)):
                self.containers.append(value)
                pending += value.items if isinstance(value, Seq) else value.items.values()
            elif type(value) is Bound:
                pending += value.args
            elif type(value) is Method:
                pending.append(value.receiver)

    def _in_object(self, instance: Object) -> list[Value]:
        self._wholes.append(instance.hidden)
        held = [*instance.hidden.values(), *filter(None, [instance.content])]
        if instance.cls is None:
            self._wholes.append(instance.attributes)
            return [*held, *instance.attributes.values()]
        self._attributes.append(instance.attributes)
        self._tables += [instance.attributes] * len(_SWITCHES)
        self._keys += _SWITCHES
        return held


def _is_lasting(holder: Value, own_scopes: Set[Scope]) -> bool:
    if not isinstance(holder, Scope):
        return isinstance(holder, (Class, Function, Package))
    scope: Scope | None = holder
    while scope is not None and scope not in own_scopes:
        scope = scope.parent
    return scope is None


def _tables(holder: Value, key: Hashable) -> list[dict[Any, Value]]:
    """Where the key was looked up. A container is compared as a whole."""
    if isinstance(holder, Scope):
        return [holder.variables]
    if isinstance(holder, Object) and holder.cls and key not in holder.attributes:
        return _tables(holder.cls, key)
    if isinstance(holder, (Object, Function)):
        return [holder.attributes]
    if isinstance(holder, Class):
        return [each.members for each in holder.lineage]
    return [holder.parts] if isinstance(holder, Unknown) else []

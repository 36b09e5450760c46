"""What an expression named at some time of a run, found without evaluating it."""

from __future__ import annotations

import ast
from functools import cached_property
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object, identity
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.scopes import Class, Function, Import, Package, Scope
from autofix_backward.facts.values import External, Value
from autofix_backward.libraries.torch.operations import OPERATIONS, Effect
from autofix_backward.queries.gaps import whole_of, within_reach
from autofix_backward.queries.history import Slot
from autofix_backward.queries.run import Run
from autofix_backward.syntax.origins import origin

_SHARING = (Effect.SAME, Effect.VIEW, Effect.PARTS)
_MOST_ALIASES = 8


class ResolvedPath(NamedTuple):
    """The way along `batch["x"].data`, as far as it leads through slots."""

    slots: list[Slot]
    syntax: ast.expr  # The part that was followed.
    value: Value | None


class Lookup:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._history = run.history
        self._reach: dict[tuple[Value, int], set[Value]] = {}

    def reach(self, value: Value, time: int) -> set[Value]:
        if (value, time) not in self._reach:
            self._reach[value, time] = within_reach(self.run, [value], time)
        return self._reach[value, time]

    def first_store(self, value: Value) -> Store | None:
        return self._history.first_stores.get(value)

    def entry(self, slot: Slot, time: int) -> Value | None:
        holder, key = slot
        if isinstance(holder, Container):
            return holder.entries_at(time).get(key)
        store, name = self._history.last_store(*slot, time), str(key)
        # A store without a target only tells when a lazy definition was first needed.
        is_untouched = not any(each.target for each in self._history.stores(*slot))
        if isinstance(holder, Scope):
            value = store.value if store else holder.arguments.get(name)
            if type(value) is Import or (value is None and is_untouched):
                value = holder.variables.get(name, value)
            if type(value) is Import:
                return External(".".join(filter(None, (value.module, value.member))))
            return value
        if store:
            return store.value
        if isinstance(holder, Object):
            own = (holder.guesses | holder.attributes).get(name) if is_untouched else None
            return own or (holder.cls.find(name) if holder.cls else None)
        if isinstance(holder, External):
            return holder.member(name)
        if isinstance(holder, Class):
            return holder.find(name)
        return holder.parts.get(key) if isinstance(holder, Unknown) and is_untouched else None

    def variable(self, scope: Scope, name: str, time: int) -> Slot:
        slot = Slot(scope.home_of(name), name)
        if scope.parent is None or self._history.stores(*slot) or self.entry(slot, time):
            return slot
        return self.variable(scope.parent, name, time)

    def resolve(self, scope: Scope, expression: ast.expr, time: int) -> ResolvedPath | None:
        if isinstance(expression, ast.Name):
            slot = self.variable(scope, expression.id, time)
            return ResolvedPath([slot], expression, self.entry(slot, time))
        if not isinstance(expression, ast.Attribute | ast.Subscript):
            return None
        head = self.resolve(scope, expression.value, time)
        if head is None or head.syntax is not expression.value:
            return head
        step = self.step(scope, head.value, expression, time)
        if step is None:
            return head
        return ResolvedPath([*head.slots, step], expression, self.entry(step, time))

    def step(
        self, scope: Scope, owner: Value | None, part: ast.Attribute | ast.Subscript, time: int
    ) -> Slot | None:
        if owner is None or (isinstance(owner, Tensor) and not isinstance(owner, Unknown)):
            return None
        if isinstance(part, ast.Attribute):
            holder = owner.read or owner if isinstance(owner, Package) else owner
            return None if isinstance(owner, Container) else Slot(holder, part.attr)
        holder = owner.content or owner if isinstance(owner, Object) else owner
        index = self.value(scope, part.slice, time)
        if isinstance(part.slice, ast.Constant):
            return Slot(holder, part.slice.value)
        slot = Slot(holder, identity(index)) if index else None
        return slot if slot and self.entry(slot, time) else None

    def value_before(self, execution: Execution, expression: ast.expr) -> Value | None:
        return self.value(execution.frame.scope, expression, execution.start)

    def value(self, scope: Scope, expression: ast.expr, time: int) -> Value | None:
        resolved = self.resolve(scope, expression, time)
        return resolved.value if resolved and resolved.syntax is expression else None

    def aliases(self, scope: Scope, expression: ast.expr, time: int) -> list[Value]:
        """The value, and those whose storage it may share."""
        while (inner := _viewed(expression)) and not self.value(scope, expression, time):
            expression = inner
        value = self.value(scope, expression, time)
        return self.bases(value) if value else []

    def bases(self, value: Value) -> list[Value]:
        found = [value]
        while isinstance(value, Tensor) and len(found) < _MOST_ALIASES:
            store = self.first_store(value)
            source = assigned(store) if store else None
            base: Value | None = value.cut_from
            while base is None and store and source and (source := _viewed(source)):
                base = self.value_before(store.execution, source)
            if not isinstance(base, Tensor) or base in found:
                break
            found.append(value := base)
        return found

    @cached_property
    def _births(self) -> dict[Value, int]:
        frames = self._history.frames
        seen = [(f.start, value) for f in frames for value in f.scope.arguments.values()]
        seen += [(store.time, value) for value, store in self._history.first_stores.items()]
        births: dict[Value, int] = {frame.scope: frame.start for frame in frames}
        for time, value in sorted(seen, key=lambda pair: pair[0]):
            if value not in births:
                for each in within_reach(self.run, [value], time):
                    births.setdefault(each, time)
        return births

    def birth(self, value: Value) -> int | None:
        """When the program first had a hold of it. None for what only an expression has held."""
        value = whole_of(value)
        is_made_here = isinstance(value, Tensor | Container | Object | Scope)
        return self._births.get(value, None if is_made_here and type(value) is not Unknown else 0)


def is_always(execution: Execution, expression: ast.expr, callee: Value | None) -> bool:
    """The expression names that function or class for every caller, and on every branch."""
    written = origin(execution.source.tree, expression)
    if not isinstance(callee, Function | Class):
        return isinstance(callee, External) and callee.name == written
    name = callee.name if isinstance(callee, Class) else getattr(callee.syntax, "name", "")
    is_only = origin(callee.module.source.tree, ast.Name(name)) == name
    return bool(name) and is_only and written.rpartition(".")[2] == name


def assigned(store: Store) -> ast.expr | None:
    """The expression whose value, or a part of whose value, was stored."""
    statement = store.execution.syntax
    if isinstance(statement, ast.For):
        return ast.Subscript(statement.iter, ast.Slice())
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
    return part_for(store, getattr(statement, "value", None)) if is_assignment else None


def part_for(store: Store, value: ast.expr | None) -> ast.expr | None:
    """In `a, b = c, d`, what goes to the store's target."""
    targets = getattr(getattr(store.execution.syntax, "targets", [None])[0], "elts", [])
    if isinstance(value, ast.Tuple) and len(value.elts) == len(targets) and store.target in targets:
        return value.elts[targets.index(store.target)]
    return value


def _viewed(expression: ast.expr) -> ast.expr | None:
    match expression:
        case ast.Attribute(base) | ast.Subscript(base):
            return base
        case ast.Call(ast.Attribute(base, name)):
            shares = OPERATIONS.get(name) in _SHARING or name in ("detach", "numpy")
            return base if shares or name.endswith("_") else None
    return None

"""What a statement reads, itself and in its callees, and what changes that afterwards."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Dict, Object
from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.scopes import Function, Scope
from autofix_backward.facts.values import Stream, Value, Zip
from autofix_backward.libraries.torch.modules import WALKS
from autofix_backward.queries.effects.actions import Action, Actions, seen_in
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.history import Slot
from autofix_backward.queries.lookup import Lookup, ResolvedPath, assigned
from autofix_backward.queries.places import Location, locate
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header, reachable

_ITERATORS = WALKS.union("iter zip map filter enumerate reversed cycle chain islice".split())
IsOurs = Callable[[int | None], bool]  # Whether that time lies in the statements to be repeated.


class Input(NamedTuple):
    location: Location
    site: Syntax  # In the statement itself: the read, or the call that leads to it.
    slots: Sequence[Slot]
    data: set[Value]  # The tensors and containers whose contents count. Weights may change.
    is_iterator: bool  # To read it is to use it up.


def inputs_of(actions: Actions, statement: Execution, is_ours: IsOurs) -> list[Input]:
    lookup, found = actions.lookup, []
    started = actions.run.history.started(statement.start, statement.end)
    entered = {each.frame.function.syntax for each in started if each.frame.function}
    for each, execution in _statements(actions, statement):
        set_inside = names.writes(execution.syntax) - names.names_read(execution.syntax)
        for path in _paths(lookup, execution, each):
            resolved = lookup.resolve(execution.frame.scope, path, execution.start)
            is_below = each is not execution.syntax
            if resolved is None or (is_below and resolved.slots[0].key in set_inside):
                continue
            slots = [x for x in resolved.slots if not _is_local(lookup, x, execution, is_ours)]
            data = _data_of(lookup, resolved.value, execution.start)
            is_iterator = _is_iterator(lookup, resolved, execution.start, is_ours)
            if slots or data or is_iterator:
                site = seen_in(statement.frame, execution, resolved.syntax)
                location = locate(execution, resolved.syntax)
                found.append(Input(location, site, slots, data, is_iterator))
        for call, named in _read_indirectly(lookup, execution, each, entered):
            slots = [x for x in named if not _is_local(lookup, x, execution, is_ours)]
            values = (lookup.entry(x, execution.start) for x in named)
            data = {x for value in values for x in _data_of(lookup, value, execution.start)}
            site = seen_in(statement.frame, execution, call)
            found.append(Input(locate(execution, call), site, slots, data, False))
    return found


def _read_indirectly(
    lookup: Lookup, execution: Execution, statement: ast.stmt, entered: Collection[ast.AST]
) -> Iterator[tuple[ast.Call, list[Slot]]]:
    """By `getattr(config, "scale", 1)`, or by a function that only another branch calls."""
    for node in header(statement):
        match node:
            case ast.Call(ast.Name("getattr" | "hasattr"), [owner, name, *_]):
                if holder := lookup.value_before(execution, owner):
                    key = getattr(lookup.value_before(execution, name) or name, "value", None)
                    stored = (x.key for x in lookup.run.trace.stores if x.holder is holder)
                    keys = [key] if isinstance(key, str) else dict.fromkeys(stored)
                    yield node, [Slot(holder, each) for each in keys]
            case ast.Call(func):
                function = _function_of(lookup.value_before(execution, func))
                if function and function.syntax not in entered:
                    yield node, _mentioned_by(lookup, function, execution.start)


def _function_of(callee: Value | None) -> Function | None:
    if isinstance(callee, Object) and callee.cls:
        callee = callee.cls.find("__call__") or callee.cls.find("forward")
    return callee if isinstance(callee, Function) else None


def _mentioned_by(lookup: Lookup, function: Function, time: int) -> list[Slot]:
    """Its callees included. Without arguments to go by, an attribute or a key is anyone's."""

    def variables(each: Function) -> list[Slot]:
        return [
            lookup.variable(each.closure, x, time) for x in sorted(names.free_names(each.syntax))
        ]

    def keys(each: Function) -> set[Hashable]:
        nodes = list(ast.walk(each.syntax))
        constants = (x.value for x in nodes if isinstance(x, ast.Constant))
        return {*constants, *(x.attr for x in nodes if isinstance(x, ast.Attribute))}

    def callees(each: Function) -> Iterable[Function]:
        values = [lookup.entry(slot, time) for slot in variables(each)]
        values += [each.cls.find(str(key)) for key in keys(each)] if each.cls else []
        return filter(None, map(_function_of, values))

    functions = sorted(reachable([function], callees), key=lambda each: each.syntax.lineno)
    wanted = set().union(*map(keys, functions))
    stores = (x for x in lookup.run.trace.stores if x.key in wanted)
    held = (Slot(x.holder, x.key) for x in stores if isinstance(x.holder, Object | Dict))
    return list(dict.fromkeys([*(x for each in functions for x in variables(each)), *held]))


def _statements(actions: Actions, statement: Execution) -> Iterator[tuple[ast.stmt, Execution]]:
    """Each with its first execution; or if it has not run, with that of a statement around it."""
    started = actions.run.history.started(statement.start, statement.end)
    executions = [each for each in started if not each.is_pass]
    done = {(execution.frame, execution.syntax) for execution in executions}
    seen: set[object] = set()
    written = {node for each in executions for node in header(each.syntax)}
    for execution in actions.run.trace.lambdas:  # A hook, or an activation that a model keeps.
        if statement.covers(execution.start) and execution.syntax not in written:
            assert isinstance(execution.syntax, ast.Lambda)
            yield ast.Expr(execution.syntax.body), execution
    for execution in executions:
        for each in names.own_statements([execution.syntax]):
            key = execution.frame, each
            if key not in seen and (each is execution.syntax or key not in done):
                seen.add(key)
                yield each, execution


def _paths(lookup: Lookup, execution: Execution, statement: ast.stmt) -> Iterator[ast.expr]:
    """Each longest `a.b[c]` that it reads. Of a method's call, the receiver."""
    nodes, local = list(header(statement)), names.bound_inside(statement)
    steps = {x.value: x for x in nodes if isinstance(x, ast.Attribute | ast.Subscript)}
    called = {each.func for each in nodes if isinstance(each, ast.Call)}
    changed = statement.target if isinstance(statement, ast.AugAssign) else None
    for node in nodes:
        if isinstance(node, ast.Name) and node not in local:
            if not isinstance(node.ctx, ast.Load) and node is not changed:
                continue
            path: ast.expr = node
            while (step := steps.get(path)) and (isinstance(step.ctx, ast.Load) or step is changed):
                if step in called:
                    value = lookup.value_before(execution, step)
                    if not isinstance(value, Object):
                        break
                path = step
            yield path


def _is_iterator(lookup: Lookup, resolved: ResolvedPath, time: int, is_ours: IsOurs) -> bool:
    store = lookup.run.history.last_store(*resolved.slots[-1], time)
    store = store or (lookup.first_store(resolved.value) if resolved.value else None)
    if store and is_ours(store.time):
        return False
    source = assigned(store) if store else None
    is_lazy = isinstance(source, ast.GeneratorExp) or (source and callee(source) in _ITERATORS)
    return bool(is_lazy or (store and isinstance(resolved.value, Stream | Zip)))


def _is_local(lookup: Lookup, slot: Slot, execution: Execution, is_ours: IsOurs) -> bool:
    store = lookup.run.history.last_store(*slot, execution.start)
    return is_ours(store.time if store else None) or is_ours(lookup.birth(slot.holder))


def _data_of(lookup: Lookup, value: Value | None, time: int) -> set[Value]:
    """The attributes of a user's object count only where they are read; all of a layer's do."""
    if isinstance(value, Object) and value.library and value.cls is None:
        layers = (x for x in lookup.reach(value, time) if isinstance(x, Object) and x.cls is None)
        return {part for layer in layers for part in (layer, layer.content) if part}
    value = value.content if isinstance(value, Object) and not value.library else value
    if not isinstance(value, Tensor | Container):
        return set()
    held = (each for each in lookup.reach(value, time) if _is_data(each))
    return {base for each in held for base in lookup.bases(each) if _is_data(base)}


def _is_data(value: Value) -> bool:
    if isinstance(value, Unknown) and value.is_plain and value.term is not None:
        return False  # A size or a device.
    if isinstance(value, Tensor):
        leaf = value.leaf or value.alias_of
        return leaf is None or not leaf.requires_grad
    return isinstance(value, Container)


def rebinding(read: Input, actions: Iterable[Action]) -> Iterator[tuple[Slot, Action]]:
    """The actions that may put something else into one of its slots."""
    for action in actions:
        for slot in read.slots:
            if action.does is CallEffect.SETS and slot.key == action.key:
                is_anywhere = not action.values and not isinstance(slot.holder, Scope)
                if slot.holder in action.values or is_anywhere:
                    yield slot, action
            elif action.does is CallEffect.MUTATES and slot.holder in action.values:
                yield slot, action


def mutating(read: Input, actions: Iterable[Action]) -> Iterator[Action]:
    changes = (x for x in actions if x.does in (CallEffect.SETS, CallEffect.MUTATES))
    return (each for each in changes if not read.data.isdisjoint(each.values))


def reaching(
    lookup: Lookup, read: Input, actions: Iterable[Action], is_ours: IsOurs
) -> Iterator[Action]:
    """The calls that cannot be read, and are given it or what holds it."""
    holders = (slot.holder for slot in read.slots if isinstance(slot.holder, Object | Unknown))
    subjects = {each for each in (*read.data, *holders) if not is_ours(lookup.birth(each))}
    for action in actions:
        if action.does is CallEffect.UNREAD and subjects:
            if any(not subjects.isdisjoint(lookup.reach(x, action.time)) for x in action.values):
                yield action


def may_change(lookup: Lookup, read: Input, actions: Sequence[Action], is_ours: IsOurs) -> bool:
    unread = reaching(lookup, read, actions, is_ours)
    return any(rebinding(read, actions)) or any(mutating(read, actions)) or any(unread)


def covered_by(executions: Sequence[Execution]) -> IsOurs:
    return lambda time: time is not None and any(each.covers(time) for each in executions)


def side_effects(actions: Actions, statement: Execution, is_ours: IsOurs) -> Iterator[Action]:
    """All that it does to what was there before, but for setting its own targets."""

    def is_new(value: Value) -> bool:
        birth = actions.lookup.birth(value)
        return birth is None or is_ours(birth)

    yield from actions.masks(statement)
    for action in actions.within(statement):
        is_own = action.execution.frame is statement.frame
        if action.does is CallEffect.SETS:
            is_target = is_own and not isinstance(action.site, ast.Call)
            is_counter = isinstance(action.execution.syntax, ast.AugAssign)
            if is_target and (isinstance(action.site, ast.Name) or not is_counter):
                continue
            if action.values and all(map(is_new, action.values)):
                continue
        elif action.does is CallEffect.MUTATES:
            changeable = (x for x in action.values if isinstance(x, Tensor | Container | Object))
            if all(map(is_new, changeable)):
                continue
        yield action

"""All that a stretch of a run does beyond computing, and all that its untaken branches may do."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from autofix_backward.facts.containers import Object, Super
from autofix_backward.facts.executions import Execution, Frame, Syntax
from autofix_backward.facts.graph import Unknown
from autofix_backward.facts.scopes import Class, Function, Package, Scope
from autofix_backward.facts.values import Bound, External, Stream, Value
from autofix_backward.libraries import native
from autofix_backward.queries.effects import purity
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.history import Slot
from autofix_backward.queries.lookup import Lookup, assigned
from autofix_backward.queries.places import Location, body_of
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import arguments, keyword_value
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.names import declared, own_statements, parameters, writes

_DEEPEST_CALL = 3  # Of those that no run has made.


class Action(NamedTuple):
    does: CallEffect
    time: int
    execution: Execution  # The statement that did it, or the one around a branch that would have.
    site: Syntax  # In the frame of that execution.
    has_run: bool
    values: Sequence[Value] = ()  # What it changes, or is given.
    key: Hashable = None  # Of the slot that it sets; the mode that it switches to.

    @property
    def line_name(self) -> str:
        return self.execution.source.line_name(self.site.lineno)

    @property
    def location(self) -> Location:
        return Location(self.execution.source, self.site)


class _Place(NamedTuple):
    execution: Execution
    scope: Scope
    time: int
    has_run: bool
    caller: Syntax | None = None  # The call that would have led into a function.
    depth: int = 0

    def action(
        self, does: CallEffect, site: Syntax, values: Sequence[Value] = (), key: Hashable = None
    ) -> Action:
        site = self.caller or site
        return Action(does, self.time, self.execution, site, self.has_run, values, key)


def _is_import(execution: Execution, since: int) -> bool:
    """A module's top level runs here when it is first used. In a real run it has done so before."""
    later = takewhile(lambda each: each.start > since, execution.outwards())
    frames = ((each.frame, each.parent.frame) for each in later if each.parent)
    return any(own is not outer and own.depth and not own.function for own, outer in frames)


class Actions:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.lookup = Lookup(run)
        self._calls: dict[Execution, list[tuple[ast.Call, Value]]] = defaultdict(list)
        for execution, call, callee in run.trace.calls:
            self._calls[execution].append((call, callee))
        self._in_place_layers = purity.in_place_layers(run.history.callees)
        self._known: dict[tuple[int, int], list[Action]] = {}

    def within(self, execution: Execution) -> list[Action]:
        return self.between(execution.start, execution.end + 1)

    def between(self, since: int, until: int) -> list[Action]:
        if (since, until) not in self._known:
            found = (x for x in self._between(since, until) if not _is_import(x.execution, since))
            self._known[since, until] = sorted(found, key=lambda action: action.time)
        return self._known[since, until]

    def masks(self, execution: Execution) -> Iterator[Action]:
        """Dropout that the statement itself applies to data is a draw like any other."""
        for call, callee in self._calls.get(execution, ()):
            if isinstance(callee, External) and isinstance(call.func, ast.Attribute):
                callee = callee.member(call.func.attr)
            if isinstance(callee, External) and purity.is_dropout(callee.name):
                nodes = self.run.trace.nodes
                if not any(x.site is call and x.execution is execution for x in nodes):
                    yield Action(CallEffect.DRAWS, execution.start, execution, call, True)

    def untaken(self, statements: Iterable[ast.stmt], execution: Execution) -> list[Action]:
        """What these statements of its frame would do, were they run just before that execution."""
        place = _Place(execution, execution.frame.scope, execution.start, False)
        return [action for each in statements for action in self._statement(place, each, set())]

    def _between(self, since: int, until: int) -> Iterator[Action]:
        trace, executions = self.run.trace, self.run.history.started(since, until)
        for store in trace.stores:
            if since <= store.time < until and store.key is not None and store.target:
                if not isinstance(store.target, ast.Call) or isinstance(store.holder, Object):
                    where = store.time, store.execution, store.target
                    yield Action(CallEffect.SETS, *where, True, [store.holder], store.key)
        for gap in trace.gaps:  # Those for branches and handlers are read below.
            if since <= gap.time < until and isinstance(gap.site, ast.Call):
                yield Action(CallEffect.UNREAD, gap.time, gap.execution, gap.site, True, gap.values)
        gaps = {(gap.execution, gap.site) for gap in trace.gaps} | trace.watched
        made: set[ast.AST] = set()
        for execution, calls in self._calls.items():
            if since <= execution.start < until:
                place = _Place(execution, execution.frame.scope, execution.start, True)
                for call, callee in calls:
                    made.add(call)
                    if (execution, call) not in gaps:
                        yield from self._call(place, call, callee)
        done = {(execution.frame, execution.syntax) for execution in executions}
        entered: set[Frame] = set()
        for execution in executions:
            frame, statement = execution.frame, execution.syntax
            if execution.is_pass or not isinstance(statement, ast.stmt):
                continue
            place = _Place(execution, frame.scope, execution.start, True)
            yield from self._statement(place, statement, made)
            below = own_statements([statement]) if execution.end < until else []
            if frame not in entered and frame.start >= since and frame.function:
                entered.add(frame)
                if execution.parent and execution.parent.end < until:
                    below = own_statements(body_of(frame))
            for each in below:
                if (frame, each) not in done:
                    done.add((frame, each))
                    yield from self._statement(place._replace(has_run=False), each, set())

    def _statement(
        self, place: _Place, statement: ast.stmt, made: set[ast.AST]
    ) -> Iterator[Action]:
        """What the trace does not hold of it."""
        if isinstance(statement, ast.Raise | ast.Assert | ast.FunctionDef | ast.ClassDef):
            return
        lookup, scope, time = self.lookup, place.scope, place.time
        if isinstance(statement, ast.AugAssign):
            if changed := lookup.aliases(scope, statement.target, time):
                yield place.action(CallEffect.MUTATES, statement, changed)
        for node in header(statement):
            match node:
                case ast.Call(ast.Attribute(subject)) | ast.Call(subject) if node not in made:
                    callee = lookup.value(scope, subject, time)
                    if callee is None and isinstance(subject, ast.Name):
                        is_global = lookup.variable(scope, subject.id, time).holder
                        callee = None if getattr(is_global, "parent", 0) else External(subject.id)
                    yield from self._call(place._replace(has_run=False), node, callee)
                case ast.For(iter=items) | ast.comprehension(iter=items):
                    if isinstance(lookup.value(scope, items, time), Stream):
                        yield place.action(CallEffect.ADVANCES, items)
                case ast.Name() | ast.Attribute() | ast.Subscript():
                    if not isinstance(node.ctx, ast.Load):
                        yield from self._target(place, node, statement)

    def _target(
        self, place: _Place, target: ast.Name | ast.Attribute | ast.Subscript, statement: ast.stmt
    ) -> Iterator[Action]:
        lookup, scope, time = self.lookup, place.scope, place.time
        slot: Slot | None
        if isinstance(target, ast.Name):
            if target.id not in writes(statement) and not isinstance(target.ctx, ast.Del):
                return
            slot = Slot(scope.home_of(target.id), target.id)
        else:
            owner = lookup.value(scope, target.value, time)
            slot = lookup.step(scope, owner, target, time)
            key = target.attr if isinstance(target, ast.Attribute) else slot and slot.key
            if key == "data" or (isinstance(target, ast.Subscript) and not isinstance(key, str)):
                changed = lookup.aliases(scope, target.value, time)
                yield place.action(CallEffect.MUTATES, target, changed)
            elif owner is None and not place.has_run:
                yield place.action(CallEffect.SETS, target, [], key)
        if slot and (not place.has_run or isinstance(target.ctx, ast.Del)):
            unrecorded = place._replace(has_run=False)
            yield unrecorded.action(CallEffect.SETS, target, [slot.holder], slot.key)

    def _call(self, place: _Place, call: ast.Call, subject: Value | None) -> Iterator[Action]:
        lookup, scope, time = self.lookup, place.scope, place.time
        name = call.func.attr if isinstance(call.func, ast.Attribute) else None
        callee = self._member(subject, name, time) if name else subject
        if callee and place.has_run and native.is_function(callee):
            store = lookup.first_store(callee)
            if purity.is_transformed(assigned(store) if store else call.func):
                return
        if isinstance(callee, Function | Class | Bound) or getattr(callee, "cls", None):
            if isinstance(callee, Function) and callee.basis:  # A decorator cannot be read.
                yield place.action(CallEffect.UNREAD, call)
            if not place.has_run:
                yield from self._would_call(place, call, callee, subject if name else None)
            if not isinstance(callee, Bound) or isinstance(callee.callee, Function):
                return
            callee = callee.callee
        if name and callee is None:
            receiver = subject.receiver if isinstance(subject, Super) else subject
            does = CallEffect.COMPUTES if name == "__init__" else purity.of_method(receiver, name)
        elif isinstance(callee, External) and callee.name in purity.READING_ENVIRONMENT:
            does = CallEffect.REPORTS if self._may_set_environment else CallEffect.COMPUTES
        else:
            does = purity.of_value(callee, call)
        if getattr(keyword_value(call, "requires_grad"), "value", False):
            yield place.action(CallEffect.ADVANCES, call)
        if call.args and purity.first_layer(callee) in self._in_place_layers:
            changed = lookup.aliases(scope, call.args[0], time)
            yield place._replace(has_run=False).action(CallEffect.MUTATES, call, changed)
        if does is CallEffect.COMPUTES:
            return
        given = arguments(call)
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) and not callee else []
        if does is CallEffect.MUTATES:
            given = owner or ([keyword_value(call, "out") or call.args[0]] if call.args else [])
            if purity.fills_at_random(name or ""):
                yield place.action(CallEffect.DRAWS, call)
        parts = [*owner, *given] if does is not CallEffect.SWITCHES else owner
        values = [value for each in parts for value in lookup.aliases(scope, each, time)]
        mode = ast.unparse(call.args[0]) if call.args else str(name == "train")
        yield place.action(does, call, values, mode if does is CallEffect.SWITCHES else None)

    @cached_property
    def _may_set_environment(self) -> bool:
        trees = {each.source.tree for each in self.run.trace.executions}
        return any(map(purity.may_set_environment, trees))

    def _member(self, owner: Value | None, name: str, time: int) -> Value | None:
        """None for a method of a library, or of a value that is out of sight."""
        if isinstance(owner, Super):
            return owner.receiver.cls.find(name, owner.cls) if owner.receiver.cls else None
        holder = owner.read if isinstance(owner, Package) else owner
        member = self.lookup.entry(Slot(holder, name), time) if holder else None
        if member is None and isinstance(cls := getattr(owner, "cls", None), Class):
            member = cls.find(name)
        return None if isinstance(member, Unknown) else member

    def _would_call(
        self, place: _Place, call: ast.Call, callee: Value | None, owner: Value | None
    ) -> Iterator[Action]:
        """A function of the project, on a branch that this stretch has not taken."""
        given = [self.lookup.value(place.scope, each, place.time) for each in call.args]
        named = {k.arg: self.lookup.value(place.scope, k.value, place.time) for k in call.keywords}
        if isinstance(callee, Object) and callee.cls:
            owner, callee = callee, callee.cls.find("__call__") or callee.cls.find("forward")
        if not isinstance(callee, Function) or place.depth >= _DEEPEST_CALL:
            values = [*filter(None, [owner, callee, *given, *named.values()])]
            yield place.action(CallEffect.UNREAD, call, values)
            return
        if callee.cls and callee.binding != "staticmethod":
            given.insert(0, owner.receiver if isinstance(owner, Super) else owner)
        syntax = callee.syntax
        body = [ast.Expr(syntax.body)] if isinstance(syntax, ast.Lambda) else syntax.body
        statements, scope = own_statements(body), Scope(callee.closure)
        scope.outer = dict.fromkeys(declared(statements, ast.Global), callee.module)
        for name in declared(statements, ast.Nonlocal):
            holder = self.lookup.variable(callee.closure, name, place.time).holder
            assert isinstance(holder, Scope)
            scope.outer[name] = holder
        bound = dict(zip(parameters(syntax), given, strict=False)) | named
        for name in {*parameters(syntax), *(x for each in body for x in writes(each))}:
            scope.arguments[name] = bound.get(name) or Unknown()
        inside = place._replace(scope=scope, caller=place.caller or call, depth=place.depth + 1)
        for each in statements:
            yield from self._statement(inside, each, set())


def seen_in(frame: Frame, execution: Execution, site: Syntax) -> Syntax:
    """The site itself, or the call in that frame which leads to it."""
    for each in execution.outwards():
        if each.frame is frame:
            break
        site = each.frame.call or site
    return site

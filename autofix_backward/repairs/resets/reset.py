"""Ways to start a carrier afresh: the author's own method, or the author's own first value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache

from autofix_backward.facts.containers import (
    Container,
    Dict,
    Object,
    holds_graph,
    identity,
    tensors_in,
)
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Value
from autofix_backward.project.source import Source
from autofix_backward.queries.effects.setters import Setters
from autofix_backward.queries.gaps import within_reach
from autofix_backward.queries.history import AccessPath, History, Hop
from autofix_backward.queries.places import Location, flow_in, frames, locate, total_of
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.expressions import stored_expression
from autofix_backward.queries.values.starts import (
    first_store,
    makes_weights,
    methods,
    temporary_for,
)
from autofix_backward.repairs.holders import unshadowed
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Draft, Obligation, Plans, spliced
from autofix_backward.repairs.resets import walks
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.flow import uses
from autofix_backward.syntax.names import is_target, names_in
from autofix_codemods.plans import Plan

_FEW_CALLS = 3  # More read better as one walk over the model.


def _setters(evidence: ReuseEvidence, hops: Sequence[Hop]) -> Setters:
    """The state is the carriers, and what else the code that advances them overwrites with it."""
    advancing = {hop.store.execution.frame for hop in hops if hop.store}
    holders = {hop.load.holder for hop in hops if isinstance(hop.load.holder, Object)}
    stores = [s for s in evidence.trace.stores if s.holder in holders and s.had_graph]
    state = {s.key for s in stores if s.execution.frame in advancing}
    state -= {s.key for s in stores if total_of(s.execution.syntax)}
    return Setters(evidence.paths, state | {hop.load.key for hop in hops})


def by_method(
    evidence: ReuseEvidence, point: InsertionPoint, hops: Sequence[Hop], cutting: bool
) -> Iterator[Plans]:
    """Calls a method of the object that holds the state, or of one that holds that object.

    Only one that is shown to serve nothing else will do.
    """
    is_fit = _fitness(evidence, hops)

    @cache
    def fit_methods(owner: Value, key: Hashable) -> list[str]:
        return [name for name, x in methods(owner, key, cutting).items() if x is None or is_fit(x)]

    names = evidence.history.names(point.execution.frame, point.time)

    def call_for(hop: Hop) -> AccessPath | None:
        own = names.get(hop.load.holder)
        found = (
            AccessPath(f"{name.text}.{method}()", name.each)
            for owner, name in names.items()
            if own and f"{own.text}.".startswith(f"{name.text}.")
            for method in fit_methods(owner, hop.load.key)
        )
        return next(found, None)

    calls, source = list(dict.fromkeys(map(call_for, hops))), point.execution.source
    if None in calls or len(calls) > _FEW_CALLS:
        holders = [hop.load.holder for hop in hops]
        for method in fit_methods(holders[0], hops[0].load.key):
            if all(method in fit_methods(hop.load.holder, hop.load.key) for hop in hops):
                if plans := walks.calling(method, evidence, point, holders, is_fit):
                    yield [(source, plan) for plan in plans]
    if None not in calls:
        written = (unshadowed(point, call) for call in calls if call)
        yield [point.inserting(call.text, call.each) for call in written]


def _fitness(evidence: ReuseEvidence, hops: Sequence[Hop]) -> Callable[[Function], bool]:
    """Whether a method can be called as it is, and only sets the state. All blocks share one."""
    setters = _setters(evidence, hops)
    return cache(lambda x: setters.only_set_it(x.syntax) and _needs_no_arguments(evidence, x))


def _needs_no_arguments(evidence: ReuseEvidence, method: Function) -> bool:
    """A default may not be the size that the program works with, unless it relies on that too."""
    entered = evidence.history.frames
    calls = [x.call for x in entered if x.function and x.function.syntax is method.syntax]
    is_bare = [isinstance(x, ast.Call) and not (x.args or x.keywords) for x in calls]
    return len(method.syntax.args.args) == 1 or (bool(is_bare) and all(is_bare))


def by_first_value(
    evidence: ReuseEvidence, point: InsertionPoint, hops: Sequence[Hop]
) -> Iterator[Draft]:
    """The author's statement once more; or else only the value that it gave the carrier."""
    stores = []
    for hop in hops:
        store = first_store(evidence.history, hop)
        if is_more_than_a_state(evidence, point, hop):
            return
        if store is None or store.target is None or makes_weights(evidence, store):
            return
        stores.append(store)
    setters = _setters(evidence, hops)
    options = [list(_again(evidence, point, store, setters)) for store in stores]
    for choice in (0, -1) if options and all(options) else ():
        plans, owed = zip(*(each[choice] for each in options), strict=True)
        yield list(plans), list(owed)


def is_more_than_a_state(evidence: ReuseEvidence, point: InsertionPoint, hop: Hop) -> bool:
    """A container that cannot be made anew: it has other entries, later ones or another holder."""
    value, history = hop.load.value, evidence.history
    if isinstance(value, Dict) and not all(map(holds_graph, value.items.values())):
        return True
    start = first_store(history, hop)
    if not (start and isinstance(value, Container) and start.value is value):
        return False
    if any(x.holder is value and not x.had_graph for x in evidence.trace.stores):
        return True
    held = history.held(point.execution.frame.scope, point.time).values()
    defaults = [y for x in held for y in (getattr(x, "defaults", None) or {}).values()]
    others = [x for x in held if isinstance(x, Object) and x is not hop.load.holder]
    attributes = [y for x in others for y in history.held(x, point.time).values()]
    return value in defaults or value in attributes


def _again(
    evidence: ReuseEvidence, point: InsertionPoint, store: Store, setters: Setters
) -> Iterator[tuple[tuple[Source, Plan], Obligation]]:
    def is_the_same(code: Location, made_by: Execution, has_same_names: bool) -> Obligation:
        return Obligation(
            has_same_names
            and setters.only_set_it(code.syntax)
            and _is_as_it_was(evidence, point, store)
            and not _is_filled_later(evidence, store, made_by)
            and not _has_another_start(evidence, store, made_by),
            f"{code.quoted} gives the same first value each time, and does nothing else",
        )

    history, frame = evidence.history, point.execution.frame
    statements = (each for each in store.execution.outwards() if each.is_statement)
    own = next((each for each in statements if each.frame is frame), None)
    constructs = any(each.is_constructor for each in frames(store.execution))
    name = history.name(frame, point.time, store.holder, store.key)
    value = _assigned(store)
    sets_others = own is store.execution and value is not None and not _is_single(store)
    if own and not constructs and not sets_others and not hasattr(own.syntax, "body"):
        yield (
            point.repeating(own),
            is_the_same(locate(own), own, _has_same_names(point, own.syntax)),
        )
        if own is store.execution:
            return
    temporary = temporary_for(history, store)
    if temporary and not makes_weights(evidence, temporary):
        value = stored_expression(temporary)
    if name and value and (text := _translated(history, point, store, value)):
        name = unshadowed(point, name)
        insert = point.inserting(f"{name.text} = {text}", name.each)
        is_unchanged = _has_same_attributes(history, store, value)
        yield insert, is_the_same(locate(store.execution, value), store.execution, is_unchanged)


def _has_same_attributes(history: History, store: Store, value: ast.expr) -> bool:
    """What it reads through an object, as `self.size`, is not set again while the run goes on."""
    read = {each.attr for each in ast.walk(value) if isinstance(each, ast.Attribute)}
    later = (each for each in history.trace.stores if each.time > store.time)
    return not any(x.holder is store.holder and x.key in read for x in later)


def _has_same_names(point: InsertionPoint, statement: ast.AST) -> bool:
    """None of those that it reads is set again on the way from it to that point."""
    flow = flow_in(point.execution.frame)
    if not isinstance(statement, ast.stmt) or statement not in flow.successors:
        return False
    later = flow.after(statement, [statement]) - {statement}
    setting = (each for name in uses(statement) for each in flow.setting(name.id) & later)
    return not any(point.execution.syntax in flow.after(each, [statement]) for each in setting)


def _is_as_it_was(evidence: ReuseEvidence, point: InsertionPoint, store: Store) -> bool:
    """A first value that is changed in place has no other name: `h = start`, `log = [total]`."""
    run, history = evidence.run, evidence.history
    expression = _assigned(store) or store.execution.syntax
    start = store.execution.start
    named = history.variables(store.execution.frame, names_in(expression), start)
    others = within_reach(run, named, start)
    if store.holder is point.execution.frame.scope:
        held = history.held(store.holder, point.time)
        records = (x for key, x in held.items() if key != store.key and isinstance(x, Container))
        others |= within_reach(run, records, point.time)
    shared = others & within_reach(run, [store.value], store.time)
    for later in (each for each in run.trace.stores if each.time > store.time):
        is_augmented = isinstance(later.execution.syntax, ast.AugAssign)
        is_in_place = is_augmented and isinstance(later.value, Tensor)
        if later.holder in shared or (is_in_place and later.value in shared):
            return False
    return True


def _is_filled_later(evidence: ReuseEvidence, store: Store, made_by: Execution) -> bool:
    """After `h = zeros(3); h[0] = 1`, the assignment alone is not the first value."""
    storages = {each.storage for each in tensors_in(store.value, store.time)}
    backward = next(x for x in evidence.lifetimes.backwards if x.time > store.time)
    steps = [x.start for x in backward.execution.passes() if x.start > store.time]
    return any(
        made_by.end < write.time < max(steps, default=backward.time)
        and write.storage in storages
        and not any(write.execution.covers(node.time) for node in evidence.trace.nodes)
        for write in evidence.trace.writes
    )


def _has_another_start(evidence: ReuseEvidence, store: Store, made_by: Execution) -> bool:
    """`if warm: h = ones(3)`: an option chooses the first value, and the new line would not."""
    frame, passes, key = store.execution.frame, store.execution.passes(), str(store.key)
    has_default = any(
        x.time < store.time and x.execution.frame is frame and x.execution.passes() == passes
        for x in evidence.history.stores(store.holder, store.key)
    )
    for each in evidence.history.started(frame.start, evidence.backward.time):
        choice = each.syntax
        if not isinstance(choice, ast.If) or each.frame is not frame or each.passes() != passes:
            continue
        if made_by.covers(each.start) or each.covers(evidence.backward.time):
            continue
        if key in map(last_name, ast.walk(choice.test)):
            continue  # `if h is None:` tells the first call from the others.
        others = (x for x in ast.walk(choice) if is_target(x) and x is not store.target)
        if each.end > store.time and key in map(last_name, others):
            return True
        if each.covers(store.time) and has_default:
            return True
    return False


def _is_single(store: Store) -> bool:
    return getattr(store.execution.syntax, "targets", [store.target]) == [store.target]


def _assigned(store: Store) -> ast.expr | None:
    statement = store.execution.syntax
    if isinstance(statement, ast.Assign) and store.target in statement.targets:
        return statement.value
    if isinstance(store.target, ast.Call) and len(store.target.args) == 2:
        return store.target.args[1]  # `register_buffer("name", value)`
    return stored_expression(store)


def _translated(
    history: History, point: InsertionPoint, store: Store, value: ast.expr
) -> str | None:
    """The expression as it must be written at that point, if its names mean the same there."""
    names = history.names(point.execution.frame, point.time)
    renamed: dict[ast.expr, str] = {}
    for each in (x for x in ast.walk(value) if isinstance(x, ast.Name)):
        then = history.variable(store.execution.frame, each.id, store.time)
        now = history.variable(point.execution.frame, each.id, point.time)
        if then is None or (now and _is_same_value(then[1], now[1])):
            continue
        if then[1] not in names:
            return None
        renamed[each] = names[then[1]].text
    return spliced(locate(store.execution, value), renamed)


def _is_same_value(first: Value, second: Value) -> bool:
    ours, theirs = (walks.imported_name(each) or identity(each) for each in (first, second))
    return first is second or ours == theirs

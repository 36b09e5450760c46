"""Which stores keep a graph from every step alive."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from autofix_backward.facts.containers import Container, tensors_in
from autofix_backward.facts.events import Store, Update
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import (
    LAYER,
    LOSS,
    VIEW,
    Backward,
    Node,
    Tensor,
    ancestors,
    in_order,
)
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries import gaps
from autofix_backward.queries.places import Location, locate, total_of
from autofix_backward.queries.premises import assume, least
from autofix_backward.queries.reuse import above
from autofix_backward.queries.run import Run
from autofix_backward.queries.triggers.runs import MOST_STORES, adds_entries

_REPORTS = re.compile(r"\b(print|item|float|log|info|add_scalar)\(")


class Leak(NamedTuple):
    run: Run
    paths: Sequence[Run]
    store: Store
    terms: list[tuple[Tensor, int]]  # What brings a step's graph in, and when.
    backward: Backward | None  # None where no backward runs the graphs.


def trained_targets(paths: Sequence[Run]) -> set[Syntax]:
    """The targets whose value some run differentiates."""
    stores = (x for run in paths for x in run.trace.stores if x.node in run.lifetimes.reached_by)
    return {x.target for x in stores if x.target and x.node and x.node.execution is x.execution}


def leak_in(run: Run, stores: Sequence[Store], trained: set[Syntax]) -> Leak | None:
    if _is_trained_again(run, stores):
        return None  # That is another rule's mistake.
    if stores[0].target in trained and not adds_entries(stores):
        return None
    find = _in_container if adds_entries(stores) else _in_chain
    found = (find(run, *pair, trained) for pair in pairwise(stores[:MOST_STORES]))
    return next(filter(None, found), None)


def follows(leak: Leak, other: Leak) -> bool:
    """It only stores the other's total, and is gone once that is repaired."""
    target = other.store.target
    if leak.store.target is target or not other.terms or isinstance(other.store.holder, Container):
        return False
    totals = {x.node for x in leak.run.trace.stores if x.target is target and x.node}
    stored = [tensor.node for tensor, _ in leak.terms] or [leak.store.node]
    own = set(filter(None, stored)) - totals
    for node in reversed(in_order(ancestors(own))):
        if node in own:
            own.update(parent for _, parent in node.parents if parent not in totals)
    return not any(node.leaves for node in own)


def _is_trained_again(run: Run, stores: Sequence[Store]) -> bool:
    reused = {reuse.node for reuse in run.lifetimes.reuses if reuse.raises}
    return any(each.node in reused for store in stores for each in tensors_in(store.value))


def graph_basis(leak: Leak) -> Basis:
    """Of the results of an unreadable call, only one that is differentiated surely has a graph."""
    run, real = leak.run, leak.run.lifetimes.real
    terms = [(tensor, tensor.node) for tensor, _ in leak.terms if tensor.node in real]
    return least([run.premises.has_graph(x, node) for x, node in terms if node] or [KNOWN])


def idle_basis(leak: Leak) -> Basis:
    """A graph that a backward has freed is of no use. Any other may be differentiated in a gap."""
    run, store = leak.run, leak.store
    if leak.backward and not leak.backward.retains:
        return KNOWN
    kept = [store.holder if isinstance(store.holder, Container) else store.value]
    for gap in gaps.unfollowed(run, leak.paths):
        reached = gaps.within_reach(run, gap.values, gap.time) if gap.time > store.time else set()
        if not reached.isdisjoint(kept) or store.node in gaps.graphs_of(reached):
            place = locate(gap.execution, gap.site)
            text = f"{place.quoted} does not call backward on it"
            return assume(Kind.NO_EFFECT, place, text, is_weak=leak.backward is not None)
    return KNOWN


def _spent(run: Run, nodes: Sequence[Node]) -> tuple[set[Node], set[Node]]:
    """Splits a graph into the nodes that no backward runs, and the first ones that some does."""
    lifetimes = run.lifetimes
    idle: set[Node] = set()
    spent: set[Node] = set()
    pending = [node for node in nodes if node in lifetimes.real]
    while pending:
        node = pending.pop()
        if _users(run, node) and node.operation != VIEW:
            spent.add(node)
        elif node not in idle and _is_known(node):
            idle.add(node)
            pending += [parent for _, parent in node.parents if parent in lifetimes.real]
    return idle, spent


def _users(run: Run, node: Node) -> list[Backward]:
    return [each for each in run.lifetimes.reached_by.get(node, ()) if not each.is_part_of_forward]


def _is_known(node: Node) -> bool:
    """A metric that cannot be read may well cut the graph."""
    return node.callee is None or node.callee.is_model or not node.callee.is_layer


def _last_backward(run: Run, nodes: set[Node]) -> Backward | None:
    reached = (each for node in nodes for each in _users(run, node))
    return max(reached, key=lambda each: each.time, default=None)


def _only_evaluates(
    run: Run, previous: Store, store: Store, idle: set[Node], trained: set[Syntax]
) -> bool:
    """A validation loop without `no_grad` holds whole graphs, with all their buffers."""
    escaped = (x.node for gap in run.trace.gaps for value in gap.values for x in tensors_in(value))
    return (
        run.start == MAIN
        and store.target not in trained
        and not run.trace.gave_up
        and bool(run.lifetimes.backwards)
        and getattr(store.value, "scalar", False)
        and store.node not in escaped
        and any(node.operation == LAYER and node.time > previous.time for node in idle)
        and (not total_of(store.execution.syntax) or _is_a_result(run, store, idle))
    )


def _is_a_result(run: Run, store: Store, idle: set[Node]) -> bool:
    """As opposed to a term that a rollout sums and never uses."""
    derived = above({store.node}, run.trace.nodes) if store.node else set()
    loads = (x for x in run.trace.loads if getattr(x.value, "node", None) in derived)
    reads = {x.execution for x in loads if x.execution.syntax is not store.execution.syntax}
    # What a function returns is read by the statement that calls it.
    returns = [each for each in reads if isinstance(each.syntax, ast.Return)]
    reads.update(next((y for y in x.outwards() if y.frame is not x.frame), x) for x in returns)
    is_reported = any(_REPORTS.search(locate(x).text) for x in reads)
    return is_reported or any(node.operation == LOSS for node in idle)


def _in_chain(run: Run, first: Store, second: Store, trained: set[Syntax]) -> Leak | None:
    if first.node is None or second.node is None:
        return None
    idle, spent = _spent(run, [second.node])
    if first.node not in idle or first.node is second.node:
        return None
    old_idle, old_spent = _spent(run, [first.node])
    new = [node for node in idle - old_idle if node.execution is second.execution]
    blends = [node for node in new if any(x is first.node for _, x in node.parents)]
    if any(node.callee for node in blends):
        return None  # What a call that cannot be read keeps of the old value is not known.
    terms = [
        (tensor, node.time)
        for node in new
        for tensor, parent in node.parents
        if parent not in new and parent not in old_idle and parent in run.lifetimes.real
    ]
    before, now = _last_backward(run, old_spent), _last_backward(run, spent - old_spent)
    if before and now and before is not now:
        return Leak(run, (), second, terms, now)
    updates = run.lifetimes.ownership.updates
    behind = (each for leaf in run.lifetimes.leaves(idle) for each in updates.get(leaf, ()))
    steps = any(each.optimizer and first.time < each.time < second.time for each in behind)
    is_blend = any(node.operation != LAYER for node in blends)
    if steps and is_blend and not run.start[1] and not spent and not run.trace.gave_up:
        return Leak(run, (), second, terms, None)  # A statistic of the weights themselves.
    is_a_total = not spent and total_of(second.execution.syntax)
    if is_a_total and _only_evaluates(run, first, second, idle, trained):
        return Leak(run, (), second, terms, None)
    return None


def _is_capped(run: Run, store: Store) -> bool:
    """`if len(pool) < size: pool.append(image)`"""
    tests = {
        each.args[0]
        for execution in store.execution.outwards()
        for each in ast.walk(getattr(execution.syntax, "test", ast.Pass()))
        if isinstance(each, ast.Call) and getattr(each.func, "id", "") == "len" and each.args
    }
    loads = run.trace.loads if tests else ()
    return any(load.value is store.holder and load.expression in tests for load in loads)


def _in_container(run: Run, first: Store, second: Store, trained: set[Syntax]) -> Leak | None:
    holder = first.holder
    assert isinstance(holder, Container)
    if holder.bounded or _is_capped(run, second):
        return None
    if first.value not in holder.entries_at(second.time).values():
        return None
    graphs = [[t for t in tensors_in(s.value, s.time) if t.node] for s in (first, second)]
    (_, old_spent), (idle, spent) = (_spent(run, [t.node for t in g if t.node]) for g in graphs)
    before, now = _last_backward(run, old_spent), _last_backward(run, spent - old_spent)
    terms = [(tensor, second.time) for tensor in graphs[1]]
    if before and now and before.time < second.time and before is not now:
        if first.time > now.time:
            return None  # A copy of what something else has kept.
        steps = run.history.events(Update, before.time, now.time)
        used_later = any(x.node in run.lifetimes.reached_by for x in graphs[0]) and any(
            load.value is holder and first.time < load.time < before.time
            for load in run.trace.loads
            if load.execution.syntax is not first.execution.syntax
        )
        # One entry for each of several networks is no entry for each step.
        weights = [run.lifetimes.leaves_of(each) for each in (before, now)]
        is_step = (holder.open or bool(steps)) and bool(set.intersection(*weights))
        return Leak(run, (), second, terms, now) if is_step and not used_later else None
    if not spent and holder.open and _only_evaluates(run, first, second, idle, trained):
        return Leak(run, (), second, terms, None)
    return None


def kept_at(store: Store) -> Location:
    """The total, or the list that is appended to."""
    target = store.target
    if isinstance(target, ast.Call) and isinstance(target.func, ast.Attribute):
        target = target.func.value
    return locate(store.execution, target.target if isinstance(target, ast.AugAssign) else target)

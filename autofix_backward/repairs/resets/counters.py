"""Finds the counts and lists without a graph that grow beside the terms, and enter their loss."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Seq, holds_graph
from autofix_backward.facts.events import Load, Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.values import Const, Method
from autofix_backward.queries.places import locate, total_of
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.insertion import InsertionPoint, is_conditional
from autofix_backward.repairs.repair import Draft, Plans, unproved
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.nesting import nesting_of

_JOINS = frozenset("cat concat concatenate extend hstack vstack".split())


class Counters(NamedTuple):
    making: list[Execution]  # The statements that compute the loss, once its last term is there.
    lists: list[Seq]
    counts: list[Store]


def beside(evidence: ReuseEvidence, terms: Sequence[Execution]) -> Counters:
    """`terms` are the statements that added one since the earlier backward."""
    since, until = evidence.earlier.time, evidence.backward.time
    recent = [x for x in evidence.trace.stores if since < x.time < until and not x.had_graph]
    making = _making(evidence, max((since, *(each.end for each in terms))), recent)
    # What grows once for many terms counts the updates.
    least = 2 if len(terms) > 1 else 1

    def is_stale(items: Seq) -> bool:
        old = items.entries_at(since).items()
        is_kept = bool(old) and all(items.entries_at(until).get(key) is x for key, x in old)
        added = [each for each in recent if each.holder is items]
        return is_kept and (len(added) >= least or any(map(_joins, added)))

    values = [x.value for x in evidence.trace.loads if x.execution in making and not _appends(x)]
    values += (
        x.receiver for by, _, x in evidence.trace.calls if isinstance(x, Method) and by in making
    )
    lists = [x for x in dict.fromkeys(values) if isinstance(x, Seq) and not holds_graph(x)]
    read = {key for execution in making for key in _keys_read(execution)}
    stale = list(filter(is_stale, lists))
    counts = []
    for slot in dict.fromkeys((x.holder, x.key) for x in recent if x.key in read):
        stores = [x for x in evidence.history.stores(*slot) if since < x.time < until]
        is_often = len(stores) >= least or any(map(_joins, stores))
        is_new = isinstance(slot[0], Container) and not evidence.history.last_store(*slot, since)
        if is_often and not is_new and stores[0].value not in stale and _goes_on(stores[0], recent):
            if not any(each.had_graph for each in stores):
                counts.append(stores[0])
    return Counters(making, stale, counts)


def _appends(load: Load) -> bool:
    """A log that is only written to meanwhile gives the loss nothing."""
    around = nesting_of(load.execution.source.tree).parents.get(load.expression)
    return getattr(around, "attr", "") in ("append", "extend")


def _joins(store: Store) -> bool:
    """It adds any number of entries at once."""
    statement = store.execution.syntax
    is_list = isinstance(store.value, Seq) or isinstance(store.holder, Seq)
    is_sum = is_list and total_of(statement) is not None
    calls = set(map(callee, header(statement)))
    return (
        is_sum or bool(calls & _JOINS) or ("append" in calls and isinstance(statement, ast.Assign))
    )


def _goes_on(first: Store, recent: Sequence[Store]) -> bool:
    """Whatever its type, its value at the backward is made from the one at the backward before."""
    old = {first.key}
    for store in recent:
        is_augmented = isinstance(store.execution.syntax, ast.AugAssign)
        if old & _keys_read(store.execution):
            old.add(store.key)
        elif not is_augmented:
            old.discard(store.key)
    return first.key in old


def has_several_terms(evidence: ReuseEvidence, adding: Execution) -> bool:
    """A loop of its own adds them, or the backward waits for them."""
    return bool(evidence.own_passes(adding)) or is_conditional(evidence.backward)


def _keys_read(execution: Execution) -> set[Hashable]:
    """Reads of plain values are not in the trace, so variables and entries go by their names."""
    found: set[Hashable] = set()
    for node in header(execution.syntax):
        match node:
            case ast.Name(key, ast.Load()) | ast.Attribute(_, key, ast.Load()):
                found.add(key)
            case ast.Subscript(_, ast.Constant(entry), ast.Load()):
                found.add(entry)
    return found


def _making(evidence: ReuseEvidence, complete: int, stores: Sequence[Store]) -> list[Execution]:
    """From the graph, back through plain values, and into and out of calls."""
    trace, until = evidence.trace, evidence.backward.time
    executions = [*evidence.history.started(complete + 1, until), *trace.lambdas]
    found = list(dict.fromkeys(x.execution for x in evidence.path if complete < x.time < until))
    for execution in found:
        keys = _keys_read(execution)
        held = {x.value for x in trace.loads if x.execution is execution}
        more = [x.execution for x in stores if x.key in keys or x.holder in held]
        more += (x for x in execution.outwards() if x.is_pass or x.frame is not execution.frame)
        if execution.is_statement and not hasattr(execution.syntax, "body"):
            more += (x for x in executions if execution.covers(x.start))
        more += (x.parent for x in more[:] if x.is_pass and x.parent)
        found += [x for x in dict.fromkeys(more) if x.start > complete and x not in found]
    return found


def restarted(evidence: ReuseEvidence, point: InsertionPoint, counters: Counters) -> Draft:
    """A count may be that of the terms, or of all steps. Other readers speak for the second."""
    plans: Plans = []
    obligations = []
    history = evidence.history
    for count in counters.counts:
        slot = count.holder, count.key
        stores = history.stores(*slot)
        own = {each.syntax for each in (*counters.making, *(x.execution for x in stores))}
        others = {x.syntax: x for x in history.trace.executions if x.syntax not in own}
        has_readers = any(count.key in _keys_read(each) for each in others.values())
        name = history.name(point.execution.frame, point.time, *slot)
        first = stores[0].value
        quoted = locate(count.execution, total_of(count.execution.syntax) or count.target).quoted
        is_a_count = total_of(count.execution.syntax) and not has_readers
        if name and is_a_count and isinstance(first, Const) and first.value == 0:
            plans.append(point.inserting(f"{name.text} = {first.value!r}", name.each))
            obligations.append(unproved(f"{quoted} is meant to start from zero as well"))
        else:
            obligations.append(unproved(f"{quoted} is meant to keep its value"))
    return plans, obligations

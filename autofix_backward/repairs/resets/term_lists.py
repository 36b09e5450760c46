"""Empties a list that still holds the terms of the last update."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.values import Value
from autofix_backward.queries.history import Hop
from autofix_backward.queries.places import frames, seen_from
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.running import is_linear
from autofix_backward.repairs import insertion, placement
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Obligation, Repair, listing, with_keyword
from autofix_backward.repairs.resets import carried, counters, records


def clears(evidence: ReuseEvidence, hops: Sequence[Hop]) -> Iterator[Repair]:
    """Lists that are filled side by side must stay in step, so they are emptied together."""
    trace = evidence.trace
    held = (_list_of(hop) for hop in hops)
    lists = {each for each in held if isinstance(each, Seq)}
    if not lists:
        return
    refills = [s for s in trace.stores if s.holder in lists and s.time > evidence.earlier.time]
    recent = [each.execution for each in refills if each.time < evidence.backward.time]
    until = refills[0].time if refills else evidence.first_use.time
    points = [*insertion.block_ends(evidence, until)][::-1]
    points += insertion.before_step(evidence, refills[0].execution) if refills else ()
    loads, step = [load for load in trace.loads if load.value in lists], evidence.step
    reads = [load.time for load in loads if load.execution.end < until]
    is_read_after_loop = step and any(
        not any(each.syntax is step.syntax for each in load.execution.outwards()) for load in loads
    )
    if is_read_after_loop and not insertion.is_conditional(evidence.earlier):
        points.sort(key=lambda point: point.time < evidence.step_end)
    points.sort(key=lambda point: point.time < max(reads, default=0))
    beside = counters.beside(evidence, recent)
    companions = dict.fromkeys([*_companions(evidence, lists), *beside.lists])
    growing = [each for each in companions if records.is_meant_to_grow(evidence, each)]
    emptied = [*lists, *(each for each in companions if each not in growing)]
    for point in points:
        if names := _list_names(evidence, point, emptied):
            listed = listing(names)
            clears = [point.inserting(f"{name}.clear()") for name in names]
            zeros, owed = counters.restarted(evidence, point, beside)
            yield Repair(
                f"empty {listed} between updates",
                "each update uses only the terms collected since the one before",
                clears + zeros,
                [
                    *owed,
                    _holds_terms(evidence, recent, listed),
                    *(
                        records.is_no_record(evidence, point, x, x in lists, beside.making)
                        for x in emptied
                    ),
                    *(records.stays_in_step(evidence, point, each) for each in growing),
                    placement.is_reached(evidence, point),
                    placement.follows_a_backward(evidence, point, listed),
                    placement.is_unread(evidence, point, hops, listed),
                ],
                carried.older_than_the_step(evidence),
            )
    for hop in hops:  # `def f(terms=[])`
        frame = hop.load.execution.frame
        defaults = frame.function.defaults if frame.function else None
        if defaults and defaults.get(str(hop.load.key)) is hop.load.value and frame.call:
            point = InsertionPoint(hop.load.execution, "before")
            call = seen_from(point.execution, hop.load.expression, frames(point.execution)[1:])
            yield Repair(
                f"give each call a new list for `{hop.load.key}`",
                "a default list is made once, and all calls share it",
                [with_keyword(call, str(hop.load.key), "[]")],
                [records.is_no_record(evidence, point, hop.load.value, True, beside.making)],
                carried.older_than_the_step(evidence),
            )


def _list_of(hop: Hop) -> Value | None:
    """It may be an entry of what is read, as in `terms["kl"]`."""
    return hop.load.value if isinstance(hop.load.value, Seq) else hop.store and hop.store.holder


def _holds_terms(evidence: ReuseEvidence, recent: Sequence[Execution], name: str) -> Obligation:
    """With one entry for each update, it is a bank or a history, unless they are only added up."""
    is_added_up = all(is_linear(x) or x.operation in ("stack", "cat") for x in evidence.path)
    is_proved = is_added_up or any(counters.has_several_terms(evidence, each) for each in recent)
    return Obligation(is_proved, f"no update is meant to use the earlier entries of {name}")


def _companions(evidence: ReuseEvidence, lists: set[Seq]) -> list[Seq]:
    """The other lists that grow in step with these, and that are read with them."""
    time = evidence.backward.time
    sizes = {len(each.entries_at(time)) for each in lists}
    stores = evidence.trace.stores
    filled = max(s.time for s in stores if s.holder in lists and s.time < time)
    loads = [x for x in evidence.trace.loads if filled < x.time < time]
    feeding = {execution for node in evidence.path for execution in node.execution.outwards()}
    homes = {node.execution.frame for node in evidence.path if node.time > filled}
    return [
        load.value
        for load in loads
        if isinstance(load.value, Seq)
        and load.value not in lists
        and (load.execution in feeding or load.execution.frame in homes)
        and len(load.value.entries_at(time)) in sizes
        and len(load.value.entries_at(evidence.earlier.time)) not in (0, *sizes)
        and not isinstance(load.execution.expression, ast.JoinedStr)
    ]


def _list_names(
    evidence: ReuseEvidence, point: InsertionPoint, lists: Sequence[Seq]
) -> list[str] | None:
    known = evidence.history.names(point.execution.frame, point.time)
    names = [known.get(each) for each in lists]
    if any(name is None or name.each for name in names):
        return None
    return sorted({name.text for name in names if name})

"""Tells what a sum that spans backwards is for, and starts it afresh."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from autofix_backward.facts.containers import Container
from autofix_backward.facts.events import Store
from autofix_backward.facts.graph import Node
from autofix_backward.facts.values import Const, Count
from autofix_backward.queries import progress
from autofix_backward.queries.history import Hop
from autofix_backward.queries.mistakes.handover import carriers_at
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.expressions import stored_expression
from autofix_backward.queries.values.starts import first_store
from autofix_backward.queries.values.totals import Reading, Readings
from autofix_backward.repairs import holders, placement
from autofix_backward.repairs.repair import Obligation, Repair
from autofix_backward.repairs.resets import carried, counters, reset
from autofix_backward.syntax.calls import callee


def _is_no_balance(evidence: ReuseEvidence, node: Node, hop: Hop) -> Obligation:
    """A sum starts from nothing. A budget or a fortune has a start, or a limit that is tested."""
    start = first_store(evidence.history, hop)
    is_empty = start is None or start.node is not None or _is_zero(start)
    is_tested = not counters.has_several_terms(evidence, node.execution) and any(
        isinstance(load.execution.syntax, ast.If | ast.While)
        for load in evidence.history.loads_of(*hop.slot)
    )
    claim = f"{hop.location.quoted} is not meant to go on from step to step"
    return Obligation(is_empty and not is_tested, claim)


def _is_zero(start: Store) -> bool:
    """No other number is written into it."""
    if isinstance(start.value, Const):
        return not start.value.value
    written = stored_expression(start) or start.execution.syntax
    numbers = [x.value for x in ast.walk(written) if isinstance(x, ast.Constant)]
    return (
        any("zeros" in callee(each) for each in ast.walk(written))
        or (0 in numbers and not any(x for x in numbers if type(x) in (int, float)))
        or isinstance(start.value, Count | Container)
    )


class SumPurpose(NamedTuple):
    is_total: bool  # It more likely reports many steps than one.
    is_proved: bool  # All its reads agree on that.


def purpose(evidence: ReuseEvidence, node: Node, hop: Hop) -> SumPurpose:
    start = first_store(evidence.history, evidence.held_by or hop)
    readings = Readings(evidence, node, hop, start).all()
    if readings <= {Reading.STEP}:
        return SumPurpose(False, True)
    if not evidence.repeats or (start and start.node):
        return SumPurpose(False, False)  # `loss = penalty` is the start of one step's loss.
    agree = readings <= {Reading.TOTAL, Reading.LAST}
    if readings & {Reading.TOTAL, Reading.UNKNOWN}:
        return SumPurpose(True, agree)
    # With one term for each step, there is no reason to add but a total.
    has_one_term = not counters.has_several_terms(evidence, node.execution)
    if has_one_term and agree:
        return SumPurpose(True, progress.takes_new_input(evidence))
    if start and start.execution.innermost_pass:
        return SumPurpose(True, False)
    return SumPurpose(False, bool(evidence.own_passes(node.execution)))  # The final loss.


def restarts(evidence: ReuseEvidence, node: Node, entry: Hop) -> Iterator[Repair]:
    history, total = evidence.history, entry.location.quoted
    additions = (each for each in evidence.path if each.site is node.site)
    terms = [each.execution for each in additions if each.time > evidence.earlier.time]
    beside = counters.beside(evidence, terms)
    unrelated = Obligation(not beside.lists, f"no list is meant to start afresh with {total}")
    for point in carried.restart_points(evidence, node.execution, node.time):
        whole = next(iter(carriers_at(evidence, point.time)), entry)
        hop = entry if reset.is_more_than_a_state(evidence, point, whole) else whole
        ways = list(reset.by_first_value(evidence, point, [hop]))
        start = first_store(history, hop)
        name = history.name(point.execution.frame, point.time, *hop.slot)
        is_a_term = bool(start and start.node and not evidence.repeats)
        if name and (is_a_term or not ways):
            given = getattr(hop.load.holder, "arguments", {}).get(hop.load.key)
            first = start.value if start else given
            is_zero = is_a_term or (isinstance(first, Const) and first.value == 0)
            name = holders.unshadowed(point, name)
            zero = point.inserting(f"{name.text} = 0", name.each)
            claim = f"{total} is meant to start from zero"
            ways = [([zero], [Obligation(is_zero, claim)])]
        zeros, owed = counters.restarted(evidence, point, beside)
        for plans, obligations in ways:
            first_value = "its first value" if start and start.node and not is_a_term else "zero"
            yield Repair(
                f"start {total} from {first_value} for each backward",
                "each backward differentiates only the terms added since the one before",
                plans + zeros,
                [
                    *obligations,
                    *owed,
                    unrelated,
                    _is_no_balance(evidence, node, hop),
                    *holders.can_be_written(evidence, point, [hop]),
                    placement.is_reached(evidence, point),
                    placement.follows_a_backward(evidence, point, total),
                    placement.is_unread(evidence, point, [hop], total),
                ],
                carried.older_than_the_step(evidence),
            )

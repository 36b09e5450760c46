"""Keeps a step's graph out of the next: detaches or resets what carries it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import chain

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Node
from autofix_backward.queries.history import Hop
from autofix_backward.queries.mistakes import handover
from autofix_backward.queries.mistakes.carriers import replaces_weights
from autofix_backward.queries.mistakes.handover import carriers, carriers_at
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.expressions import stored_expression
from autofix_backward.repairs import holders, insertion, placement
from autofix_backward.repairs.cuts import assignments, detach
from autofix_backward.repairs.cuts.cut_types import types_of, wanted_leaves
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Draft, Ignores, Obligation, Plans, Repair, deleting
from autofix_backward.repairs.resets import intent, reset
from autofix_codemods.plans import CutVariable


def older_than_the_step(evidence: ReuseEvidence) -> Ignores:
    """A cut may sever only what crosses a backward like the earlier one."""
    earlier, later = evidence.earlier.place, evidence.backward.place
    # For each such backward: its time, and from when on it counts as a step before.
    steps = []
    for each in evidence.lifetimes.backwards:
        step = each.execution.innermost_pass
        if each.place == earlier:
            steps.append((each.time, each.time))
        elif each.place == later and step:
            steps.append((each.time, step.end))

    return lambda each, node: any(node.time < time and over < each.time for time, over in steps)


def _subject(evidence: ReuseEvidence, plans: Plans) -> str:
    """By the names that the diff shows."""
    names = dict.fromkeys(
        f"the state in `{plan.each[1]}`" if plan.each else f"`{plan.target}`"
        for _, plan in plans
        if isinstance(plan, CutVariable)
    )
    return " and ".join(names) if 0 < len(names) < 3 else evidence.name


def detaches(evidence: ReuseEvidence) -> Iterator[Repair]:
    if replaces_weights(evidence):
        return
    for plans, point in _detach_plans(evidence):
        owed = _is_in_place(evidence, point) if point else [placement.has_no_other_way(evidence)]
        yield Repair(
            f"detach {_subject(evidence, plans)} once per backward",
            "the values carry on, and each backward stops where the one before began",
            assignments.in_one_loop(types_of(evidence.paths).fitted(plans)),
            [
                *owed,
                *wanted_leaves(evidence.paths, plans),
                placement.waits_for_the_backward(evidence, point),
                intent.spans_updates(evidence),
            ],
            older_than_the_step(evidence),
        )


def detaches_new_share(evidence: ReuseEvidence, update: Node) -> Iterator[Repair]:
    """`weight = weight + rate * excess.detach()`, so that a multiplier gets no graph at all."""
    statement, carried = update.execution, {hop.slot for hop in handover.handed_on(evidence)}
    loads = (x for x in evidence.trace.loads if x.execution is statement)
    shares = [x for x in loads if (x.holder, x.key) not in carried]
    cuts = [detach.at_load(evidence.history, each) for each in shares]
    if cuts and all(cuts):
        yield Repair(
            f"detach what {evidence.name} is updated with",
            f"{evidence.name} keeps its value, and weights the loss as a constant",
            types_of(evidence.paths).fitted([plan for each in cuts for plan in each or ()]),
            [placement.has_no_other_way(evidence)],
            lambda _, node: node.execution.syntax is statement.syntax,
        )


def _is_in_place(evidence: ReuseEvidence, point: InsertionPoint) -> list[Obligation]:
    held = carriers_at(evidence, point.time)
    return [placement.is_reached(evidence, point), *holders.can_be_written(evidence, point, held)]


def _detach_plans(evidence: ReuseEvidence) -> Iterator[tuple[Plans, InsertionPoint | None]]:
    """Each with the place of its new statements, if it has any."""
    history, use = evidence.history, evidence.first_use
    hops = carriers(evidence, evidence.earlier.time)
    dropped = handover.dropped_cuts(evidence, hops)
    if dropped:
        whole = dropped[0]
        gone = list({each.syntax: each for each in dropped if each.frame is whole.frame}.values())
        loop = whole.parent.parent if whole.parent and whole.parent.is_pass else None
        if loop and len(getattr(loop.syntax, "body", ())) == 1:
            whole, gone = loop, [loop]  # `for t in state: t.detach()` goes as a whole.
        point = InsertionPoint(whole, "before")
        for plans in assignments.by_statement(
            history, point, carriers(evidence, point.time) or hops
        ):
            yield [*plans, *map(deleting, gone)], point
    reads = handover.later_reads(evidence)
    stores = [hop.store for hop in handover.handed_on(evidence) if hop.store]
    if all(s.time > evidence.earlier.time and _is_copy(s) for s in stores):
        yield from ((plans, None) for plans in detach.at_stores(history, stores))
    if _is_blended(evidence):
        yield from ((plans, None) for plans in detach.along(history, [x[:1] for x in reads]))
    points = [
        *insertion.after_update(evidence, use.time),
        *insertion.block_ends(evidence, use.time),
        *insertion.before_step(evidence, use.execution),
        *insertion.after_yield(evidence, use.execution),
    ]
    for point, held in _with_carriers(evidence, dict.fromkeys(points)):
        calls = reset.by_method(evidence, point, held, cutting=True)
        yield from (
            (x, point) for x in chain(calls, assignments.by_statement(history, point, held))
        )
    yield from ((plans, None) for plans in detach.along(history, reads))


def _is_copy(store: Store) -> bool:
    """`previous = output`"""
    expression = stored_expression(store)
    return expression is not None and not isinstance(expression, ast.Call)


def _is_blended(evidence: ReuseEvidence) -> bool:
    """`mean = 0.9 * mean + 0.1 * new` reads best with the cut in place."""
    return not insertion.is_conditional(evidence.earlier) and all(
        use.consumer
        and use.consumer.operation in ("mul", "cat")
        and (hop := evidence.carrier(use, evidence.earlier.time))
        and hop.store
        and hop.store.execution.syntax is use.execution.syntax
        for use in evidence.later_uses
    )


def resets(evidence: ReuseEvidence) -> Iterator[Repair]:
    points = restart_points(evidence, evidence.first_use.execution, evidence.first_use.time)
    for point, held in _with_carriers(evidence, points):
        methods = reset.by_method(evidence, point, held, cutting=False)
        calls: Iterator[Draft] = ((plans, []) for plans in methods)
        for plans, obligations in chain(calls, reset.by_first_value(evidence, point, held)):
            yield Repair(
                f"reset {evidence.name} once per backward",
                "each batch starts from the first state, and nothing carries over",
                plans,
                [
                    *obligations,
                    *_is_in_place(evidence, point),
                    placement.waits_for_the_backward(evidence, point),
                    placement.serves_only_training(evidence, point),
                    placement.is_unread(evidence, point, held, evidence.name),
                ],
                older_than_the_step(evidence),
            )


def restart_points(evidence: ReuseEvidence, use: Execution, time: int) -> list[InsertionPoint]:
    return [*insertion.before_step(evidence, use), *insertion.block_ends(evidence, time)]


def _with_carriers(
    evidence: ReuseEvidence, points: Iterable[InsertionPoint]
) -> Iterator[tuple[InsertionPoint, list[Hop]]]:
    for point in points:
        held = carriers_at(evidence, point.time)
        if not holders.is_wrapped_at_times(evidence, point, held):
            yield point, held

"""Puts two backwards before both of their steps, where each step then gets the same gradient."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.events import Event, Update, Zeroing
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward, Leaf
from autofix_backward.queries.effects import blocks, gradients
from autofix_backward.queries.mistakes.retention import FLAG
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.backwards import flags, together
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Obligation, Repair, none_of
from autofix_backward.syntax.calls import callee
from autofix_codemods.plans import Repeat, Replace

# For each step and weight: the backwards whose gradient it applies.
_Applied = dict[tuple[int, Leaf], frozenset[Backward]]


def repairs(evidence: ReuseEvidence) -> Iterator[Repair]:
    first, second = evidence.earlier, evidence.backward
    if not evidence.update or evidence.repeats or first.returns or second.returns:
        return
    executions = evidence.trace.executions
    block = [x for x in executions if x.parent is first.execution.parent and x.is_statement]
    if first.execution not in block or second.execution not in block:
        return
    events = {x: [e for e in evidence.trace.events if x.covers(e.time)] for x in block}
    start, end = block.index(first.execution), block.index(second.execution)
    while start and _are_all(events[block[start - 1]], Zeroing):
        start -= 1
    span = block[start : end + 1]
    inner = block[block.index(first.execution) + 1 : end]
    steps = [each for each in inner if _are_all(events[each], Update)]
    clears = [each for each in inner if _are_all(events[each], Zeroing)]
    if not steps or any(events[each] for each in inner if each not in steps + clears):
        return
    updates = [event for each in steps for event in events[each]]
    if _sees_new_weights(evidence, steps[0].start, second.time, updates):
        return
    own = [each for each in clears if each.start > steps[-1].start]
    late = [each for each in inner if each in steps + clears and each.start >= steps[0].start]
    below = InsertionPoint(second.execution, "after")
    options = [(steps, below, first), (late, below, first)]
    made = max(node.time for node in evidence.graph)
    if made < span[0].start:
        options.append(([*own, second.execution], InsertionPoint(span[0], "before"), second))
    for moved, point, first_to_run in options:
        if _trains_the_same(evidence, moved, point):
            yield from _repair(
                evidence, span, [*steps, *clears, *span[:1]], moved, point, first_to_run
            )


def _are_all(events: Sequence[Event], kind: type[Update | Zeroing]) -> bool:
    return bool(events) and all(isinstance(e, kind) and e.leaves is not None for e in events)


def _sees_new_weights(
    evidence: ReuseEvidence, since: int, until: int, steps: Sequence[Event]
) -> bool:
    """A forward after the step would run before it."""
    stepped = {leaf for each in steps if isinstance(each, Update) for leaf in each.leaves or ()}
    later = (node for node in evidence.trace.nodes if since < node.time < until)
    return any(not stepped.isdisjoint(node.leaves) for node in later)


def _trains_the_same(
    evidence: ReuseEvidence, moved: Sequence[Execution], point: InsertionPoint
) -> bool:
    """In every pass of the run, since a gradient may be left over for the next one."""
    events, history = evidence.trace.events, evidence.history
    places = point.times(history)
    times: dict[int, int] = {}
    for statement in moved:
        executions = history.executions(statement.syntax)
        if len(executions) != len(places):
            return False
        for execution, place in zip(executions, places, strict=True):
            times.update((each.time, place) for each in events if execution.covers(each.time))
    order = sorted(events, key=lambda each: (times.get(each.time, each.time), each.time))
    before = _applied(evidence, events)
    return before is not None and before == _applied(evidence, order)


def _applied(evidence: ReuseEvidence, events: Sequence[Event]) -> _Applied | None:
    held: dict[Leaf, frozenset[Backward]] = {}
    applied: _Applied = {}
    for event in events:
        if isinstance(event, Backward):
            if event.inputs is not None:
                return None
            for leaf in evidence.lifetimes.leaves_of(event):
                held[leaf] = held.get(leaf, frozenset()) | {event}
        elif isinstance(event, Update | Zeroing):
            if event.leaves is None:
                return None
            for leaf in held.keys() & event.leaves:
                if isinstance(event, Zeroing):
                    del held[leaf]
                else:
                    applied[event.time, leaf] = held[leaf]
        elif event.leaf in held:
            applied[event.time, event.leaf] = held[event.leaf]
    return applied


def _repair(
    evidence: ReuseEvidence,
    span: list[Execution],
    optimizer_calls: Sequence[Execution],
    moved: Sequence[Execution],
    point: InsertionPoint,
    first_to_run: Backward,
) -> Iterator[Repair]:
    code, source = blocks.statements_from(span[0], span[-1]), point.execution.source
    if code is None or not all(callee(x.expression) for x in moved):
        return
    plans = [point.repeating(each, move=True) for each in moved]
    if not first_to_run.retains and evidence.earlier in evidence.backwards:
        call = backward_location(first_to_run)
        if first_to_run.execution not in moved:
            plans += flags.set_flag(evidence.run, first_to_run, FLAG, "True")
        elif call.text.endswith("()"):
            flagged = Replace(call.range, f"{call.text[:-1]}{FLAG}=True)")
            move = Repeat(locate(first_to_run.execution).range, point.anchor, True, (), (flagged,))
            plans[-1] = source, move
    plain = {each.expression for each in optimizer_calls}
    leaves = evidence.lifetimes.leaves_of(evidence.earlier, evidence.backward)
    found = gradients.touches(evidence.run, leaves, span[0].start, span[-1].end)
    others = [each.place for each in found if each.syntax not in plain]
    settled = {each.syntax for each in optimizer_calls} | {evidence.earlier.execution.syntax}
    ours = settled | {span[-1].syntax}
    others += [locate(x) for x in span if x.syntax not in ours and _may_read_weights(evidence, x)]
    others += [place for x in span if x.syntax not in settled for place in _unseen(evidence, x)]
    runs_through = blocks.runs_through(point.execution.frame, code)
    yield Repair(
        "call both backwards before both steps",
        "each step applies the gradient that it did, taken at the weights of the forward",
        plans,
        [
            Obligation(runs_through, "both backwards always run"),
            none_of(others, "does not depend on the order of the steps"),
            together.has_no_hooks(evidence),
            together.counts_once(evidence),
        ],
        lambda backward, _: backward.site in (evidence.earlier.site, evidence.backward.site),
    )


def _unseen(evidence: ReuseEvidence, execution: Execution) -> Iterator[Location]:
    """The calls that leave no node to show which weights they read, such as `bias.item()`."""
    seen = {node.site for node in evidence.graph} | {evidence.backward.site}
    for each in ast.walk(execution.syntax):
        if isinstance(each, ast.Call) and each not in seen:
            yield locate(execution, each)


def _may_read_weights(evidence: ReuseEvidence, execution: Execution) -> bool:
    """Without a graph to show which: under `no_grad`, or in a branch that was not taken."""
    return not isinstance(execution.syntax, ast.Assign) or not any(
        execution.covers(node.time) for node in evidence.graph
    )

"""Where a statement of an update can go, and what moves with it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.values import Value
from autofix_backward.queries.effects.gradients import value_of
from autofix_backward.queries.order.guards import apart, guards, in_one_pass
from autofix_backward.queries.order.timelines import Act, Action, Timeline
from autofix_backward.queries.places import Location, body_of
from autofix_backward.queries.run import Run
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Plans, Repair, regroups, unproved
from autofix_backward.syntax.names import names_read, writes
from autofix_backward.syntax.scanning import statements_in

_CHANGES = (
    "you want this: it changes what the program learns, and may call for another learning rate"
)


def reordering(title: str, meaning: str, plans: Plans) -> Repair:
    return Repair(title, meaning, plans, [unproved(_CHANGES)], regroups)


def whole(action: Action) -> list[Execution]:
    """Its statement; then each guard, loop and call of a helper that is there only for that."""
    found = [action.execution]
    for outer in action.execution.outwards():
        inner = found[-1]
        if outer is inner or outer.is_pass:
            continue
        is_call = outer.frame is not inner.frame
        body = body_of(inner.frame) if is_call else getattr(outer.syntax, "body", [])
        code = [each for each in body if not _is_docstring(each)]
        is_wrapper = isinstance(outer.syntax, ast.Expr if is_call else ast.If | ast.For | ast.With)
        if not is_wrapper or code != [inner.syntax] or getattr(outer.syntax, "orelse", None):
            break
        found.append(outer)
    return found


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def beside(
    action: Action, other: Action, side: Literal["before", "after"]
) -> Iterator[InsertionPoint]:
    """Next to the statements that hold the action and not the other, outermost first."""
    for execution in reversed(apart(action, other) or [action.execution]):
        if execution.is_statement and not (side == "after" and _returns(execution)):
            yield InsertionPoint(execution, side)


def _returns(execution: Execution) -> bool:
    return isinstance(execution.syntax, ast.Return)


def after(timeline: Timeline, action: Action, *acts: Act) -> Iterator[InsertionPoint]:
    """Below the action and those of these kinds that follow in its block, innermost first."""
    end = timeline.after(action, Act.FILL, Act.CLEAR)
    later = timeline.between(action.time, end.time if end else FOREVER, *acts)
    for execution in action.execution.outwards():
        if execution.is_pass and not _walks_weights(timeline, execution):
            return
        if execution.is_statement and not _returns(execution):
            around = (x for each in later for x in each.execution.outwards() if x.is_statement)
            last = [execution, *(each for each in around if each.is_beside(execution))][-1]
            if not _returns(last):
                yield InsertionPoint(last, "after")


def _walks_weights(timeline: Timeline, loop: Execution) -> bool:
    return not any(loop.covers(each.time) for each in timeline.all(Act.FILL))


def for_clearing(timeline: Timeline, fill: Action, step: Action) -> Iterator[InsertionPoint]:
    """Before the first backward, if that runs once for each step; or else after the step."""
    if in_one_pass(step, fill) and not guards(step, fill):
        points = beside(fill, step, "before")
        yield from takewhile(lambda point: not _in_inner_loop(point.execution, step), points)
    yield from after(timeline, step, Act.READ, Act.CLIP)


def _in_inner_loop(execution: Execution, step: Action) -> bool:
    return any(not each.covers(step.time) for each in execution.passes())


def name_at(run: Run, value: Value | None, written: Location, point: InsertionPoint) -> str | None:
    """What the value is called at that point: as it is written elsewhere, if that means it too."""
    if isinstance(written.syntax, ast.expr) and value is not None:
        if value_of(run, point.execution, written.syntax, point.time) is value:
            return written.text
    path = run.history.names(point.execution.frame, point.time).get(value) if value else None
    return path.text if path and not path.each else None


def moving(run: Run, execution: Execution, point: InsertionPoint) -> Plans:
    """Nothing, where its names would mean something else there."""
    is_near = execution.frame is point.execution.frame
    fits = _passes_no_use(execution, point) if is_near else _has_same_names(run, execution, point)
    is_new_place = execution is not point.execution
    return [point.repeating(execution, move=True)] if fits and is_new_place else []


def _has_same_names(run: Run, execution: Execution, point: InsertionPoint) -> bool:
    def values(at: Execution, time: int) -> list[list[Value]]:
        names = sorted(names_read(execution.syntax))
        return [run.history.variables(at.frame, [name], time) for name in names]

    is_closed = execution.source is point.execution.source and not writes(execution.syntax)
    return is_closed and values(execution, execution.start) == values(point.execution, point.time)


def _passes_no_use(execution: Execution, point: InsertionPoint) -> bool:
    moved, anchor = execution.syntax, point.execution.syntax
    line = anchor.lineno - 0.5 if point.side == "before" else (anchor.end_lineno or 0) + 0.5
    for each in statements_in(body_of(execution.frame), nested=False):
        if hasattr(each, "body"):
            continue
        if line < each.lineno < moved.lineno and writes(each) & names_read(moved):
            return False
        if (moved.end_lineno or 0) < each.lineno < line and writes(moved) & names_read(each):
            return False
    return True

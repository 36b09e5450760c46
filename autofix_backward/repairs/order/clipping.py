"""Lets a clip act on the true gradient that the step applies."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.findings import quoted
from autofix_backward.queries.order.clips import Clip
from autofix_backward.queries.order.guards import guards
from autofix_backward.queries.order.steps import optimizer_at, receiver, scaler_of
from autofix_backward.queries.order.timelines import Act
from autofix_backward.queries.places import locate
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.order.statements import moving, name_at, reordering, whole
from autofix_backward.repairs.repair import Repair

_LIMITS = "the clip then limits the gradient that the step applies"
_TRUE_SIZE = "the limit then holds for the gradient's true size, and the steps grow"


def _before_step(found: Clip) -> Iterator[InsertionPoint]:
    """Inside the step's condition, and before the other steps that follow the same backward."""
    timeline, _, fill, step = found
    first = timeline.next_step(fill) or step
    anchor = first if first.execution.is_beside(step.execution) else step
    for each in anchor.execution.outwards():
        if each.is_statement and not each.covers(fill.time):
            yield InsertionPoint(each, "before")


def clip_in_time(found: Clip) -> Iterator[Repair]:
    parts = whole(found.clip)
    if len(guards(found.clip, found.step)) > sum(isinstance(x.syntax, ast.If) for x in parts):
        return  # It shares its condition with other statements.
    for point in _before_step(found):
        if plans := moving(found.timeline.run, parts[-1], point):
            yield reordering("move the clip between the backward and the step", _LIMITS, plans)


def _unscaling(found: Clip, point: InsertionPoint) -> str | None:
    run, step = found.timeline.run, found.step
    given = [
        (scaler_of(run.trace, step.site), locate(step.execution, receiver(step.site))),
        (step.by, locate(step.execution, optimizer_at(run.trace, step.site))),
    ]
    is_near = point.execution.frame is step.execution.frame
    scaler, optimizer = (at.text if is_near else name_at(run, x, at, point) for x, at in given)
    return f"{scaler}.unscale_({optimizer})" if scaler and optimizer else None


def unscale_first(found: Clip) -> Iterator[Repair]:
    """A second `unscale_` before the step raises, so it must run once, and after every backward."""
    timeline, clip, fill, step = found
    run = timeline.run
    late = timeline.between(clip.time, step.time, Act.UNSCALE)
    if guards(step, clip) and not late:
        for point in _before_step(found):
            if statement := _unscaling(found, point):
                if plans := moving(run, whole(clip)[-1], point):
                    title = f"move the clip to the step, after {quoted(statement)}"
                    yield reordering(title, _TRUE_SIZE, [point.inserting(statement), *plans])
        return
    clips = {each.site for each in timeline.between(fill.time, step.time, Act.CLIP)}
    around = [x for x in clip.execution.outwards() if not x.covers(fill.time) and x.is_statement]
    once = [x for x in around if all(loop.covers(fill.time) for loop in x.passes())]
    shared = [each for each in once if not each.covers(step.time)]
    for execution in reversed(shared) if len(clips) > 1 or late else shared:
        point = InsertionPoint(execution, "before")
        if late:
            plans = moving(run, whole(late[0])[-1], point)
            yield reordering(f"move {late[0].location.quoted} before the clip", _TRUE_SIZE, plans)
        elif statement := _unscaling(found, point):
            title = f"add {quoted(statement)} before the clip"
            yield reordering(title, _TRUE_SIZE, [point.inserting(statement)])

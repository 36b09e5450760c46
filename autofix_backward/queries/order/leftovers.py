"""Steps that apply more than their own gradient: an earlier step's, or another network's."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from autofix_backward.facts.executions import FOREVER, Execution, Frame
from autofix_backward.facts.graph import UNSEEN, Leaf
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.libraries.torch.optimizers import leaves_of
from autofix_backward.queries import gaps
from autofix_backward.queries.order.guards import guards
from autofix_backward.queries.order.timelines import Act, Action, Timeline, is_for
from autofix_backward.queries.order.unseen import CLEARS, Unseen
from autofix_backward.queries.places import body_of, frames
from autofix_backward.queries.run import Run


class Leftover(NamedTuple):
    timeline: Timeline
    earlier: Action  # The step that has used the gradient, or the backward that has left it.
    fill: Action  # The first backward that is meant for the step.
    step: Action
    caller_of: Frame | None = None  # The two are in separate calls from code that is out of sight.


def reused(timeline: Timeline, unseen: Unseen) -> Iterator[Leftover]:
    """Two steps with a backward between them, and nothing that clears."""
    for step in timeline.all(Act.STEP):
        earlier = timeline.before(step, Act.STEP, Act.CLEAR)
        if not (earlier and earlier.act is Act.STEP and _has_gradient(timeline, earlier)):
            continue
        fill = _own_fill(timeline, earlier.time, step)
        if fill and not unseen.may(CLEARS, timeline, earlier.time - 1, step.time):
            call = _entry_call(timeline, step)
            if call is _entry_call(timeline, earlier):
                yield Leftover(timeline, earlier, fill, step)
            elif _is_whole_update(timeline, fill, unseen):
                yield Leftover(timeline, earlier, fill, step, call)


def never_cleared(timeline: Timeline, unseen: Unseen) -> Iterator[Leftover]:
    """An update that the run shows only once, in a loop or in a function that is called again."""
    steps = timeline.all(Act.STEP)
    fill = _own_fill(timeline, 0, steps[0]) if len(steps) == 1 else None
    if not (fill and steps[0].by) or timeline.run.trace.gave_up:
        return
    step, call = steps[0], _entry_call(timeline, steps[0])
    if loop := _repeating(timeline.run, step):
        since, until, call = loop.start, loop.end, None
    elif call and _is_called_again(timeline.run, step, call):
        since, until = call.start, FOREVER
    else:
        return
    if since < fill.time and (not call or _is_whole_update(timeline, fill, unseen)):
        is_cleared = timeline.between(since, until, Act.CLEAR)
        if not (is_cleared or unseen.may(CLEARS, timeline, since, until)):
            yield Leftover(timeline, step, fill, step, call)


def _repeating(run: Run, step: Action) -> Execution | None:
    """The loop around it, if only a `continue` has kept its other passes from stepping."""
    own = step.execution.innermost_pass
    loop = own.parent if own and isinstance(own.syntax, ast.For | ast.While) else None
    if loop is None or guards(step, step._replace(time=own.start if own else 0)):
        return None
    inside = run.history.started(loop.start, loop.end)
    skips = any(isinstance(each.syntax, ast.Continue) for each in inside)
    is_made_here = any(x.value is step.by and loop.covers(x.time) for x in run.trace.stores)
    return loop if skips and not is_made_here else None


def _is_called_again(run: Run, step: Action, call: Frame) -> bool:
    """All of it has run, it has no training loop, and the optimizer outlives it."""
    first = body_of(call)[0]
    is_whole = any(each.syntax is first for each in run.trace.executions)
    kept = gaps.within_reach(run, call.scope.arguments.values(), call.start)
    return is_whole and step.by in kept and not run.trace.has_training_loop


def inherited(timeline: Timeline, unseen: Unseen) -> Iterator[Leftover]:
    """A backward for another optimizer has passed through these weights since they were cleared."""
    for step in timeline.all(Act.STEP):
        start = timeline.before(step, Act.STEP, Act.CLEAR)
        fills = timeline.between(start.time if start else 0, step.time, Act.FILL)
        foreign = [each for each in fills if _is_anothers(timeline, each, step)]
        own = _own_fill(timeline, foreign[-1].time, step) if foreign else None
        if own and not unseen.may(CLEARS, timeline, foreign[-1].time, step.time):
            call = _entry_call(timeline, step)
            is_one_call = call is _entry_call(timeline, foreign[-1])
            if is_one_call or _is_whole_update(timeline, own, unseen):
                yield Leftover(timeline, foreign[-1], own, step, None if is_one_call else call)


def _has_gradient(timeline: Timeline, step: Action) -> bool:
    last = timeline.before(step, Act.FILL, Act.CLEAR)
    return last is not None and last.act is Act.FILL


def _own_fill(timeline: Timeline, since: int, step: Action) -> Action | None:
    fills = timeline.between(since, step.time, Act.FILL)
    return next((each for each in fills if not _is_anothers(timeline, each, step)), None)


def _is_anothers(timeline: Timeline, fill: Action, step: Action) -> bool:
    """A trunk below two heads rightly collects both gradients; a critic above an actor does not."""
    other = timeline.next_step(fill)
    if not (other and other.by) or other.by is step.by or is_for(timeline, other.by):
        return False
    later = timeline.between(other.time, step.time, Act.FILL)
    theirs = set(leaves_of(other.by) or ())
    if not later or _place(later[-1]) == _place(fill):
        return False  # One loss trains both, at two rates.
    # Networks that feed each other, as an encoder and a decoder do, share their losses.
    return _lies_above(timeline, fill, theirs) != _lies_above(timeline, later[-1], theirs, True)


def _place(fill: Action) -> object:
    return fill.backward and fill.backward.place


def _lies_above(timeline: Timeline, fill: Action, theirs: set[Leaf], swapped: bool = False) -> bool:
    """Whether the gradient goes through these weights on its way to the others'; or the reverse."""
    assert fill.backward
    upper, lower = (theirs, timeline.leaves) if swapped else (timeline.leaves, theirs)
    lifetimes = timeline.run.lifetimes
    nodes = (x for x in lifetimes.executed[fill.backward] if not upper.isdisjoint(x.leaves))
    return not lifetimes.leaves(lifetimes.behind(nodes)).isdisjoint(lower)


def _entry_call(timeline: Timeline, action: Action) -> Frame | None:
    """The call that it happens in, from a caller that is out of sight."""
    calls = [each for each in frames(action.execution) if each.function]
    return calls[-1] if calls and timeline.run.start != MAIN else None


def _is_whole_update(timeline: Timeline, fill: Action, unseen: Unseen) -> bool:
    """It makes its own loss, and its file offers a caller no function that clears."""
    assert fill.backward
    run, source = timeline.run, fill.execution.source
    is_given = all(node.operation == UNSEEN for node in run.lifetimes.executed[fill.backward])
    others = (each.syntax for each in unseen.helpers(CLEARS) if each.source is source)
    return not is_given and all(each in run.trace.entered for each in others)

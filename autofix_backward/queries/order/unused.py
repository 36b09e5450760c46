"""Gradients that no step applies: they are cleared first, they come too late, or nothing steps."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.events import GradientRead
from autofix_backward.facts.executions import FOREVER
from autofix_backward.facts.graph import Backward
from autofix_backward.facts.values import Value
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.libraries.torch.optimizers import leaves_of
from autofix_backward.queries.effects.duplicates import unscaled
from autofix_backward.queries.order.guards import apart, guards, in_one_pass, is_regular
from autofix_backward.queries.order.steps import may_be_optimizer, receiver
from autofix_backward.queries.order.timelines import Act, Action, Timeline, is_for, reached_by
from autofix_backward.queries.order.unseen import FILLS, READS, STEPS, Unseen
from autofix_backward.queries.places import is_timed
from autofix_backward.queries.run import Run
from autofix_backward.syntax.scanning import statements_in

_HOOK = re.compile(r"register_(?:\w*(?:backward|grad)\w*_)?hook\(")
_PARTS = re.compile(r"chunk|split|micro|accum")


class Discarded(NamedTuple):
    timeline: Timeline
    fill: Action
    clear: Action
    step: Action
    is_all: bool  # The step is left with no gradient.


class Unstepped(NamedTuple):
    timeline: Timeline
    fill: Action
    optimizer: Value
    name: str
    clear: Action | None
    mistaken: Action | None  # A step of another optimizer that stands in the missing one's place.


def applied(timelines: Sequence[Timeline]) -> set[int]:
    """The times of the backwards of which some step uses a part."""
    return {
        fill.time
        for timeline in timelines
        for fill in timeline.all(Act.FILL)
        if (end := timeline.after(fill, Act.STEP, Act.CLEAR)) and end.act is Act.STEP
    }


def cleared_early(timeline: Timeline, unseen: Unseen, used: set[int]) -> Iterator[Discarded]:
    """The clearing comes between a backward and the step that it is for."""
    for clear in timeline.all(Act.CLEAR):
        fill = timeline.before(clear, Act.FILL, Act.CLEAR, Act.STEP)
        step = timeline.after(clear, Act.STEP)
        if not (fill and fill.act is Act.FILL and step and is_regular(clear, fill)):
            continue
        if "grad" not in ast.unparse(clear.site):
            continue  # A framework clears before its own backward, so the other is one too many.
        if again := timeline.between(clear.time, step.time, Act.FILL):
            # To clear one part, and step the rest, keeps a loss away from that part on purpose.
            is_term = fill.time not in used and _adds_up(timeline, fill, again[0], step)
            is_lost = _is_unobserved(timeline, unseen, fill, clear, step) and (
                is_term or _accumulates(fill, clear, again, step)
            )
        else:
            is_its_own = fill.time not in used or not _fills_beside(timeline, step, step.time)
            is_lost = is_its_own and in_one_pass(step, clear) and _is_empty(timeline, unseen, step)
            is_lost = (
                is_lost and in_one_pass(step, fill) and not _is_read(timeline.run, fill, clear)
            )
        if is_lost:
            yield Discarded(timeline, _first_fill(timeline, fill), clear, step, not again)


def _first_fill(timeline: Timeline, last: Action) -> Action:
    """Of those that add up to one gradient."""
    ends = [*timeline.all(Act.CLEAR), *timeline.steps]
    since = max((each.time for each in ends if each.time < last.time), default=0)
    return timeline.between(since, FOREVER, Act.FILL)[0]


def _is_read(run: Run, fill: Action, until: Action) -> bool:
    """Any gradient: the backward may be for an input's."""
    return any(not x.only_tests for x in run.history.events(GradientRead, fill.time, until.time))


def _is_unobserved(
    timeline: Timeline, unseen: Unseen, fill: Action, clear: Action, step: Action
) -> bool:
    """Nothing else is what the backward is for, and no other clearing starts the update afresh."""
    run = timeline.run
    return (
        not any(fill.time < each.time < clear.time for each in timeline.steps)
        and not _is_read(run, fill, clear)
        and all(x.site is clear.site for x in timeline.between(clear.time, step.time, Act.CLEAR))
        and not any(_HOOK.search(module.source.code) for module in run.modules)
        and not unseen.may(READS, timeline, fill.time, clear.time)
    )


def _accumulates(fill: Action, clear: Action, again: Sequence[Action], step: Action) -> bool:
    """Every pass of a loop has the backward, and the step is for several passes."""
    first, second = fill.execution.innermost_pass, again[0].execution.innermost_pass
    if not (first and second) or first is second or first.parent is not second.parent:
        return False
    conditions = guards(step, again[-1])
    is_after_loop = not any(each is first.parent for each in step.execution.outwards())
    return (
        (first.covers(clear.time) or second.covers(clear.time))
        and any(each.site is fill.site for each in again)
        and is_regular(step, again[-1])
        and in_one_pass(step, again[-1])
        and (bool(conditions) or is_after_loop)
    )


def _adds_up(timeline: Timeline, fill: Action, second: Action, step: Action) -> bool:
    """Two losses of one pass, and the first reaches nothing that the step does not train."""
    held = set(leaves_of(step.by) or ()) if step.by else set()
    return (
        bool(timeline.leaves)
        and in_one_pass(fill, step)
        and in_one_pass(step, fill)
        and not guards(step, second)
        and reached_by(timeline.run, fill) <= held
    )


def _is_empty(timeline: Timeline, unseen: Unseen, step: Action) -> bool:
    """No backward at all has run since the clearing: the run may have lost track of a graph."""
    clear = timeline.before(step, Act.CLEAR)
    since = clear.time if clear else 0
    backwards = timeline.run.history.events(Backward, since, step.time)
    return not backwards and not unseen.may(FILLS, timeline, since or _start(step), step.time)


def _start(action: Action) -> int:
    loop = action.execution.innermost_pass
    return loop.start if loop else action.execution.frame.start


def _fills_beside(timeline: Timeline, step: Action, since: int) -> list[Action]:
    """Those after that time, in the step's pass."""
    return [x for x in timeline.between(since, FOREVER, Act.FILL) if in_one_pass(step, x)]


def stepped_early(timeline: Timeline, unseen: Unseen, used: set[int]) -> Iterator[Discarded]:
    """The step finds no gradient, and the backward that follows it is cleared before the next."""
    for step in timeline.all(Act.STEP):
        fills = _fills_beside(timeline, step, 0)
        earlier = [each for each in fills if each.time < step.time]
        fill = next((each for each in fills if each.time > step.time), None)
        if not fill or any(x.time not in used for x in earlier) or (earlier and fill.time in used):
            continue
        clear = timeline.after(fill, Act.CLEAR, Act.STEP) or timeline.before(step, Act.CLEAR)
        alike = (each for each in timeline.all(Act.STEP) if each.site is step.site)
        if clear and clear.act is Act.CLEAR and all(_is_empty(timeline, unseen, x) for x in alike):
            if clear.time > fill.time or in_one_pass(clear, step):
                yield Discarded(timeline, fill, clear, step, True)


def never_stepped(timeline: Timeline, unseen: Unseen) -> Iterator[Unstepped]:
    """A loop fills the gradients of an optimizer's parameters, and nothing takes them."""
    run = timeline.run
    if timeline.all(Act.STEP, Act.READ) or not run.trace.has_training_loop or run.trace.gave_up:
        return
    clears = timeline.all(Act.CLEAR)
    clear = next((each for each in clears if may_be_optimizer(each.by, receiver(each.site))), None)
    fills = [each for each in timeline.all(Act.FILL) if not is_timed(each.execution)]
    later = [each for each in fills if not clear or each.time > clear.time]
    if len(fills) < 2 or not later or run.history.events(GradientRead):
        return
    fill = later[0]
    found = (clear.by, ast.unparse(receiver(clear.site) or clear.site)) if clear else None
    optimizer, name = found or _holder(timeline, fill)
    if optimizer and not _may_step_elsewhere(run, name):
        if not unseen.may(STEPS, timeline, fills[0].time, FOREVER):
            yield Unstepped(timeline, fill, optimizer, name, clear, _mistaken(timeline, fill))


def _holder(timeline: Timeline, fill: Action) -> tuple[Value | None, str]:
    """The optimizer of a script that steps none."""
    run = timeline.run
    names = run.history.names(fill.execution.frame, fill.time)
    for group in () if timeline.steps or run.start != MAIN else run.trace.parameter_groups:
        if is_for(timeline, group.optimizer) and group.optimizer in names:
            return group.optimizer, names[group.optimizer].text
    return None, ""


def _may_step_elsewhere(run: Run, name: str) -> bool:
    """Whether a statement that the run has left out steps something of that name."""
    last = re.escape(re.findall(r"\w+", re.sub(r"\[.*\]", "", name))[-1])
    mention = re.compile(rf"\b{last}(\[.*\])?\.\w*step\b|step\([\w.=]*\b{last}\b")
    ran = {each.syntax for each in run.trace.executions}
    return any(
        mention.search(ast.unparse(statement))
        for module in run.modules
        if mention.search(module.source.code)
        for statement in statements_in(module.source.tree.body)
        if not hasattr(statement, "body") and statement not in ran
    )


def _mistaken(timeline: Timeline, fill: Action) -> Action | None:
    step = timeline.next_step(fill)
    if step is None or not in_one_pass(step, fill) or apart(step, fill)[1:]:
        return None
    has_another = any(x.by is step.by and x.site is not step.site for x in timeline.steps)
    return step if step.by and has_another else None


def is_below_loop(found: Discarded) -> bool:
    loop = found.fill.execution.innermost_pass
    return bool(loop and loop.parent and not loop.parent.covers(found.step.time))


def is_share(fill: Action) -> bool:
    """The loss is divided, or the loop is over the parts of one batch."""
    assert fill.backward
    last = [unscaled(root) for _, root in fill.backward.roots]
    loops = fill.execution.passes()
    over = ast.unparse(getattr(loops[0].syntax, "iter", ast.Pass()))
    return len(loops) > 2 or any("div" in x.operation for x in last) or bool(_PARTS.search(over))

"""A step applies the gradients of earlier steps again."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.order import leftovers
from autofix_backward.queries.order.leftovers import Leftover
from autofix_backward.queries.order.timelines import Act
from autofix_backward.repairs.order import clearing
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.order.description import (
    all_timelines,
    assumed,
    describe,
    is_part_of_reuse,
)


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for timeline, unseen in all_timelines(program):
        found = {x.step.site: x for x in reversed([*leftovers.reused(timeline, unseen)])}
        for each in found.values() or leftovers.never_cleared(timeline, unseen):
            if not is_part_of_reuse(program, each):
                yield _diagnosis(rule, program, each)


def _diagnosis(rule: Rule, program: Program, found: Leftover) -> Diagnosis:
    timeline, earlier, fill, step, caller_of = found
    where = step.seen_from(fill)
    story = [(fill.location, "adds to the gradients that the last step has used")]
    if earlier.site is not step.site:
        story.insert(0, (earlier.seen_from(fill), "applies the gradients, and leaves them"))
    elif (clear := timeline.before(earlier, Act.CLEAR)) and clear.execution.passes():
        story.insert(0, (clear.seen_from(fill), "clears them, but not for every step"))
    return describe(
        rule,
        program,
        timeline,
        where,
        f"nothing clears the gradients before {where.quoted} applies them again",
        [*story, (where, "applies the old gradients with the new one")],
        "call `zero_grad()` once for each step",
        lambda: [clearing.clear_leftovers(found)],
        assumed(timeline, step, caller_of),
    )

"""A step includes what another network's backward has left."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.order import leftovers
from autofix_backward.queries.order.leftovers import Leftover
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
        for found in leftovers.inherited(timeline, unseen):
            if not is_part_of_reuse(program, found):
                yield _diagnosis(rule, program, found)


def _diagnosis(rule: Rule, program: Program, found: Leftover) -> Diagnosis:
    timeline, foreign, fill, step, caller_of = found
    where, other = step.seen_from(fill), foreign.seen_from(fill)
    return describe(
        rule,
        program,
        timeline,
        where,
        f"{where.quoted} also applies the gradient of {other.quoted}",
        [
            (other, "is for another optimizer, but fills these gradients too"),
            (fill.location, "adds to what that has left"),
            (where, "applies the sum"),
        ],
        "call this optimizer's `zero_grad()` just before its own backward",
        lambda: [clearing.clear_leftovers(found)],
        assumed(timeline, step, caller_of),
    )

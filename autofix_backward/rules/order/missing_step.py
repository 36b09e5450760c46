"""An optimizer's gradients are computed, and it never steps."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.order import unused
from autofix_backward.queries.order.unused import Unstepped
from autofix_backward.repairs.order import stepping
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.order.description import all_timelines, describe


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for timeline, unseen in all_timelines(program):
        for found in unused.never_stepped(timeline, unseen):
            if not any(found.optimizer is step.by for step in timeline.steps):
                yield _diagnosis(rule, program, found)


def _diagnosis(rule: Rule, program: Program, found: Unstepped) -> Diagnosis:
    timeline, fill, _, name, clear, mistaken = found
    story = [(fill.location, "computes gradients that no step applies")]
    if mistaken:
        story.append((mistaken.location, "steps another optimizer"))
    if clear:
        story.append((clear.location, "clears them"))
    diagnosis = describe(
        rule,
        program,
        timeline,
        (mistaken or fill).location,
        f"`{name}` never steps, so its weights never change",
        story,
        f"call `{name}.step()` after the backward",
        lambda: [stepping.add_step(found)],
    )
    return diagnosis._replace(order=0)  # A step of the wrong optimizer also reuses its gradients.

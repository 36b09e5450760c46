"""Gradients are clipped before the backward, or after the step."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.order import clips
from autofix_backward.queries.order.clips import Clip
from autofix_backward.repairs.order import clipping
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.order.description import all_timelines, describe


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    effective = clips.effective([timeline for timeline, _ in all_timelines(program)])
    for timeline, unseen in all_timelines(program):
        for found in clips.misplaced(timeline, unseen):
            if found.clip.site not in effective:
                yield _diagnosis(rule, program, found)


def _diagnosis(rule: Rule, program: Program, found: Clip) -> Diagnosis:
    timeline, clip, fill, step = found
    is_late, where = clip.time > step.time, clip.seen_from(step)
    story = [
        (fill.seen_from(clip), "computes the gradient"),
        (step.seen_from(clip), "applies it unclipped"),
    ]
    story.insert(2 if is_late else 0, (where, f"comes too {'late' if is_late else 'early'}"))
    when = "after the step" if is_late else "before the backward"
    return describe(
        rule,
        program,
        timeline,
        where,
        f"the gradients are clipped {when}, which has no effect",
        story,
        "clip between the backward and the step; in a framework, use its own setting or hook",
        lambda: [clipping.clip_in_time(found)],
    )

"""Gradients are clipped while they carry a scaler's factor."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.order import clips
from autofix_backward.queries.order.clips import Clip
from autofix_backward.repairs.order import clipping
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.order.description import all_timelines, describe


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for timeline, unseen in all_timelines(program):
        for found in clips.still_scaled(timeline, unseen):
            yield _diagnosis(rule, program, found)


def _diagnosis(rule: Rule, program: Program, found: Clip) -> Diagnosis:
    timeline, clip, fill, step = found
    where = clip.seen_from(step)
    return describe(
        rule,
        program,
        timeline,
        where,
        "the gradients are clipped before `unscale_`, so the updates all but vanish",
        [
            (fill.seen_from(clip), "multiplies the gradients by the scale, 65536 at first"),
            (where, "cuts the scaled gradients down to the limit"),
            (step.seen_from(clip), "applies them divided by the scale"),
        ],
        "call the scaler's `unscale_(optimizer)` once, after the last backward and before the clip",
        lambda: [clipping.unscale_first(found)],
    )

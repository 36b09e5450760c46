"""What the rules on the order of an update share."""

from __future__ import annotations

from collections.abc import Sequence

from autofix_backward.facts.executions import Frame
from autofix_backward.facts.graph import Unknown
from autofix_backward.findings import KNOWN, Assumption, Basis, Kind, Rule, Step
from autofix_backward.queries.order.leftovers import Leftover
from autofix_backward.queries.order.steps import optimizer_at
from autofix_backward.queries.order.timelines import Act, Action, Timeline, timelines
from autofix_backward.queries.order.unseen import Unseen
from autofix_backward.queries.places import Location, locate
from autofix_backward.rules.diagnosis import Diagnosis, Meanings, Program


def paths(program: Program) -> list[tuple[Sequence[Timeline], Unseen]]:
    return [(timelines(run), Unseen(run)) for run in program.paths]


def all_timelines(program: Program) -> list[tuple[Timeline, Unseen]]:
    return [(each, unseen) for own, unseen in program.once(paths) for each in own]


def is_part_of_reuse(program: Program, found: Leftover) -> bool:
    """What is left comes from one of two backwards that share a graph. Their repair comes first."""
    left = found.timeline.before(found.fill, Act.FILL)
    pair = {each.backward.place for each in (left, found.fill) if each and each.backward}
    return len(pair) == 2 and any(
        each.rule.family == "reuse" and pair <= {x.place for x in each.backwards}
        for each in program.found
    )


def describe(
    rule: Rule,
    program: Program,
    timeline: Timeline,
    where: Location,
    message: str,
    story: Sequence[tuple[Location, str]],
    advice: str,
    meanings: Meanings,
    basis: Basis = KNOWN,
) -> Diagnosis:
    """The label is what the story last says of the finding's own place."""
    label = [text for place, text in story if place == where][-1]
    return Diagnosis(
        rule,
        timeline.run,
        program.paths,
        where,
        message,
        label,
        [Step(place.span, text) for place, text in story],
        advice,
        meanings,
        basis,
        backwards=[each.backward for each in timeline.all(Act.FILL) if each.backward],
    )


def assumed(timeline: Timeline, step: Action, caller_of: Frame | None = None) -> Basis:
    texts = []
    if isinstance(step.by, Unknown):
        name = locate(step.execution, optimizer_at(timeline.run.trace, step.site)).quoted
        texts.append((Kind.TYPE, f"{name} steps as torch's optimizers do"))
    if caller_of and caller_of.function:
        name = getattr(caller_of.function.syntax, "name", "")
        texts.append((Kind.CALLER, f"`{name}` is called again, and its caller clears nothing"))
    return frozenset(Assumption(kind, step.location.span, text) for kind, text in texts)

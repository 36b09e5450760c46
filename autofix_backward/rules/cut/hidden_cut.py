"""A cut that raises nothing, as the backward reaches a new leaf or some other weights."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule, Step
from autofix_backward.queries.cut import idle, losses
from autofix_backward.queries.cut.losses import Severed
from autofix_backward.queries.places import locate
from autofix_backward.queries.premises import is_weak
from autofix_backward.queries.reuse import backward_location
from autofix_backward.repairs.reconnect import uncut
from autofix_backward.repairs.repair import unproved
from autofix_backward.rules.cut import description
from autofix_backward.rules.diagnosis import Diagnosis, Program

_LEARNS = "the weights behind the cut are meant to learn: today they do not"


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    found = [
        each for run in program.paths if not run.trace.gave_up for each in idle.hidden_cuts(run)
    ]
    hidden = {each.backward for each in found}
    for each in found:
        is_agreed = losses.everywhere(program.paths, each.backward, hidden)
        if (
            is_agreed
            and losses.is_certain(each, program.paths)
            and not is_weak(losses.unseen_graphs(each.trail))
        ):
            yield _diagnosis(rule, program, each)


def _diagnosis(rule: Rule, program: Program, found: Severed) -> Diagnosis:
    steps = [
        Step(backward_location(found.backward).span, "runs, and gives those weights no gradient")
    ]
    if (made := idle.disguise(found)) and made.syntax is not found.culprit.execution.syntax:
        steps.insert(0, Step(locate(made).span, "makes a new leaf, which only hides the error"))
    message = f"the weights behind {found.location.quoted} never get a gradient"
    meaning = "the weights behind the cut start to learn"
    diagnosis = description.describe(
        rule, program, found, message, steps, lambda: [uncut.repairs(found, program.paths, meaning)]
    )
    return diagnosis._replace(obligations=[unproved(_LEARNS)])

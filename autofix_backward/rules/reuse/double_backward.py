"""One loss is differentiated twice, most often by the user and by a framework."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule, Step
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.backwards import twice
from autofix_backward.repairs.backwards.delete_backward import is_automatic
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    return diagnoses_of(rule, program, {ReuseKind.SAME_LOSS: _same_loss})


def _same_loss(evidence: ReuseEvidence) -> Description:
    deletion = twice.best_deletion(evidence)
    needless, kept = deletion.needless, deletion.kept
    other = kept.framework or "another call"
    does = f"{other} calls backward on it too" if is_automatic(kept) else "differentiates it too"
    label = "differentiates the loss"
    place = deletion.place
    story = [
        Step(place.span, label),
        Step(backward_location(kept).span, does),
    ]
    return Description(
        place,
        f"this loss is differentiated twice: here, and by {other}",
        label,
        story if needless is evidence.earlier else story[::-1],
        deletion.advice,
        lambda: [deletion.repairs()],
    )

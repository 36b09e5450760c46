"""A loss has lost its graph on the way from the weights."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Basis, Rule
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import Severed
from autofix_backward.repairs.reconnect import requires_grad, uncut
from autofix_backward.repairs.repair import Repair
from autofix_backward.rules.cut import description
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for found, basis in description.cut_failures(program):
        if not modes.left_off(found.run, found.culprit):
            yield _diagnosis(rule, program, found, basis)


def _diagnosis(rule: Rule, program: Program, found: Severed, basis: Basis) -> Diagnosis:
    def meanings() -> list[Iterator[Repair]]:
        if updates := list(requires_grad.after_update(found)):
            return [iter(updates)]
        return [uncut.repairs(found, program.paths, "the loss's gradient reaches the weights")]

    message = f"{found.location.quoted} cuts the loss off from the weights, so it has no graph"
    last = [description.raising(found.backward)]
    diagnosis = description.describe(rule, program, found, message, last, meanings)
    return diagnosis._replace(basis=basis, raises=True, error="no_graph")

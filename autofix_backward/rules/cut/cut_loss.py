"""A loss has lost its graph on the way from the weights."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.facts.graph import Backward
from autofix_backward.findings import Basis, Rule
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import Severed
from autofix_backward.queries.reuse import backward_location
from autofix_backward.repairs.backwards import flags
from autofix_backward.repairs.reconnect import requires_grad, uncut
from autofix_backward.repairs.repair import Repair, unproved
from autofix_backward.rules.cut import description
from autofix_backward.rules.cut.description import Failure
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for found, basis in description.cut_failures(program):
        if not modes.left_off(found.run, found.culprit):
            yield _diagnosis(rule, program, found, basis)
    for failure in program.once(description.failures):
        derivative = next(filter(None, (x.derivative_of for x in failure.backward.outputs)), None)
        if derivative and derivative.roots and not (failure.cut or derivative.creates_graph):
            yield _of_a_derivative(rule, program, failure, derivative)


def _of_a_derivative(
    rule: Rule, program: Program, failure: Failure, derivative: Backward
) -> Diagnosis:
    repair = Repair(
        "pass `create_graph=True`",
        "the loss trains the weights through the derivative",
        flags.with_create_graph(failure.run, derivative),
        [unproved("the loss is meant to train through the derivative, and lacks no other term")],
    )
    return Diagnosis(
        rule,
        failure.run,
        program.paths,
        backward_location(derivative),
        "the loss is made from this derivative alone, which has no graph",
        "gives its result without a graph",
        [description.raising(failure.backward)],
        repair.title,
        lambda: [[repair]],
        failure.basis,
        backwards=[failure.backward, derivative],
        raises=True,
        error="no_graph",
    )


def _diagnosis(rule: Rule, program: Program, found: Severed, basis: Basis) -> Diagnosis:
    def meanings() -> list[Iterator[Repair]]:
        if updates := list(requires_grad.after_update(found)):
            return [iter(updates)]
        return [uncut.repairs(found, program.paths, "the loss's gradient reaches the weights")]

    message = f"{found.location.quoted} cuts the loss off from the weights, so it has no graph"
    last = [description.raising(found.backward)]
    diagnosis = description.describe(rule, program, found, message, last, meanings)
    return diagnosis._replace(basis=basis, raises=True, error="no_graph")

"""A term is added to the loss without its graph."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule, Step
from autofix_backward.queries.cut import losses, terms
from autofix_backward.queries.cut.terms import DeadTerm
from autofix_backward.queries.places import locate
from autofix_backward.queries.premises import is_weak
from autofix_backward.repairs.reconnect import uncut
from autofix_backward.repairs.repair import unproved
from autofix_backward.rules.cut import description
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for run in program.paths:
        for term in terms.dead_terms(run):
            if (
                not is_weak(losses.unseen_graphs(term.found.trail))
                and not terms.is_ever_alive(term, program.paths)
                and losses.is_certain(term.found, program.paths)
            ):
                yield _diagnosis(rule, program, term)


def _diagnosis(rule: Rule, program: Program, term: DeadTerm) -> Diagnosis:
    found, addition = term.found, locate(term.addition.execution, term.addition.site)
    added = Step(addition.span, "adds the term's value to the loss, and nothing to the gradient")
    message = f"a term of the loss has no effect on training, because of {found.location.quoted}"
    meaning = "the term's gradient changes what is learned"
    diagnosis = description.describe(
        rule,
        program,
        found,
        message,
        [added],
        lambda: [uncut.repairs(found, program.paths, meaning)],
    )
    learns = unproved("the term is meant to train the weights: today it does not")
    return diagnosis._replace(obligations=[learns])

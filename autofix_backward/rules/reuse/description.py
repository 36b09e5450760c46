"""What the rules on reuse have in common: each describes some kinds of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from autofix_backward.findings import KNOWN, Basis, Rule, Step
from autofix_backward.queries import assumptions
from autofix_backward.queries.mistakes import orphans
from autofix_backward.queries.places import Location, frames, line_of, locate, seen_from
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.repair import Obligation, Repair, unproved
from autofix_backward.rules.diagnosis import Diagnosis, Meanings, Program
from autofix_backward.rules.reuse.classifier import ReuseKind, classified
from autofix_codemods.plans import Replace


class Description(NamedTuple):
    """What a rule says of one reuse."""

    where: Location
    message: str
    label: str
    story: Sequence[Step]
    advice: str
    meanings: Meanings
    basis: Basis = KNOWN  # What the rule's own claim rests on, beyond the reuse itself.


def diagnoses_of(
    rule: Rule, program: Program, kinds: Mapping[ReuseKind, Callable[[ReuseEvidence], Description]]
) -> Iterator[Diagnosis]:
    """Of the program's reuses, those of these kinds."""
    for order, (kind, evidence) in enumerate(program.once(classified)):
        if kind in kinds:
            yield _diagnosis(rule, evidence, kinds[kind](evidence), order)


def _diagnosis(rule: Rule, evidence: ReuseEvidence, said: Description, order: int) -> Diagnosis:
    reached = line_of(backward_location(evidence.backward))
    known = frames(evidence.backward.execution)
    made = {seen_from(node.execution, node.site, known) for node in evidence.nodes}
    made |= {locate(node.execution, node.site) for node in evidence.nodes}
    earlier = [each for each in evidence.backwards if each is not evidence.backward]
    may_change = "you want other numbers: the program may run as it is, and this changes them"
    return Diagnosis(
        rule,
        evidence.run,
        evidence.paths,
        said.where,
        said.message,
        said.label,
        said.story,
        said.advice,
        lambda: _leaving_no_orphan(evidence, said.meanings),
        basis=assumptions.basis(evidence) | said.basis,
        marks=frozenset((line_of(place), reached) for place in made),
        backwards=[*(earlier or [evidence.earlier]), evidence.backward],
        shared=evidence.behind,
        raises=evidence.raises,
        obligations=[Obligation(evidence.keeps_its_numbers, may_change)],
        order=order,
    )


def _leaving_no_orphan(evidence: ReuseEvidence, meanings: Meanings) -> Iterator[Iterator[Repair]]:
    """A repair ends the crash, which may have been the only sign of a slip of a name."""
    idle = [
        unproved(
            f"this loss is meant for {locate(x.execution, x.site).quoted}, whose weights it misses"
        )
        for x in orphans.idle_steps(evidence)
    ]
    unused = [*orphans.unused_inputs(evidence), *orphans.unused_results(evidence)]
    places = [locate(each.execution, each.target) for each in unused]

    def checked(repair: Repair) -> Repair:
        taken_up = {plan.replacement for _, plan in repair.plans if isinstance(plan, Replace)}
        left = (each.quoted for each in places if each.text not in taken_up)
        claims = (f"{name} is meant to train nothing: no backward gets to it" for name in left)
        return repair.owing(*map(unproved, claims), *idle)

    return (map(checked, each) for each in meanings())

"""An optimizer holds one model's parameters, and steps after another's backward."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.places import locate
from autofix_backward.queries.untrained.optimizers import Mismatch, mismatches
from autofix_backward.queries.untrained.strays import Strays
from autofix_backward.repairs.untrained import swap
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.untrained import description


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    paths = program.once(description.strays_of)
    for strays in paths:
        is_explained = any(
            x.run is strays.run and x.rule.family in ("cut", "untrained") for x in program.found
        )
        for found in mismatches(strays, paths) if strays.leaves and not is_explained else ():
            yield _diagnosis(rule, program, strays, found)


def _diagnosis(rule: Rule, program: Program, strays: Strays, found: Mismatch) -> Diagnosis:
    return Diagnosis(
        rule,
        strays.run,
        program.paths,
        locate(found.group.execution, found.group.site),
        "this optimizer is given the wrong weights, and those of its loss are never trained",
        "holds another model's weights",
        description.skipped(found.backward, found.step),
        "give the optimizer the parameters of the model that computes its loss",
        lambda: [swap.repairs(strays, found)],
    )

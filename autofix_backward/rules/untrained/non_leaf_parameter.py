"""A tensor that is meant to learn is computed from the leaf, or converted after it was made."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule, Step
from autofix_backward.queries.places import locate
from autofix_backward.queries.run import Run
from autofix_backward.queries.untrained import non_leaves
from autofix_backward.queries.untrained.non_leaves import NonLeaf
from autofix_backward.repairs.untrained import leaf_last
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.untrained import description


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for strays in program.once(description.strays_of):
        run = strays.run
        found = [*non_leaves.given(run), *non_leaves.converted(run)]
        lost = {each.node for each in found if each.node}
        # The run ends at the optimizer, before any backward can go through that graph.
        program.found[:] = [
            each
            for each in program.found
            if each.run is not run
            or not any(lost.intersection(run.lifetimes.executed[x]) for x in each.backwards)
        ]
        if not any(each.run is run and each.rule.family == "reuse" for each in program.found):
            found += non_leaves.left_out(strays)
        for each in found:
            if program.backs(each.basis):
                yield _diagnosis(rule, program, run, each)


def _diagnosis(rule: Rule, program: Program, run: Run, found: NonLeaf) -> Diagnosis:
    built = locate(found.group.execution, found.group.site).span
    effect = (
        "raises, as it can only train a leaf"
        if found.is_given
        else "does not get it from `parameters()`"
    )
    return Diagnosis(
        rule,
        run,
        program.paths,
        found.value,
        "the optimizer is given a tensor that is no leaf"
        if found.is_given
        else "this parameter is no leaf, so it is never trained",
        "is computed from the tensor that asks for a gradient",
        [Step(built, effect)],
        "scale or convert the tensor first, and then ask for its gradient",
        lambda: [leaf_last.repairs(run, program.paths, found)],
        found.basis,
        raises=found.is_given,
        error="optimized_non_leaf",
        raised_in=found.group.execution,
    )

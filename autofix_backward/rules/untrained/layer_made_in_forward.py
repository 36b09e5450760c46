"""Each call of a module makes a layer anew."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Rule
from autofix_backward.queries.places import locate
from autofix_backward.queries.run import Run
from autofix_backward.queries.untrained.unregistered import MadeAnew, made_anew
from autofix_backward.repairs.untrained import hoist
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.untrained import description


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for strays in program.once(description.strays_of):
        for found in made_anew(strays):
            yield _diagnosis(rule, program, strays.run, found)


def _diagnosis(rule: Rule, program: Program, run: Run, found: MadeAnew) -> Diagnosis:
    return Diagnosis(
        rule,
        run,
        program.paths,
        locate(found.execution),
        f"each forward makes a new `{found.leaves[0].layer}`, which is never trained",
        "starts from fresh weights in every call",
        description.skipped(found.backward, found.step),
        "make the layer once, in `__init__`",
        lambda: [hoist.repairs(found)],
    )

"""A module keeps layers in a plain list or dict, or a weight as a plain tensor."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.facts.containers import Container, Dict
from autofix_backward.findings import Rule
from autofix_backward.queries.places import locate
from autofix_backward.queries.run import Run
from autofix_backward.queries.untrained.unregistered import Unregistered, unregistered
from autofix_backward.repairs.untrained import register
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.untrained import description


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for strays in program.once(description.strays_of):
        for found in unregistered(strays):
            yield _diagnosis(rule, program, strays.run, found)


def _diagnosis(rule: Rule, program: Program, run: Run, found: Unregistered) -> Diagnosis:
    store = found.store
    name = locate(store.execution, store.target).quoted
    kind = "dict" if isinstance(store.value, Dict) else getattr(store.value, "kind", "tensor")
    is_container = isinstance(store.value, Container)
    return Diagnosis(
        rule,
        run,
        program.paths,
        locate(store.execution),
        f"the weights in {name} are never trained" if is_container else f"{name} is never trained",
        f"`parameters()` leaves out a plain {kind}",
        description.skipped(found.backward, found.step),
        "use `nn.ModuleList`, `nn.ParameterList`, or `nn.ModuleDict` with string keys",
        lambda: [register.repairs(store)],
    )

"""What handlers, and the other callers in the project, mean for a diagnosis."""

from __future__ import annotations

import ast

from autofix_backward.engine import locality
from autofix_backward.engine.callers import Callers, Program, defined_at, starts_in
from autofix_backward.engine.mentions import Defined
from autofix_backward.facts.containers import tensors_in
from autofix_backward.findings import Assumption, Kind
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries.handlers import ErrorHandling, handling, handling_in
from autofix_backward.repairs.repair import Obligation
from autofix_backward.rules.diagnosis import Diagnosis

_SWALLOWED = (
    "you want other numbers: an `except` may hide this error today, and skip the rest of its `try`"
)


class _Unneeded:
    """Every caller has been asked. The next script that shares the trainer need not ask again."""


def under_handlers(diagnosis: Diagnosis) -> Diagnosis | None:
    """None if its error is expected."""
    if diagnosis.raises and diagnosis.raised_in:
        found = handling_in(diagnosis.raised_in)
    elif diagnosis.raises and diagnosis.backwards:
        backward = diagnosis.backwards[-1]
        before = [each for each in diagnosis.backwards if each.time < backward.time] or [backward]
        found = handling(diagnosis.run, backward, before[-1])
    else:
        return diagnosis
    if found is ErrorHandling.EXPECTED:
        return None
    stops = Obligation(found is ErrorHandling.STOPS, _SWALLOWED)
    return diagnosis._replace(raises=stops.is_proved, obligations=[stops, *diagnosis.obligations])


def if_trained(diagnosis: Diagnosis) -> Diagnosis | None:
    """A module by itself shows a write in place, but not what its trainer does between steps."""
    cls, method = diagnosis.run.start
    if diagnosis.rule.family != "inplace":
        return None
    return _assuming(diagnosis, f"`{cls}` is trained") if cls and not method else diagnosis


def for_all_callers(diagnosis: Diagnosis, callers: Callers) -> Diagnosis | None:
    """None if another caller refutes it. Else with what it assumes about those not followed."""
    if diagnosis.rule.only_wastes_memory:
        return _never_needed(diagnosis, callers)
    run = diagnosis.run
    witness = (node for each in diagnosis.backwards for node in run.lifetimes.executed[each])
    if run.start == MAIN or not any(node.callee for node in witness):
        return diagnosis
    name = run.start[1] or run.start[0]
    users = callers.of(Defined(run.modules[0].source.path, *run.start), diagnosis.paths)
    for place in users.unfollowed[:1]:
        return _assuming(diagnosis, f"`{name}` is given a model that builds a graph at {place}")
    return diagnosis


def _never_needed(diagnosis: Diagnosis, callers: Callers) -> Diagnosis | None:
    where = diagnosis.where
    found = defined_at(where.source, where.syntax.lineno)
    if found is None:
        return diagnosis
    defined, function = found
    key = where.span, diagnosis.rule.code, starts_in(diagnosis.run, defined)
    if callers.memo.find(callers.project, _Unneeded, key):
        return diagnosis
    users = callers.of(defined, diagnosis.paths)
    if any(_needs_it(each, diagnosis) for each in users.programs):
        return None
    is_private = isinstance(where.syntax, ast.Name) and locality.stay_inside(
        {where.syntax.id}, function
    )
    if is_private or not users.unfollowed:
        callers.memo.keep(callers.project, key, _Unneeded())
        return diagnosis
    use = f"the use of `{defined.name}` at {users.unfollowed[0]}"
    return _assuming(diagnosis, f"{use} does not need the graph either")


def _needs_it(program: Program, diagnosis: Diagnosis) -> bool:
    """It runs that code, and does not show the same waste."""
    where = diagnosis.where
    if any((each.rule, each.where) == (diagnosis.rule, where) for each in program.diagnoses):
        return False
    for run in program.runs:
        if diagnosis.rule.name == "needless-retain-graph":
            if any(
                where.syntax in getattr(b.site, "keywords", ()) for b in run.lifetimes.backwards
            ):
                return True
            continue
        executions = [
            execution
            for execution in run.trace.executions
            if execution.source is where.source
            and not hasattr(execution.syntax, "body")
            and execution.syntax.lineno <= where.syntax.lineno <= (execution.syntax.end_lineno or 0)
        ]
        for store in run.trace.stores if executions else ():
            if any(execution.covers(store.time) for execution in executions):
                nodes = [store.node, *(each.node for each in tensors_in(store.value, store.time))]
                reached = (run.lifetimes.reached_by.get(node, ()) for node in nodes if node)
                if any(each.time > store.time for backwards in reached for each in backwards):
                    return True
    return False


def _assuming(diagnosis: Diagnosis, text: str) -> Diagnosis:
    assumption = Assumption(Kind.CALLER, diagnosis.where.span, text)
    return diagnosis._replace(basis=diagnosis.basis | {assumption})

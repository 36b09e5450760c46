"""Matches diagnoses to a real crash."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import Node
from autofix_backward.facts.observations import OF_A_REUSE, Crash, Line, Observations
from autofix_backward.findings import Assumption, Kind
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries.places import line_of, locate
from autofix_backward.rules.diagnosis import Diagnosis
from autofix_backward.syntax.calls import arguments

_SETTING_UP = ("__init__", "train_dataloader")


def explaining(mistakes: Sequence[list[Diagnosis]], crash: Crash) -> list[list[Diagnosis]]:
    if crash.probes:
        probed = ([_probed(x) for x in group if _is_likely(x, crash)] for group in mistakes)
        return list(filter(None, probed))
    fits = _explains if crash.reached else _is_likely
    return [
        [_with_its_classes(_confirmed(group, crash)), *group[1:]]
        for group in mistakes
        if any(fits(each, crash) and not _contradicts(each, crash) for each in group)
    ]


def as_guess(diagnosis: Diagnosis) -> Diagnosis:
    """A run with weak guesses may take a path that no real one does, so nothing in it is known."""
    assumption = Assumption(Kind.PATH, diagnosis.where.span, "the crash came this way", True)
    return diagnosis._replace(basis=diagnosis.basis or frozenset({assumption}))


def _is_likely(diagnosis: Diagnosis, crash: Crash) -> bool:
    """With no frame to point at it."""
    if not (diagnosis.raises and _explains(diagnosis, crash)):
        return False
    if diagnosis.rule.family == "reuse":
        *earlier, last = diagnosis.backwards
        if crash.error == "freed" and all(each.retains for each in earlier):
            return False
        # A class's own backward calls share only the graphs that its inputs were lent.
        if crash.probes and is_of_a_class(diagnosis) and not (crash.reached or last.framework):
            return False
    assumed = {each.span for each in diagnosis.basis if each.kind is Kind.MAKES_GRAPH}
    return not any(
        _is_set_up(node) and node.execution.source.span(node.site) in assumed
        for node in (diagnosis.run.trace.nodes if assumed else ())
    )


def _is_set_up(node: Node) -> bool:
    """Unread code rarely gives a graph to a constructor or a loader, or for nothing."""
    functions = (each.frame.function for each in node.execution.outwards())
    if any(getattr(each.syntax, "name", "") in _SETTING_UP for each in functions if each):
        return True
    is_given_nothing = isinstance(node.site, ast.Call) and not arguments(node.site)
    return is_given_nothing and not node.execution.passes()  # `parser.parse_args()`


def _with_its_classes(diagnosis: Diagnosis) -> Diagnosis:
    """No use of an object proves the class that it was taken for."""
    graphs = map(diagnosis.run.lifetimes.graph_of, diagnosis.backwards)
    assumed = (each for nodes in graphs for node in nodes for each in node.basis)
    taken = {each for each in assumed if each.kind is Kind.CALLER and each.is_weak}
    return diagnosis._replace(basis=diagnosis.basis | taken)


def is_of_a_class(diagnosis: Diagnosis) -> bool:
    cls, function = diagnosis.run.start
    return bool(cls and not function)


def _probed(diagnosis: Diagnosis) -> Diagnosis:
    if not is_of_a_class(diagnosis):
        return _with_its_classes(as_guess(diagnosis))
    text = f"the loss that crashed comes through `{diagnosis.run.start[0]}` in each step"
    assumption = Assumption(Kind.CALLER, diagnosis.where.span, text)
    return _with_its_classes(diagnosis._replace(basis=diagnosis.basis | {assumption}))


def _is_at(raising: Execution, stack: Sequence[Line]) -> bool:
    """Whether the innermost of the user's frames is in this call, or in one that led to it."""
    line = stack[-1]
    statements = {execution.frame: execution for execution in reversed(list(raising.outwards()))}
    return any(_holds(execution, line) for execution in statements.values())


def _explains(diagnosis: Diagnosis, crash: Crash) -> bool:
    is_reuse = diagnosis.rule.family == "reuse"
    if crash.error not in (OF_A_REUSE if is_reuse else (diagnosis.error,)):
        return False
    if diagnosis.raised_in:
        return not crash.reached or _is_at(diagnosis.raised_in, crash.reached)
    if not diagnosis.backwards:
        return False
    if not crash.reached:
        return True
    # One mistake can be met by several backwards, and a real run stops at the first.
    failing = diagnosis.backwards[1:] if is_reuse else diagnosis.backwards
    return any(_is_at(each.execution, crash.reached) for each in failing) or (
        diagnosis.run.start != MAIN and diagnosis.backwards[-1].framework is not None
    )


def _holds(execution: Execution, line: Line) -> bool:
    syntax = execution.syntax
    return execution.source.path == line.path and (
        syntax.lineno <= line.number <= (syntax.end_lineno or 0)
    )


def _is_borne_out(diagnosis: Diagnosis, crash: Crash) -> bool | None:
    """Whether the run saw its write, or met its graph again. None where that cannot be told."""
    if crash.written:
        spans = [diagnosis.where.span, *(step.span for step in diagnosis.story)]
        lines = (Line(x.path, n) for x in spans for n in range(x.line, x.end_line + 1))
        return any(line in crash.written for line in lines)
    if crash.observed is None or not crash.shared or diagnosis.rule.family != "reuse":
        return None
    trace, places = diagnosis.run.trace, {made for made, _ in diagnosis.marks}
    blamed = {
        node.execution
        for node in trace.nodes
        if line_of(locate(node.execution, node.site)) in places
    }
    if any(_holds(execution, line) for execution in blamed for line in crash.shared):
        return True
    simple = [each for each in trace.executions if not hasattr(each.syntax, "body")]
    return False if all(any(_holds(x, line) for x in simple) for line in crash.shared) else None


def _contradicts(diagnosis: Diagnosis, crash: Crash) -> bool:
    """What is known without the run may be the next mistake, which the run never got to."""
    if crash.observed and crash.observed.is_complete and not _ran(diagnosis, crash.observed):
        return True
    return bool(diagnosis.basis) and _is_borne_out(diagnosis, crash) is False


def _ran(diagnosis: Diagnosis, observed: Observations) -> bool:
    """Only a function that was seen to run tells which of its lines did not."""
    span = diagnosis.where.span

    def has_run(first: Syntax, last: Syntax) -> bool:
        numbers = range(first.lineno, (last.end_lineno or 0) + 1)
        return any(Line(span.path, number) in observed.lines for number in numbers)

    line = Line(span.path, span.line)
    around = (each for each in reversed(diagnosis.run.trace.executions) if _holds(each, line))
    execution = next(around, None)
    function = execution.frame.function if execution else None
    if execution is None or function is None or isinstance(function.syntax, ast.Lambda):
        return True
    body = function.syntax.body
    return has_run(execution.syntax, execution.syntax) or not has_run(body[0], body[-1])


def _confirmed(group: Sequence[Diagnosis], crash: Crash) -> Diagnosis:
    """What the analysis could only assume has happened."""
    diagnosis = group[0]
    if not crash.reached:
        return diagnosis
    basis = diagnosis.basis
    # The run has seen the graph cross over, or the write, but not whose weights it is for.
    if crash.carrier or any(_is_borne_out(each, crash) for each in group):
        basis = frozenset(each for each in basis if each.kind is Kind.UPDATES)
    return diagnosis._replace(basis=basis, raises=True, obligations=())

"""What the code that a run did not follow can get at."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import Leaf, Node, Tensor, Unknown, ancestors
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Bound, Method, Value
from autofix_backward.queries.history import scopes
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee, positional
from autofix_backward.syntax.flow import reachable
from autofix_backward.syntax.names import names_in


def within_reach(run: Run, values: Iterable[Value], time: int) -> set[Value]:
    """The values, and all that they hold at that time."""
    return reachable(values, lambda value: filter(None, _held_by(run, value, time)))


def leaves_within(run: Run, values: Iterable[Value], time: int) -> set[Leaf]:
    return leaves_among(within_reach(run, values, time))


def leaves_among(values: Iterable[Value]) -> set[Leaf]:
    return {each.leaf for each in values if isinstance(each, Tensor) and each.leaf}


def graphs_of(values: Iterable[Value]) -> set[Node]:
    return ancestors(each.node for each in values if isinstance(each, Tensor) and each.node)


def _held_by(run: Run, value: Value, time: int) -> Iterator[Value | None]:
    if isinstance(value, Object | Container | Unknown):
        yield from run.history.held(value, time).values()
    if isinstance(value, Object):
        yield value.content
    elif isinstance(value, Unknown):
        yield value.weights
    elif isinstance(value, Bound):
        yield from (*value.args, value.callee)
    elif isinstance(value, Function):
        yield from _closure(run, value, time)
    elif isinstance(value, Method):
        yield value.receiver


def _closure(run: Run, function: Function, time: int) -> Iterator[Value]:
    names = names_in(function.syntax)
    names -= {each.arg for each in ast.walk(function.syntax.args) if isinstance(each, ast.arg)}
    for scope in scopes(function.closure):
        yield from (value for key, value in run.history.held(scope, time).items() if key in names)


class OpaqueObjects:
    """An object that cannot be read may keep what it was made from, and what its methods get."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._given: dict[Value, list[Gap]] = {}
        by_site = {(gap.execution, gap.site): gap for gap in run.trace.gaps}
        receivers: list[tuple[Value, tuple[Execution, ast.expr | None]]]
        receivers = [(target, (execution, call)) for execution, call, target in run.trace.calls]
        receivers += [
            (store.value, (store.execution, store.execution.syntax.value))
            for store in run.trace.stores
            if isinstance(store.execution.syntax, ast.Assign | ast.AnnAssign)
        ]
        for receiver, (execution, site) in receivers:
            if isinstance(receiver, Unknown) and site and (gap := by_site.get((execution, site))):
                self._given.setdefault(whole_of(receiver), []).append(gap)

    def kept_by(self, values: Iterable[Value], time: int) -> set[Value]:
        """What those of the values that cannot be read were given before that time."""
        calls = (gap for each in values for gap in self._given.get(whole_of(each), ()))
        given = (each for gap in calls if gap.time < time for each in gap.values)
        return within_reach(self._run, given, time)


def whole_of(value: Value) -> Value:
    """What an opaque value is a part of."""
    while isinstance(value, Unknown) and value.owner is not None:
        value = value.owner
    return value


def reaching(
    run: Run, subjects: Iterable[Value], since: int = 0, until: int = FOREVER
) -> list[Gap]:
    """The gaps between those times that can get at one of these values."""
    wanted = set(subjects)
    return [
        gap
        for gap in run.trace.gaps
        if since < gap.time < until
        and not wanted.isdisjoint(within_reach(run, gap.values, gap.time))
    ]


def unfollowed(run: Run, paths: Sequence[Run]) -> Iterator[Gap]:
    """The run's own gaps, and the open branches and the handlers that no path has taken."""
    for gap in run.trace.gaps:
        if any(callee(each) == "locals" for each in positional(gap.site)):
            variables = run.history.held(gap.execution.frame.scope, gap.time).values()
            yield gap._replace(values=[*gap.values, *variables])
        else:
            yield gap
    ran = statements_run(paths)
    for execution in run.trace.executions:
        for block in _other_blocks(execution):
            if block and block[0] not in ran and not isinstance(block[-1], ast.Raise):
                named = run.history.variables(execution.frame, names_in(*block), execution.end)
                yield Gap(execution.start, execution, block[0], named)


def _other_blocks(execution: Execution) -> list[list[ast.stmt]]:
    statement = execution.syntax
    if isinstance(statement, ast.If) and (execution.guessed or execution.changes):
        return [statement.body, statement.orelse]
    if isinstance(statement, ast.Try | ast.TryStar):
        return [handler.body for handler in statement.handlers]
    return [case.body for case in statement.cases] if isinstance(statement, ast.Match) else []


def statements_run(paths: Sequence[Run]) -> set[ast.AST]:
    """A waived block counts, so that it hides no suspicion which the full runs would bear out."""
    ran: set[ast.AST] = {each.syntax for run in paths for each in run.trace.executions}
    return ran.union(*(run.trace.waived for run in paths))

"""Places for a statement that must run once between two backwards."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal, NamedTuple

from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import Backward
from autofix_backward.project.source import Source
from autofix_backward.queries.history import History
from autofix_backward.queries.places import locate
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_codemods.plans import Anchor, Insert, Plan, Repeat

_JUMPS = ast.Return | ast.Break | ast.Continue | ast.Raise


class InsertionPoint(NamedTuple):
    execution: Execution
    side: Literal["before", "after"]

    @property
    def time(self) -> int:
        return self.execution.start if self.side == "before" else self.execution.end

    @property
    def anchor(self) -> Anchor:
        return Anchor(locate(self.execution).range, self.side)

    def times(self, history: History) -> list[int]:
        """Each time that the run comes by."""
        return [self._replace(execution=x).time for x in history.executions(self.execution.syntax)]

    def inserting(self, text: str, each: tuple[str, str] | None = None) -> tuple[Source, Plan]:
        return self.execution.source, Insert(self.anchor, text, each)

    def repeating(self, statement: Execution, *, move: bool = False) -> tuple[Source, Plan]:
        return statement.source, Repeat(locate(statement).range, self.anchor, move)


def siblings(evidence: ReuseEvidence, execution: Execution) -> list[Execution]:
    """It, and the statements that ran after it in its block."""
    later = evidence.history.started(execution.start, FOREVER)
    return [each for each in later if each.is_beside(execution) and each.is_statement]


def _around_backward(evidence: ReuseEvidence) -> list[Execution]:
    """The statements that run exactly when the earlier backward does, outermost first."""
    later = set(evidence.backward.execution.outwards())
    found = []
    for execution in evidence.earlier.execution.outwards():
        if execution.is_pass or execution.changes or execution in later:
            break
        if execution.is_statement and not isinstance(execution.syntax, _JUMPS):
            found.append(execution)
    return found[::-1]


def is_conditional(backward: Backward) -> bool:
    """Whether some passes of its loop go without it."""
    for execution in backward.execution.outwards():
        if execution.is_pass or execution.changes:
            return execution.changes
    return False


def after_update(evidence: ReuseEvidence, until: int) -> Iterator[InsertionPoint]:
    """After the earlier backward and the optimizer calls that follow it, and before that time."""
    calls = [each.time for each in (*evidence.between(Update), *evidence.between(Zeroing))]
    for execution in _around_backward(evidence):
        block = [each for each in siblings(evidence, execution) if each.end < until]
        calling = [each for each in block if any(map(each.covers, calls))]
        last = calling[-1] if calling and not isinstance(calling[-1].syntax, _JUMPS) else execution
        if last.end < until:
            yield InsertionPoint(last, "after")


def block_ends(evidence: ReuseEvidence, until: int) -> Iterator[InsertionPoint]:
    for execution in _around_backward(evidence):
        last = siblings(evidence, execution)[-1]
        point = InsertionPoint(last, "before" if isinstance(last.syntax, _JUMPS) else "after")
        if point.time < until:
            yield point


def after_yield(evidence: ReuseEvidence, use: Execution) -> Iterator[InsertionPoint]:
    """Where the generator that makes the use goes on, having waited for the earlier backward."""
    for each in evidence.history.started(evidence.origin.time, evidence.earlier.time):
        is_yield = isinstance(each.syntax, ast.Expr) and isinstance(each.syntax.value, ast.Yield)
        if is_yield and each.frame is use.frame and each.covers(evidence.earlier.time):
            yield InsertionPoint(each, "after")


def before_use(use: Execution, since: int, into_loops: bool = False) -> Iterator[InsertionPoint]:
    """Before the statements that began after that time and lead to the use, outermost first."""
    started = False
    for execution in reversed([each for each in use.outwards() if each.start > since]):
        if execution.is_statement:
            started = True
            yield InsertionPoint(execution, "before")
        if started and not into_loops and (execution.is_pass or execution.changes):
            return


def before_step(evidence: ReuseEvidence, use: Execution) -> Iterator[InsertionPoint]:
    if not is_conditional(evidence.earlier):
        yield from before_use(use, evidence.earlier.time)

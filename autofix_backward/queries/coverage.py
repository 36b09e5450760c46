"""Which of a file's backward calls its runs have checked, and why they have missed the others."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Backward, Tensor
from autofix_backward.findings import Span, Unreached, quoted
from autofix_backward.project.source import Source
from autofix_backward.queries.lifetimes import Lifetimes
from autofix_backward.syntax.backwards import BackwardCall, backward_calls
from autofix_backward.syntax.scanning import Definition

_NO_GRAPH = "no forward pass is seen behind it"
_NO_BUDGET = "the analysis runs out of its budget before it"


def reached_in(runs: Iterable[Lifetimes]) -> set[Syntax]:
    """The calls that have had a graph, or a leaf. Otherwise a run shows nothing about them."""
    reached: set[Syntax] = set()
    for lifetimes in runs:
        backwards, real = lifetimes.backwards, lifetimes.real
        reached.update(x.site for x in backwards if any(node in real for _, node in x.roots))
        if bare := {each.site for each in backwards if not each.roots} - reached:
            calls = lifetimes.trace.calls
            reached.update(
                x for _, x, on in calls if x in bare and isinstance(on, Tensor) and on.leaf
            )
    return reached


class Coverage:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._missing: dict[Syntax, BackwardCall] = {x.syntax: x for x in backward_calls(source)}
        self.reached: dict[Syntax, Span] = {}  # In any file, and those of frameworks too.
        self._without_graph: dict[Syntax, Span] = {}
        self._ran: set[ast.AST] = set()
        self._cut_short: set[ast.AST] = set()  # What was running when a budget ran out.

    @property
    def missing(self) -> list[BackwardCall]:
        return list(self._missing.values())

    def add(self, lifetimes: Lifetimes) -> None:
        reached = reached_in([lifetimes])
        for backward in lifetimes.backwards:
            site = backward.site
            if site not in self.reached:
                span = backward.execution.source.span(site)
                if site in reached:
                    self._reach(site, span)
                elif backward.framework or site in self._missing:
                    self._without_graph[site] = span
        if not self._missing:
            return
        trace = lifetimes.trace
        self._ran.update(each.syntax for each in trace.executions)
        if trace.gave_up:
            self._cut_short.update(each.syntax for each in trace.executions[-1].outwards())
        for call in {each.frame.call for each in trace.executions} & self._missing.keys():
            if isinstance(call, ast.Call) and call not in self._without_graph:
                del self._missing[call]  # It is the user's own method of that name.

    def explain(self, backward: Backward) -> None:
        """A finding says why it has no graph."""
        self._reach(backward.site, backward.execution.source.span(backward.site))

    def _reach(self, site: Syntax, span: Span) -> None:
        self.reached[site] = span
        self._missing.pop(site, None)

    def unreached(self) -> Iterator[Unreached]:
        for site, span in self._without_graph.items():
            if site not in self.reached:
                yield Unreached(span, _NO_GRAPH)
        for site, call in self._missing.items():
            if site not in self._without_graph:
                yield Unreached(self._source.span(site), self._reason(call))

    def _reason(self, call: BackwardCall) -> str:
        """By the innermost statement around it that some run has got to."""
        if call.within[-1].statement in self._ran:
            if any(isinstance(each, ast.Lambda) for each in ast.walk(call.within[-1].statement)):
                return "no call of its lambda is followed"
            return "its statement runs, but is not seen to differentiate"
        for (_, outer), (body, _) in reversed(list(pairwise(call.within))):
            if body[0] in self._ran:
                return self._left(body)
            if outer in self._ran or isinstance(outer, Definition):
                return _not_entered(outer, body)
        return self._left(call.within[0].body)

    def _left(self, body: Sequence[ast.stmt]) -> str:
        last = next((each for each in reversed(body) if each in self._ran), None)
        if last is None or last in self._cut_short:
            return _NO_BUDGET
        return f"no path is followed past {_header(last)}"


def _not_entered(statement: ast.stmt, body: Sequence[ast.stmt]) -> str:
    if isinstance(statement, ast.If):
        outcome = "true" if body is statement.body else "false"
        return f"no path is followed on which {quoted(ast.unparse(statement.test))} is {outcome}"
    if isinstance(statement, Definition):
        return f"no call of `{statement.name}` is followed"
    if isinstance(statement, (ast.Try, ast.TryStar)) and body is not statement.orelse:
        return "it is in an `except` block, which is not followed"
    return f"no path is followed into its block of {_header(statement)}"


def _header(statement: ast.stmt) -> str:
    return quoted(ast.unparse(statement).partition("\n")[0].removesuffix(":"))

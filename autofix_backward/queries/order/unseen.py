"""What code that a run did not follow may have done to the gradients."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from autofix_backward.facts.containers import Container
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import Leaf
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Value
from autofix_backward.project.source import Source
from autofix_backward.queries import gaps
from autofix_backward.queries.order.steps import SCHEDULER, is_scaler, receiver
from autofix_backward.queries.order.timelines import Act, Timeline, reached_by
from autofix_backward.queries.places import JUMPS, body_of
from autofix_backward.queries.run import Run
from autofix_backward.syntax.backwards import may_call_backward
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.scanning import (
    Definition,
    calls_any,
    definitions,
    statements_in,
    text_between,
)

CLEARS = re.compile(
    r"^[^#\n]*(?:(?:zero|clear|reset)\w*_grad|grad\b.*zero_\(|\.grad *=(?!=)|del .*\.grad)",
    re.MULTILINE,
)
STEPS = re.compile(r"^[^#\n]*(?:step\(|\.step *(?:#|\r?$))", re.MULTILINE)
READS = re.compile(r"^[^#\n]*(?:\.grad\b|_grad\w*\()", re.MULTILINE)
UNSCALES = re.compile(r"unscale")
FILLS = re.compile(r"^[^#\n]*backward", re.MULTILINE)
# Methods of optimizers, scalers and models that neither clear nor apply a gradient.
_HARMLESS = frozenset(
    """
    state_dict load_state_dict no_sync accumulate get_scale synchronize skip_synchronize unshard
    reset_net
    """.split()
)
_AVERAGE = re.compile(r"(?<![a-z])(?:ema|swa)(?![a-z])", re.IGNORECASE)  # It only reads weights.


class Helper(NamedTuple):
    source: Source
    syntax: Definition
    text: str  # Of its body.


@lru_cache(maxsize=64)
def _functions(source: Source, does: re.Pattern[str]) -> tuple[list[Helper], list[Helper]]:
    """Those that do that themselves, and the others. Every run of the file asks again."""
    doing: list[Helper] = []
    others: list[Helper] = []
    for function, _ in definitions(source.tree.body):
        text = text_between(source, function.body[0], function)
        if does is FILLS or not may_call_backward(text):
            (doing if does.search(text) else others).append(Helper(source, function, text))
    return doing, others


class Unseen:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._helpers: dict[re.Pattern[str], list[Helper]] = {}

    def may(self, does: re.Pattern[str], timeline: Timeline, since: int, until: int) -> bool:
        """Whether something between those times may do that, and is not on record."""
        started = self._run.history.started(since, until)
        return (
            bool(timeline.between(since, until, Act.UNSURE))
            or any(self._skips(does, each, until) for each in self._around(since) + started)
            or any(self._reaches(does, timeline, x) for x in self._gaps if since < x.time < until)
        )

    def _around(self, time: int) -> list[Execution]:
        """A branch that is under way may yet jump over what follows it."""
        return [x for x in self._branches if x.covers(time) and _ends_in_jump(self._taken(x))]

    def helpers(self, does: re.Pattern[str]) -> list[Helper]:
        """The functions that may do that for a backward which is not their own."""
        if does not in self._helpers:
            parts = [_functions(module.source, does) for module in self._run.modules]
            found = new = [each for doing, _ in parts for each in doing]
            left = [each for _, others in parts for each in others]
            while new:
                names = {each.syntax.name for each in new}
                new = [each for each in left if calls_any(each.text, names)]
                left = [each for each in left if each not in new]
                found = found + new
            self._helpers[does] = found
        return self._helpers[does]

    def _says(self, does: re.Pattern[str], text: str) -> bool:
        return bool(does.search(text)) or calls_any(
            text, {each.syntax.name for each in self.helpers(does)}
        )

    @cached_property
    def _branches(self) -> list[Execution]:
        return [each for each in self._run.trace.executions if isinstance(each.syntax, ast.If)]

    def _taken(self, branch: Execution) -> Sequence[ast.stmt]:
        statement = branch.syntax
        assert isinstance(statement, ast.If)
        return statement.body if statement.body[0] in self._ran_in[branch] else statement.orelse

    @cached_property
    def _ran_in(self) -> dict[Execution | None, set[ast.AST]]:
        found: dict[Execution | None, set[ast.AST]] = defaultdict(set)
        for each in self._run.trace.executions:
            found[each.parent].add(each.syntax)
        return found

    def _skips(self, does: re.Pattern[str], execution: Execution, until: int) -> bool:
        for block in filter(None, self._skipped(execution)):
            text = text_between(execution.source, block[0], block[-1])
            # A side with an update of its own is another way to train, and no part of this one.
            has_step = (execution.end >= until or does is READS) and self._says(STEPS, text)
            is_other_way = does is not FILLS and (has_step or may_call_backward(text))
            if not is_other_way and self._says(does, text):
                return True
        return False

    def _skipped(self, execution: Execution) -> Iterator[Sequence[ast.stmt]]:
        statement = execution.syntax
        if isinstance(statement, ast.If):
            taken = self._taken(execution)
            yield statement.orelse if taken is statement.body else statement.body
            if _ends_in_jump(taken):
                yield _jumped_over(execution, taken[-1])
        elif isinstance(statement, ast.For | ast.While) and not execution.is_pass:
            yield () if statement in self._ran_in[execution] else statement.body
        elif isinstance(statement, ast.Match):
            yield from (x.body for x in statement.cases if x.body[0] not in self._ran_in[execution])
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Attribute):
            yield [statement]  # A method that is not called has its own rule.

    @cached_property
    def _gaps(self) -> list[Gap]:
        """Without the calls whose effect is known."""
        trace = self._run.trace
        known = {each.site for each in trace.clippings} | {each.site for each in trace.unscalings}
        return [x for x in trace.gaps if x.site not in known and callee(x.site) not in _HARMLESS]

    @cached_property
    def _too_long(self) -> dict[ast.AST, Function]:
        first = ((gap.site, gap.values[0]) for gap in self._gaps if len(gap.values) == 1)
        unread = set(self._run.trace.left_unread)
        return {
            site: function
            for site, function in first
            if isinstance(function, Function) and getattr(function.syntax, "name", "") in unread
        }

    @cached_property
    def _opaque(self) -> gaps.OpaqueObjects:
        return gaps.OpaqueObjects(self._run)

    def _reaches(self, does: re.Pattern[str], timeline: Timeline, gap: Gap) -> bool:
        """Only code that is given the optimizer, or for its effect the model, is taken to."""
        if function := self._too_long.get(gap.site):
            source, syntax = function.module.source, function.syntax
            return self._says(does, text_between(source, syntax, syntax))
        optimizers = timeline.optimizers
        if not optimizers.isdisjoint(_with_items(gap.values)) or does.search(callee(gap.site)):
            return True
        if not gap.is_for_effect or isinstance(gap.execution.syntax, ast.With):
            return False
        if _AVERAGE.search(ast.unparse(receiver(gap.site) or ast.Pass())):
            return False
        given = gaps.within_reach(self._run, gap.values, gap.time)
        given |= self._kept(gap)
        leaves = gaps.leaves_among(given)
        return not (optimizers.isdisjoint(given) and leaves.isdisjoint(_weights(timeline)))

    def _kept(self, gap: Gap) -> set[Value]:
        """By the object whose method it is. Its other arguments are mostly data."""
        name, owners = receiver(gap.site), gap.values[:1]
        if name is None or any(map(is_scaler, owners)) or SCHEDULER.search(ast.unparse(name)):
            return set()
        return self._opaque.kept_by(owners, gap.time)


def _weights(timeline: Timeline) -> frozenset[Leaf]:
    reached = (reached_by(timeline.run, fill) for fill in timeline.all(Act.FILL))
    return timeline.leaves or frozenset().union(*reached)


def _with_items(values: Sequence[Value]) -> Iterator[Value]:
    for value in values:
        yield value
        yield from value.entries().values() if isinstance(value, Container) else ()


def _ends_in_jump(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], JUMPS)


def _jumped_over(branch: Execution, jump: ast.stmt) -> list[ast.stmt]:
    """The rest of the loop's body, or of the function's."""
    loop = None if isinstance(jump, ast.Return) else branch.innermost_pass
    body = getattr(loop.syntax, "body", []) if loop else body_of(branch.frame)
    return [each for each in statements_in(body, nested=False) if each.lineno > jump.lineno]

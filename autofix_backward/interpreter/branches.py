"""Chooses the side of a branch that shows the most, and notes the other for a later run."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.containers import Object, is_near_graph
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Import, Scope
from autofix_backward.facts.values import Const, Count, External, Value
from autofix_backward.interpreter.choices import NO_PREFERENCE, BranchPreference, UntakenBranch
from autofix_backward.interpreter.loops import BACKWARD_SKIPPED, SIDE_AHEAD
from autofix_backward.interpreter.machine import Machine
from autofix_backward.interpreter.names import BUILTINS
from autofix_backward.interpreter.outline import Dotted, Fork, Side, Worth
from autofix_backward.syntax.calls import callee, last_name

# Others, such as `KeyError` and `StopIteration`, are often caught.
_REJECTIONS = ("ValueError", "TypeError", "RuntimeError", "NotImplementedError", "Exception")


def holds(m: Machine, test: ast.expr, wanted: bool = True) -> bool:
    if type(test) is ast.UnaryOp and isinstance(test.op, ast.Not):
        return not holds(m, test.operand, not wanted)
    if type(test) is ast.BoolOp:
        stops_at = isinstance(test.op, ast.Or)
        for operand in test.values:
            if holds(m, operand, wanted) == stops_at:
                return stops_at
        return not stops_at
    return m.choices.truth(m.evaluate(test), wanted)


def choose(m: Machine, statement: ast.If) -> bool:
    outline = m.outline
    fork = outline.forks.get(statement)
    if fork is None:
        source = m.frame.module.source
        body, other = outline.side(source, statement.body), outline.side(source, statement.orelse)
        end = m.frame.function.syntax.end_lineno if m.frame.function else None
        is_exit = body.leaves and body.worth is not Worth.NOTHING
        skips = is_exit and outline.differentiates_after(source, statement, end)
        fork = outline.forks[statement] = Fork(m.key(statement.test), body, other, skips)
    outcome = _decide(m, statement.test, fork)
    if m.library.tries_weak and _rejects(statement.body if outcome else statement.orelse):
        outcome = not outcome  # The run that crashed got past the checks of its arguments.
    m.execution.guessed = m.choices.guesses
    m.execution.changes = m.choices.saw_change and not fork.has_two_backwards
    if not outcome and fork.is_idle:
        # Reports change nothing, and a repair must not break what they read.
        m.run(outline.reports(statement.body))
    return outcome


def _rejects(body: list[ast.stmt]) -> bool:
    error = body[-1].exc if body and isinstance(body[-1], ast.Raise) else None
    return (callee(error) or last_name(error)) in _REJECTIONS


def pick(m: Machine, expression: ast.IfExp) -> bool:
    fork = m.outline.forks.get(expression)
    if fork is None:
        body, other = _side_of(m, expression.body), _side_of(m, expression.orelse)
        fork = m.outline.forks[expression] = Fork(m.key(expression.test), body, other)
    return _decide(m, expression.test, fork)


def _side_of(m: Machine, value: ast.expr) -> Side:
    if m.outline.leads_to_backward(callee(value)):
        return Side(Worth.BACKWARD, False, [value])
    return Side(Worth(not isinstance(value, (ast.Constant, ast.Name))), False, [value])


def enters(m: Machine, test: ast.expr) -> bool:
    """Whether a `while` loop goes on: it does, unless its test is settled."""
    choices = m.choices
    outer, choices.preference = choices.preference, BranchPreference(m.key(test), True)
    try:
        return holds(m, test)
    finally:
        choices.preference = outer


def _named(m: Machine, code: Sequence[ast.AST]) -> Iterator[tuple[Value | None, Dotted, bool]]:
    """The variable that each dotted name begins with, and whether the whole is called."""
    for name, is_called in m.outline.names(code).items():
        scope: Scope | None = m.scope
        while scope is not None and name[0] not in scope.variables:
            scope = scope.parent
        yield scope.variables[name[0]] if scope else None, name, is_called


def _in_library(m: Machine, value: External | Import, name: Dotted, is_called: bool) -> str:
    """Its full name, unless it can do nothing to a model."""
    start = [value.name] if isinstance(value, External) else [value.module, value.member]
    full = ".".join(filter(None, (*start, *name[1:])))
    return "" if m.library.is_plain(full) or m.library.is_inert(full, is_called) else full


def _may_matter(m: Machine, side: Side) -> bool:
    """Arithmetic on rewards and the choice of a title do not; what may touch a model does."""
    if side.worth is not Worth.SOMETHING:
        return bool(side.worth)
    for value, name, is_called in _named(m, side.code):
        if isinstance(value, (External, Import)):
            if _in_library(m, value, name, is_called):
                return True
        elif isinstance(value, Tensor):
            if value.node or value.leaf or getattr(value, "weights", None):
                return True
            if is_called and not name[1:]:
                return True
        elif value is None:
            is_unread = is_called and not name[1:] and name[0] not in BUILTINS
            if is_unread or name[0] in m.frame.module.deferred:
                return True
        elif not isinstance(value, (Const, Count)):
            return True
    return False


def _is_remote(m: Machine, code: Sequence[ast.AST]) -> bool:
    for value, name, is_called in _named(m, code):
        if isinstance(value, (External, Import)):
            if m.library.knows(_in_library(m, value, name, is_called).partition(".")[0]):
                return False
        if value and is_near_graph(value):
            return False
        for attribute in name[1:]:
            value = value.attributes.get(attribute) if isinstance(value, Object) else None
            if value and is_near_graph(value):
                return False
    return True


def _decide(m: Machine, test: ast.expr, fork: Fork) -> bool:
    choices, key = m.choices, fork.key
    forced = choices.scenario.outcomes.get(key)
    preference = fork.preference if forced is None else BranchPreference(key, forced, forced=True)
    if m.guide and forced is None and (seen := m.guide.outcome(m, test)) is not None:
        preference = preference._replace(skips_backward=seen != preference.outcome)
    outer, choices.preference = choices.preference, preference
    choices.guesses, choices.settled_by, choices.saw_change = [], None, False
    try:
        outcome = holds(m, test, preference.outcome)
    finally:
        choices.preference = outer
    taken, skipped = (fork.body, fork.other) if outcome else (fork.other, fork.body)
    if choices.saw_change:
        choices.end_turn(preference)
        may_skip = taken.leaves and m.grad_enabled  # An early exit from an evaluation skips none.
        if taken.worth < Worth.BACKWARD and (skipped.worth == Worth.BACKWARD or may_skip):
            m.marks.append(BACKWARD_SKIPPED)
    choices.taken.add((key, outcome))
    origin = choices.settled_by
    is_counted = choices.saw_change and origin is None and type(test) is ast.BoolOp
    if is_counted and (key, not outcome) not in choices.taken and _may_matter(m, skipped):
        m.marks.append(SIDE_AHEAD)  # `i > 0 and i % 100 == 0`
    is_new = origin is not None and (key, not outcome) not in choices.untaken
    if origin and is_new and (_may_matter(m, skipped) or (taken.leaves and taken.worth)):
        outcomes = {key: not outcome}
        if origin is not NO_PREFERENCE and origin.key and origin.key != key:
            outcomes[origin.key] = origin.outcome == origin.skips_backward
        alone = taken.worth == Worth.BACKWARD or skipped.leaves
        to_backward = skipped.worth == Worth.BACKWARD or (outcome and fork.skips_backward)
        # What follows an exit is left out too.
        function = m.frame.definition
        code = [function] if taken.leaves and function else skipped.code
        is_remote = m.shortcuts and code and not to_backward and _is_remote(m, code)
        remote = (skipped.code or code) if is_remote else ()
        branch = UntakenBranch((key, not outcome), outcomes, alone, to_backward, remote)
        choices.untaken.setdefault(branch.side, branch)
    return outcome

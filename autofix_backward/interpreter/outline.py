"""What can be told from the text alone: which code may lead to a backward, and is worth running."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from autofix_backward.interpreter.choices import BranchPreference, Key
from autofix_backward.project.source import Source
from autofix_backward.syntax.backwards import aliases
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.scanning import (
    Definition,
    called_among,
    calls_any,
    definitions,
    statements_in,
    text_between,
)

Dotted = tuple[str, ...]


class Worth(IntEnum):
    NOTHING = 0  # It only reports, or leaves.
    SOMETHING = 1
    BACKWARD = 2


class Side(NamedTuple):
    worth: Worth
    leaves: bool  # It ends with `return`, `break`, `continue` or `raise`.
    code: Sequence[ast.AST] = ()


class Fork:
    """What the text says of a branch."""

    __slots__ = (
        "body",
        "has_two_backwards",
        "is_idle",
        "key",
        "other",
        "preference",
        "skips_backward",
    )

    def __init__(self, key: Key, body: Side, other: Side, skips_backward: bool = False) -> None:
        self.key = key
        self.body = body
        self.other = other
        self.skips_backward = skips_backward  # Its body leaves, and a backward follows the branch.
        self.has_two_backwards = body.worth == other.worth == Worth.BACKWARD
        self.is_idle = body.worth is Worth.NOTHING
        if Worth.BACKWARD in (body.worth, other.worth):
            alternates = self.has_two_backwards or body.leaves
            self.preference = BranchPreference(key, body.worth == Worth.BACKWARD, alternates)
        else:
            # `if done: reset(); break` comes true in pass 2, but `if args.x: return` never.
            is_rare = not (body.leaves or other.worth)
            self.preference = BranchPreference(
                key,
                not self.is_idle,
                not self.is_idle,
                is_rare=is_rare,
                skips_backward=skips_backward,
            )


class _Text:
    """Which of a module's functions have a call of each name."""

    def __init__(self, source: Source) -> None:
        self._source = weakref.proxy(source)  # It keeps this object.
        self.aliases = aliases(source.code)
        self._callers: dict[str, list[str]] = {}

    @cached_property
    def _bodies(self) -> list[tuple[str, str]]:
        return [
            (function.name, text_between(self._source, function.body[0], function.body[-1]))
            for function, _ in definitions(self._source.tree.body)
            if not function.name.startswith("__")
        ]

    def callers(self, names: set[str]) -> set[str]:
        found: dict[str, list[str]] = {name: [] for name in names if name not in self._callers}
        if called := set(called_among(self._source.code, found.keys())):
            for caller, text in self._bodies:
                for name in called_among(text, called):
                    found[name].append(caller)
        self._callers |= found
        return {caller for name in names for caller in self._callers[name]}


class Outline:
    """Shared by all the runs of one analysis."""

    def __init__(self, differentiating: frozenset[str], reporting: frozenset[str]) -> None:
        self._direct = set(differentiating)
        self._differentiating = set(differentiating)
        self._reporting = reporting
        self._learnt: set[Source] = set()
        self.forks: dict[ast.If | ast.IfExp, Fork] = {}  # Those that a run has met.
        self._reports: dict[ast.stmt, list[ast.stmt]] = {}
        self._names: dict[ast.AST, dict[Dotted, bool]] = {}
        self._assigned: dict[ast.AST, set[str]] = {}
        self._generators: dict[ast.AST, bool] = {}

    def learn(self, source: Source) -> None:
        """Notes which of a module's functions may lead to a backward, going by their names."""
        if source in self._learnt:
            return
        self._learnt.add(source)
        text, known = source.derived(_Text), len(self._differentiating)
        self._direct |= text.aliases
        self._differentiating |= self._direct
        found = self._differentiating.copy()
        while found:
            found = text.callers(found) - self._differentiating
            self._differentiating |= found
        if len(self._differentiating) > known:
            self.forks.clear()

    def leads_to_backward(self, function: str) -> bool:
        return function in self._differentiating

    def differentiates(self, source: Source, body: Sequence[ast.stmt]) -> bool:
        text = text_between(source, body[0], body[-1])
        return calls_any(text, self._differentiating)

    def calls_backward(self, source: Source, body: Sequence[ast.stmt]) -> bool:
        """Itself, not by way of another function."""
        text = text_between(source, body[0], body[-1])
        return calls_any(text, self._direct)

    def differentiates_after(self, source: Source, statement: ast.stmt, end: int | None) -> bool:
        """Up to that line."""
        return calls_any("".join(source.lines[statement.end_lineno : end]), self._differentiating)

    def side(self, source: Source, body: Sequence[ast.stmt]) -> Side:
        if not body:
            return Side(Worth.NOTHING, False)
        last = body[-1]
        if isinstance(last, ast.Raise) or _called_name(last) in ("exit", "quit"):
            return Side(Worth.NOTHING, True, body)
        leaves = _always_leaves(body)
        if self.differentiates(source, body):
            return Side(Worth.BACKWARD, leaves, body)
        is_idle = all(map(self._is_idle, statements_in(body)))
        return Side(Worth.NOTHING if is_idle else Worth.SOMETHING, leaves, body)

    def _is_idle(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Expr):
            return isinstance(statement.value, ast.Constant) or (
                _called_name(statement) in self._reporting
            )
        if isinstance(statement, ast.Return):
            return statement.value is None or isinstance(statement.value, ast.Constant)
        return isinstance(
            statement, (ast.Pass, ast.Break, ast.Continue, ast.Raise, ast.Assert, ast.If)
        )

    def names(self, code: Sequence[ast.AST]) -> dict[Dotted, bool]:
        """The dotted names that it reads, and whether it calls them."""
        if code[0] not in self._names:
            self._names[code[0]] = _names_read(code)
        return self._names[code[0]]

    def assigned(self, function: Definition | ast.Lambda) -> set[str]:
        if function not in self._assigned:
            variables = (each for each in ast.walk(function) if isinstance(each, ast.Name))
            self._assigned[function] = {x.id for x in variables if isinstance(x.ctx, ast.Store)}
        return self._assigned[function]

    def reports(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        if body[0] not in self._reports:
            found = [each for each in statements_in(body) if _called_name(each) in self._reporting]
            self._reports[body[0]] = found
        return self._reports[body[0]]

    def is_generator(self, source: Source, function: Definition | ast.Lambda) -> bool:
        known = self._generators.get(function)
        if known is None:
            known = self._generators[function] = _yields(source, function)
        return known


def _always_leaves(body: Sequence[ast.stmt]) -> bool:
    while body and isinstance(last := body[-1], ast.If):
        if not _always_leaves(last.body):
            return False
        body = last.orelse
    return bool(body) and isinstance(body[-1], (ast.Return, ast.Break, ast.Continue, ast.Raise))


def _names_read(code: Sequence[ast.AST]) -> dict[Dotted, bool]:
    found: dict[Dotted, bool] = {}
    pending: list[object] = list(code)
    for node in pending:  # Three times as fast as `ast.walk`.
        is_called = type(node) is ast.Call
        if type(node) is ast.Call:
            pending += (*node.args, *node.keywords)
            node = node.func
        attributes: Dotted = ()
        while type(node) is ast.Attribute:
            attributes, node = (node.attr, *attributes), node.value
        if type(node) is ast.Name:
            if type(node.ctx) is ast.Load:
                name = node.id, *attributes
                found[name] = is_called or found.get(name, False)
        elif type(node) is list:
            pending += node
        elif type(node) is ast.Call:
            pending.append(node)
        elif isinstance(node, ast.AST) and type(node) is not ast.Constant:
            pending += [getattr(node, name) for name in node._fields]
    return found


def _yields(source: Source, function: Definition | ast.Lambda) -> bool:
    if isinstance(function, ast.Lambda) or "yield" not in text_between(source, function, function):
        return False
    return any(
        isinstance(getattr(statement, "value", None), (ast.Yield, ast.YieldFrom))
        for statement in statements_in(function.body, nested=False)
    )


def _called_name(statement: ast.stmt) -> str:
    return callee(statement.value) if isinstance(statement, ast.Expr) else ""

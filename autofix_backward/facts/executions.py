"""Where a run is: its calls, and the executions of its statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence

from autofix_backward.facts.scopes import Function, FunctionSyntax, Module, Scope
from autofix_backward.facts.values import Value
from autofix_backward.project.source import Source

Syntax = ast.stmt | ast.expr
FOREVER = 1 << 60


class Frame:
    __slots__ = (
        "call",
        "depth",
        "function",
        "module",
        "on_yield",
        "receiver",
        "result",
        "returned_at",
        "scope",
        "start",
    )

    def __init__(self, module: Module, scope: Scope, function: Function | None, depth: int) -> None:
        self.module = module
        self.scope = scope
        self.function = function
        self.depth = depth
        self.start = 0
        self.call: Syntax | None = None
        self.receiver: Value | None = None
        self.result: Value | None = None
        self.returned_at: Execution | None = None
        self.on_yield: Callable[[Value], object] | None = None

    @property
    def definition(self) -> FunctionSyntax | None:
        return self.function.syntax if self.function else None

    @property
    def function_name(self) -> str:
        """Empty for a top level and for a lambda."""
        return getattr(self.definition, "name", "")

    @property
    def is_constructor(self) -> bool:
        return self.function_name == "__init__"


class Execution:
    """One execution of a statement, or one pass of a loop. They form a tree, across calls."""

    __slots__ = ("changes", "end", "frame", "guessed", "is_pass", "parent", "start", "syntax")

    def __init__(self, syntax: Syntax, frame: Frame, parent: Execution | None, start: int) -> None:
        self.syntax = syntax
        self.frame = frame
        self.parent = parent
        self.start = start
        self.end = FOREVER
        self.is_pass = False
        self.changes = False  # It is an `if` that lets only some passes do what it holds.
        self.guessed: Sequence[Hashable] = ()  # The tests that an `if` had to guess.

    @property
    def source(self) -> Source:
        return self.frame.module.source

    @property
    def is_statement(self) -> bool:
        return isinstance(self.syntax, ast.stmt) and not self.is_pass

    @property
    def expression(self) -> ast.expr | None:
        """What its statement assigns, returns or evaluates."""
        return getattr(self.syntax, "value", None)

    def is_beside(self, other: Execution) -> bool:
        """Both are in one run of one statement or function."""
        return self.parent is other.parent and self.frame is other.frame

    def outwards(self) -> Iterator[Execution]:
        """Itself, and the executions that it happened within."""
        execution = self
        while execution.parent is not None:
            yield execution
            execution = execution.parent

    def passes(self) -> list[Execution]:
        """The passes of the loops around it, innermost first."""
        return [each for each in self.outwards() if each.is_pass]

    @property
    def innermost_pass(self) -> Execution | None:
        return next((each for each in self.outwards() if each.is_pass), None)

    @property
    def open_tests(self) -> frozenset[Hashable]:
        """The guesses that had to come out as they did for it to run."""
        return frozenset(question for each in self.outwards() for question in each.guessed)

    def covers(self, time: int) -> bool:
        return self.start <= time <= self.end

"""Places in the source, and small questions about the syntax there."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from autofix_backward.facts.executions import Execution, Frame, Syntax
from autofix_backward.facts.graph import Computation, Node
from autofix_backward.findings import Span, quoted
from autofix_backward.project.source import Source
from autofix_backward.syntax.flow import Flow, flow_of
from autofix_backward.syntax.nesting import Owner
from autofix_backward.syntax.origins import name_for
from autofix_backward.syntax.scanning import Definition

if TYPE_CHECKING:
    from autofix_codemods.plans import Range

FileLine = tuple[Path, int]
JUMPS = (ast.Break, ast.Continue, ast.Return)


class Location(NamedTuple):
    source: Source
    syntax: Syntax | ast.keyword

    @property
    def span(self) -> Span:
        """Of a compound statement, only what it is about."""
        shown = getattr(self.syntax, "iter", None) or getattr(self.syntax, "test", None)
        is_compound = isinstance(self.syntax, ast.stmt)
        return self.source.span(shown if shown and is_compound else self.syntax)

    @property
    def range(self) -> Range:
        from autofix_codemods.plans import Range  # Slow to import, and a clean run needs no plan.

        return Range(*self.source.offsets(self.source.span(self.syntax)))

    @property
    def text(self) -> str:
        start, end = self.range
        return self.source.text[start:end]

    @property
    def quoted(self) -> str:
        return quoted(self.text)


def locate(execution: Execution, syntax: Syntax | None = None) -> Location:
    return Location(execution.source, syntax or execution.syntax)


def line_of(place: Location) -> FileLine:
    return place.source.path, place.syntax.lineno


def frames(execution: Execution) -> list[Frame]:
    """Innermost first."""
    return list(dict.fromkeys(each.frame for each in execution.outwards()))


def seen_from(execution: Execution, syntax: Syntax, known: Collection[Frame]) -> Location:
    """The place itself, or the call that leads to it from one of those frames."""
    found = locate(execution, syntax)
    frame = execution.frame
    for each in execution.outwards():
        if each.frame is not frame:
            if each.is_pass and each.syntax is frame.call:
                break  # A framework made the call.
            found, frame = locate(each, frame.call), each.frame
        if frame in known:
            break
    return found


def is_forward(frame: Frame) -> bool:
    return frame.function_name == "forward"


def body_of(frame: Frame) -> list[ast.stmt]:
    return _owner(frame).body


def flow_in(frame: Frame) -> Flow:
    return flow_of(_owner(frame))


def _owner(frame: Frame) -> Owner:
    function = frame.definition
    return function if isinstance(function, Definition) else frame.module.source.tree


def walk(statements: Collection[ast.AST]) -> Iterator[ast.AST]:
    for statement in statements:
        yield from ast.walk(statement)


def is_variable(expression: ast.AST) -> bool:
    """`h`, `self.h` or `state["h"]`"""
    while isinstance(expression, ast.Attribute | ast.Subscript):
        expression = expression.value
    return isinstance(expression, ast.Name)


def is_same(first: ast.AST, second: ast.AST) -> bool:
    return type(first) is type(second) and ast.unparse(first) == ast.unparse(second)


def summands(expression: ast.expr) -> list[ast.expr]:
    found = []
    while isinstance(expression, ast.BinOp) and isinstance(expression.op, ast.Add | ast.Sub):
        found.append(expression.right)
        expression = expression.left
    return [expression, *reversed(found)]


def total_of(statement: ast.AST) -> ast.expr | None:
    """The target of `total += term` or `total = total + term`."""
    if isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add | ast.Sub):
        return statement.target
    match statement:
        case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
            parts = summands(value)
            return target if len(parts) > 1 and any(is_same(target, x) for x in parts) else None
    return None


def is_true(expression: ast.expr | None) -> bool:
    return isinstance(expression, ast.Constant) and expression.value is True


def keyword(call: Syntax, name: str) -> ast.keyword | None:
    return next((each for each in getattr(call, "keywords", ()) if each.arg == name), None)


def unused_name(source: Source, *preferred: str) -> str:
    options = name_options(preferred)
    return next(x for x in options if not re.search(rf"(?<![\w.]){re.escape(x)}\b", source.code))


def name_options(preferred: Sequence[str]) -> Iterator[str]:
    return chain(preferred, (f"{preferred[0]}_{number}" for number in count(2)))


def torch_name(place: Location | Execution) -> str:
    """What new code there can call torch by: `torch`, or the `th` of `import torch as th`."""
    return name_for(place.source.tree, "torch", place.syntax.lineno)


def place_of(node: Node | Computation) -> tuple[object, ...]:
    """Its site, and the calls that led there."""
    return (node.site, *(frame.call for frame in frames(node.execution)))


def is_timed(execution: Execution) -> bool:
    """Whether a notebook runs it for its time, and not for its result."""
    return any(each.source.is_benchmark(each.syntax.lineno) for each in execution.outwards())

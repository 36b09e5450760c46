"""Quick searches for statements, definitions and calls, which read no expression."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence, Set

from autofix_backward.project.source import Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_CALLED = re.compile(r"\b(\w++)\(")
_FEW_NAMES = 40  # For up to this many, a search for each is quicker than a list of all calls.
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def text_between(source: Source, first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> str:
    """The whole lines from one node to another."""
    return "".join(source.lines[first.lineno - 1 : last.end_lineno])


def calls(text: str, name: str) -> bool:
    """Whether the text has a call of that name, outside comments and doctests."""
    start = text.find(f"{name}(")
    while start >= 0 and not _starts_call(text, start):
        start = text.find(f"{name}(", start + 1)
    return start >= 0


def _starts_call(text: str, start: int) -> bool:
    before = text[text.rfind("\n", 0, start) + 1 : start]
    is_whole = not (before[-1:].isalnum() or before.endswith(("_", "`", "def ")))
    return is_whole and not before.lstrip().startswith(("#", ">>>", "..."))


def called_names(text: str) -> set[str]:
    return set(_CALLED.findall(text))


def called_among(text: str, names: Set[str]) -> Iterator[str]:
    """Those of the names that the text calls. One may come more than once."""
    if len(names) <= _FEW_NAMES:
        return (name for name in names if calls(text, name))
    found = _CALLED.finditer(text)
    return (each[1] for each in found if each[1] in names and _starts_call(text, each.start()))


def calls_any(text: str, names: Set[str]) -> bool:
    return any(called_among(text, names))


def statements_in(body: Sequence[ast.AST], nested: bool = True) -> Iterator[ast.stmt]:
    """Every statement, in order; with `nested`, also those inside definitions."""
    pending = list(reversed(body))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node
        if hasattr(node, "body") and (nested or not isinstance(node, (Definition, ast.ClassDef))):
            for name in reversed(_BLOCKS):
                pending += reversed(getattr(node, name, ()))
        elif isinstance(node, ast.Match):
            pending += reversed(node.cases)


def definitions(body: Sequence[ast.stmt]) -> Iterator[tuple[Definition, ast.ClassDef | None]]:
    """The functions of a module, and the methods of its classes."""
    for statement in statements_in(body, nested=False):
        if isinstance(statement, Definition):
            yield statement, None
        elif isinstance(statement, ast.ClassDef):
            for member in statement.body:
                if isinstance(member, Definition):
                    yield member, statement


def namesakes(tree: ast.AST, name: str) -> list[Definition | ast.Lambda]:
    """The functions of that name, at any depth, from top to bottom."""
    found = (each for each in ast.walk(tree) if isinstance(each, Definition | ast.Lambda))
    named = (each for each in found if getattr(each, "name", "<lambda>") == name)
    return sorted(named, key=lambda each: (each.lineno, each.col_offset))

"""Loops that run once, unless somebody changes an option."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.values import Const
from autofix_backward.project.source import Source
from autofix_backward.queries.lookup import Lookup, assigned
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee, keyword_value, last_name


def optional_count(run: Run, loop: Execution) -> ast.expr | None:
    """`n` in `for _ in range(n)`, if it is not known and its default is at most 1."""
    match loop.syntax:
        case ast.For(iter=ast.Call(args=[count]) as call) if callee(call).endswith("range"):
            names = set(_names(Lookup(run), loop, count))
            for source in (module.source for module in run.modules):
                code = source.code.replace("-", "_")
                if any(name in code and name in _at_most_one(source) for name in names):
                    return count
    return None


@lru_cache(maxsize=16)
def _at_most_one(source: Source) -> frozenset[str]:
    found = (each for node in ast.walk(source.tree) for each in _defaults(node))
    return frozenset(name for name, value in found if value <= 1)


def _names(lookup: Lookup, execution: Execution, count: ast.expr) -> Iterator[str]:
    """All that the number has been called on its way here."""
    value = lookup.value_before(execution, count)
    if isinstance(value, Const):
        return
    stores = [each for each in lookup.run.trace.stores if each.value is value]
    for expression in filter(None, [count, *map(assigned, stores)]):
        yield from filter(None, [last_name(expression), getattr(value, "name", "")])
        yield from filter(None, map(_option, ast.walk(expression)))


def _option(node: ast.AST | None) -> str:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return str(getattr(node, "value", "")).lstrip("-").replace("-", "_") if is_text else ""


def _defaults(node: ast.AST) -> Iterator[tuple[str, int]]:
    """Of `add_argument("--n", default=1)`, `get("n", 1)`, `def f(n=1)` and `n: int = 1`."""
    pairs: list[tuple[str, ast.expr | None]] = []
    if isinstance(node, ast.Call):
        spellings = map(_option, [*node.args, keyword_value(node, "dest")])
        pairs = [(name, keyword_value(node, "default")) for name in spellings]
        pairs += zip(map(_option, node.args), node.args[1:], strict=False)
    elif isinstance(node, ast.arguments):
        pairs += zip((x.arg for x in node.args[::-1]), node.defaults[::-1], strict=False)
        pairs += zip((x.arg for x in node.kwonlyargs), node.kw_defaults, strict=True)
    elif isinstance(node, ast.ClassDef):
        pairs = [(last_name(x.target), x.value) for x in node.body if isinstance(x, ast.AnnAssign)]
    for name, default in pairs:
        if isinstance(default, ast.Constant) and type(default.value) is int:
            yield name, default.value

"""Notes what a function is called in its library, where an import gives it another name."""

from __future__ import annotations

import ast
from functools import lru_cache

_LIBRARIES = ("numpy", "random", "torch")


def mark_calls(tree: ast.Module, code: str) -> None:
    """After `from torch import randperm as order`, `order(n)` has the `own_name` "randperm"."""
    own_names = {
        each.asname: each.name
        for statement in tree.body
        if isinstance(statement, ast.ImportFrom) and not statement.level
        if (statement.module or "").partition(".")[0] in _LIBRARIES
        for each in statement.names
        if each.asname and f"{each.asname}(" in code
    }
    if not own_names:
        return
    nodes = list(ast.walk(tree))
    taken = set(map(_bound_by, nodes))
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name)) if name in own_names and name not in taken:
                vars(node)["own_name"] = own_names[name]


@lru_cache(maxsize=8)
def bindings(tree: ast.Module) -> dict[str, list[ast.AST]]:
    """The targets, parameters, definitions and imports of each name, in any scope."""
    found: dict[str, list[ast.AST]] = {}
    for node in ast.walk(tree):
        if name := imported_as(node) or _bound_by(node):
            found.setdefault(name, []).append(node)
    return found


def imported_as(node: ast.AST) -> str | None:
    return node.asname or node.name.partition(".")[0] if isinstance(node, ast.alias) else None


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias | ast.keyword):
        return None
    return getattr(node, "arg", None) or getattr(node, "name", None)

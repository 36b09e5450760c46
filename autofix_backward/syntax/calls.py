"""Calls, going by their names."""

from __future__ import annotations

import ast


def last_name(node: ast.AST | None) -> str:
    """`step`, of `step` and of `optimizer.step`. Empty for anything else."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def callee(node: ast.AST | None) -> str:
    """The last name of what it calls, before any `import ... as`. Empty if it is no call."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node, "own_name", "") or last_name(node.func)


def keyword_value(call: ast.AST, name: str) -> ast.expr | None:
    return next((each.value for each in getattr(call, "keywords", ()) if each.arg == name), None)


def positional(site: ast.AST) -> list[ast.expr]:
    """Empty if it is no call. A site may also be a `def`, whose `args` are its parameters."""
    return site.args if isinstance(site, ast.Call) else []


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]

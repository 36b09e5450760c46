"""What a name stands for in every run of a file, and not just in the one that was followed."""

from __future__ import annotations

import ast

from autofix_backward.project.syntax.aliases import bindings, imported_as
from autofix_backward.syntax.names import assignment
from autofix_backward.syntax.nesting import nesting_of


def origin(tree: ast.Module, expression: ast.expr, seen: frozenset[str] = frozenset()) -> str:
    """The dotted name of its import, definition or builtin. Empty if it may be several things."""
    if isinstance(expression, ast.Attribute):
        owner = origin(tree, expression.value, seen)
        return owner and f"{owner}.{expression.attr}"
    if not isinstance(expression, ast.Name) or expression.id in seen:
        return ""
    name, parents = expression.id, nesting_of(tree).parents

    def given_by(binding: ast.AST) -> str:
        match binding, parents[binding]:
            case ast.alias(member), ast.ImportFrom(module, _, level):
                return f"{'.' * level}{module or ''}.{member}"
            case ast.alias(module, other), _:
                return module if other else name
            case ast.FunctionDef() | ast.ClassDef(), _:
                return name if len(found) == 1 else ""
        target, value = assignment(parents[binding]) or (None, None)
        return origin(tree, value, seen | {name}) if value and target is binding else ""

    found = bindings(tree).get(name, [])
    first, *others = set(map(given_by, found)) or {name}
    return "" if others else first


def name_for(tree: ast.Module, module: str, line: int) -> str:
    """What new code on that line can call the module by. Empty if nothing imports it by then."""
    above = (each for each in tree.body if each.lineno < line)
    imports = (each for each in above if isinstance(each, ast.Import | ast.ImportFrom))
    found = {
        imported_as(alias) or ""
        for each in imports
        for alias in each.names
        if _may_be(alias, module)
    }
    fit = [name for name in sorted(found) if origin(tree, ast.Name(name)) == module]
    return module if module in fit else next(iter(fit), "")


def _may_be(alias: ast.alias, module: str) -> bool:
    return module.rpartition(".")[2] in alias.name.split(".")

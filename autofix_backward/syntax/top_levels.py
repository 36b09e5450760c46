"""Which statements of an imported module must run at once, and which can wait until used."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from autofix_backward.project.source import Source
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.scanning import Definition, called_names, statements_in, text_between

ANNOUNCES = "__init_subclass__"
_CONTAINERS = frozenset("OrderedDict dict list tuple set frozenset TypeVar".split())


class TopLevel:
    """A program uses a few names of a library's module, of hundreds."""

    def __init__(self, source: Source) -> None:
        body = source.tree.body
        bound = Counter(name for x in statements_in(body, nested=False) for name in _bound(x))
        own = {name for x in body if not _is_import(x) for name in _bound(x)}
        self.eager: list[ast.stmt] = []
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.deferred: dict[str, ast.stmt] = {}
        announces = ANNOUNCES in source.text
        for statement in body:
            names = list(_bound(statement))
            if not names or "*" in names or any(bound[name] > 1 for name in names):
                self.eager.append(statement)
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                self.imports.append(statement)
            elif names[1:] or _may_act(source, statement, own, announces):
                self.eager.append(statement)
            else:
                self.deferred[names[0]] = statement


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _bound(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            yield from (each.asname or each.name.partition(".")[0] for each in aliases)
        case ast.Assign(targets):
            yield from _variables(targets)
        case ast.AnnAssign(target) | ast.AugAssign(target) | ast.For(target):
            yield from _variables([target])
        case ast.With(items):
            yield from _variables([x.optional_vars for x in items if x.optional_vars])


def _variables(targets: list[ast.expr]) -> Iterator[str]:
    for target in targets:
        if isinstance(target, ast.Name):
            yield target.id
        elif isinstance(target, ast.Tuple | ast.List):
            yield from _variables(target.elts)


def _may_act(source: Source, statement: ast.stmt, own: set[str], announces: bool) -> bool:
    """It may fill a registry, or make weights or a graph, whose time matters."""
    if isinstance(statement, ast.ClassDef):
        return bool(statement.keywords) or (announces and bool(statement.bases))
    if isinstance(statement, Definition):
        callees = (getattr(each, "func", each) for each in statement.decorator_list)
        return any(last_name(getattr(each, "value", each)) in own for each in callees)
    match statement:
        case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, value) if value:
            if isinstance(value, ast.Call) and list(map(last_name, value.args)) == ["__name__"]:
                return False  # A logger.
            if any(getattr(value, entries, None) for entries in ("args", "elts", "keys")):
                return not called_names(text_between(source, value, value)) <= _CONTAINERS
    return True

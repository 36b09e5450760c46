"""The names that a statement reads and writes, with the blocks below it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from autofix_backward.syntax.flow import defines, header, uses

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Assignment = ast.Assign | ast.AnnAssign
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def own_statements(body: Iterable[ast.AST]) -> list[ast.stmt]:
    """With those below them, in order, but without the bodies of functions and classes."""
    found = []
    for node in body:
        if isinstance(node, ast.stmt):
            found.append(node)
        if not isinstance(node, _DEFINITIONS | ast.expr):
            found += own_statements(ast.iter_child_nodes(node))
    return found


def parameters(function: Function) -> list[str]:
    spec = function.args
    every = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
    return [each.arg for each in every if each]


def names_in(*code: ast.AST) -> set[str]:
    """Every variable that it mentions."""
    return {x.id for each in code for x in ast.walk(each) if isinstance(x, ast.Name)}


def is_target(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def assignment(statement: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """Its only target and its value, with or without an annotation."""
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            return target, value
    return None


def writes(statement: ast.AST) -> set[str]:
    return {name for each in own_statements([statement]) for name in defines(each)}


def bound_inside(statement: ast.AST) -> set[ast.Name]:
    """The occurrences of its comprehensions' variables, and of its lambdas' parameters."""
    found: set[ast.Name] = set()
    for node in ast.walk(statement):
        names = names_in(*(each.target for each in getattr(node, "generators", ())))
        if names := set(parameters(node)) if isinstance(node, ast.Lambda) else names:
            found.update(x for x in ast.walk(node) if isinstance(x, ast.Name) and x.id in names)
    return found


def reads(statement: ast.AST) -> list[ast.Name]:
    """The variables that it reads before it has set them."""
    if not isinstance(statement, ast.stmt):
        statement = ast.Expr(statement) if isinstance(statement, ast.expr) else ast.Pass()
    local = bound_inside(statement)
    found = [name for name in uses(statement) if name not in local]
    for field in ("body", "orelse") if not isinstance(statement, _DEFINITIONS) else ():
        known = defines(statement)
        for each in getattr(statement, field, ()):
            found += [name for name in reads(each) if name.id not in known]
            known |= defines(each)
    return found


def names_read(statement: ast.AST) -> set[str]:
    return {name.id for name in reads(statement)}


def changed_in_place(statement: ast.AST) -> set[str]:
    """The variables on whose values it works: `x.mul_(2)`, `x[i] = y`, `x.append(y)`, `x += y`."""
    found = set()
    for each in own_statements([statement]):
        match each:
            case (
                ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
                | ast.Assign([ast.Subscript(ast.Name(name))])
                | ast.AnnAssign(ast.Subscript(ast.Name(name)))
                | ast.AugAssign(ast.Name(name) | ast.Subscript(ast.Name(name)))
            ):
                found.add(name)
    return found


def affected(statement: ast.AST) -> set[str]:
    return writes(statement) | changed_in_place(statement)


def attributes(statement: ast.AST, context: type[ast.expr_context]) -> list[ast.Attribute]:
    nodes = (each for each in ast.walk(statement) if isinstance(each, ast.Attribute))
    return [each for each in nodes if isinstance(each.ctx, context)]


def declared(statements: Iterable[ast.stmt], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for each in statements if isinstance(each, kind) for name in each.names}


def free_names(node: ast.AST) -> set[str]:
    """The variables around it that a function or a class reads."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    found = {name for child in ast.iter_child_nodes(node) for name in free_names(child)}
    if isinstance(node, Function):
        body = own_statements(node.body) if isinstance(node.body, list) else []
        outer = declared(body, ast.Global) | declared(body, ast.Nonlocal)
        own = {*parameters(node), *(name for each in body for name in defines(each))}
        return (found - own) | outer
    return found


_free_in = lru_cache(maxsize=256)(free_names)


def closure_readers(statements: Collection[ast.stmt], name: str) -> set[ast.stmt]:
    """Those of one scope's statements that may run a function which reads this variable."""
    free = {each: _free_in(each) for each in statements if isinstance(each, _DEFINITIONS)}
    functions: set[str] = set()
    while more := {d.name for d, read in free.items() if read & {name, *functions}} - functions:
        functions |= more
    classes = {each.name for each in free if isinstance(each, ast.ClassDef)}
    others = [each for each in statements if each not in free and hasattr(each, "lineno")]
    found, wanted = set(), {name, *functions}
    for statement in others:
        called = {each.func for each in _calls(statement)}
        for node in header(statement):
            is_named = isinstance(node, ast.Name) and node.id in functions
            if is_named and node in called and getattr(node, "id", "") not in classes:
                found.add(statement)
            elif is_named or (isinstance(node, ast.Lambda) and free_names(node) & wanted):
                # Once it is kept or handed on, any later call may run it.
                later = (each for each in others if each.lineno >= statement.lineno)
                found.update(each for each in later if any(_calls(each)))
    return found


def _calls(statement: ast.stmt) -> Iterator[ast.Call]:
    return (each for each in header(statement) if isinstance(each, ast.Call))

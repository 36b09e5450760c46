"""The expression that a store took its value from, and what its text tells where no run does."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.events import Store
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.values import NONE, Const, Value
from autofix_backward.libraries.torch.operations import OPERATIONS, Effect

_APPENDING = ("append", "appendleft", "insert", "add", "put")


def constants_of(expression: ast.expr) -> Iterator[Value]:
    """The plain values that it may give in place of a tensor: the 0 of `max(0, x)`."""
    options: Sequence[ast.expr] = ()
    match expression:
        case ast.IfExp(_, body, orelse):
            options = body, orelse
        case ast.Call(ast.Name("max" | "min"), [_, _, *_]):
            yield Const(0)
    for option in options:
        if isinstance(option, ast.Constant):
            yield Const(option.value)
        yield from constants_of(option)


def written(statement: ast.stmt, target: ast.AST) -> Iterator[Value]:
    """What an assignment that never ran gives, as far as its text tells."""
    if isinstance(statement, ast.AugAssign):
        return
    is_whole = target in getattr(statement, "targets", [getattr(statement, "target", None)])
    value = getattr(statement, "value", None)
    yield _spelled(value) if is_whole and value else Unknown()


def _spelled(expression: ast.expr) -> Value:
    match expression:
        case ast.Constant(value):
            return NONE if value is None else Const(value)
        case ast.Tuple(items) | ast.List(items):
            kind = "tuple" if isinstance(expression, ast.Tuple) else "list"
            return Seq(kind, list(map(_spelled, items)))
        case ast.BinOp(left, _, right):
            if any(type(_spelled(each)) is Tensor for each in (left, right)):
                return Tensor()
        case ast.Call(ast.Attribute(receiver, name)):
            effect = OPERATIONS.get(name)
            if effect is Effect.SAME:
                return _spelled(receiver)
            if effect in (Effect.CUTS, Effect.VIEW, Effect.PASSES, Effect.SAVES):
                return Tensor()
    return Unknown()


def stored_expression(store: Store) -> ast.expr | None:
    statement, target = store.execution.syntax, store.target
    if isinstance(target, ast.ListComp | ast.GeneratorExp):
        return None if isinstance(target.elt, ast.Starred) else target.elt
    if isinstance(target, ast.Call):
        appends = getattr(target.func, "attr", "") in _APPENDING
        return target.args[-1] if appends and target.args else None
    if isinstance(statement, ast.AugAssign) and isinstance(statement.value, ast.List):
        return statement.value.elts[0] if len(statement.value.elts) == 1 else None
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return None
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    if targets == [target]:
        return statement.value
    whole, value = targets[0], statement.value
    if isinstance(whole, ast.Tuple) and isinstance(value, ast.Tuple):
        return next((v for t, v in zip(whole.elts, value.elts, strict=False) if t is target), None)
    return None

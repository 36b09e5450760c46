"""Tells a `with` that only watches its block, as a timer does, from one that sets how it runs."""

from __future__ import annotations

import ast
from collections.abc import Collection

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Class, Function
from autofix_backward.facts.values import External
from autofix_backward.queries.effects import purity
from autofix_backward.queries.effects.actions import seen_in
from autofix_backward.queries.lookup import Lookup, is_always
from autofix_backward.queries.places import body_of, walk
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import last_name

_PROTOCOL = ("__enter__", "__exit__")
_STEERING = ast.With | ast.ExceptHandler | ast.Delete | ast.Import | ast.ImportFrom | ast.Match


def only_watches(lookup: Lookup, context: Execution) -> bool:
    """It leaves the libraries' state be. What it does to variables counts as any change does."""
    statement = context.syntax
    assert isinstance(statement, ast.With)
    items = list(walk(statement.items))
    own = {
        each.frame: each
        for each in lookup.run.history.started(context.start + 1, context.end)
        if each.frame is not context.frame and seen_in(context.frame, each, each.syntax) in items
    }
    if not all(_is_read_in_full(lookup, context, each, own) for each in statement.items):
        return False
    code = [(context, node) for node in items]
    code += [(last, node) for frame, last in own.items() for node in walk(body_of(frame))]
    return all(map(_is_plain, own)) and all(_watches(lookup, *each, own) for each in code)


def _is_read_in_full(
    lookup: Lookup, context: Execution, item: ast.withitem, own: Collection[Frame]
) -> bool:
    """The manager is made on the spot, and all that it does on entry and exit has been followed."""
    if item.optional_vars or not isinstance(call := item.context_expr, ast.Call):
        return False
    callee = lookup.value_before(context, call.func)
    if not is_always(context, call.func, callee):
        return False  # `precision = autocast if on_gpu else nullcontext`
    ran = {each.function.syntax for each in own if each.function}
    if isinstance(callee, Class):
        methods = {*filter(None, [callee.find("__init__")]), *map(callee.find, _PROTOCOL)}
        return not callee.libraries and all(getattr(x, "syntax", None) in ran for x in methods)
    if isinstance(callee, Function):
        decorators = getattr(callee.syntax, "decorator_list", ())
        return callee.syntax in ran and "contextmanager" in map(last_name, decorators)
    return isinstance(callee, External) and callee.name == "contextlib.nullcontext"


def _is_plain(frame: Frame) -> bool:
    """Another decorator may be a context itself, and `__exit__` may swallow an error."""
    function = frame.definition
    if not isinstance(function, ast.FunctionDef):
        return False
    if function.name == "__exit__":
        results = (each.value for each in ast.walk(function) if isinstance(each, ast.Return))
        if any(each and getattr(each, "value", True) for each in results):
            return False
    return all(last_name(each) == "contextmanager" for each in function.decorator_list)


def _watches(lookup: Lookup, last: Execution, node: ast.AST, own: dict[Frame, Execution]) -> bool:
    match node:
        case ast.Call():
            return _calls_a_watcher(lookup, last, node, own)
        case ast.AugAssign(target):
            return type(lookup.value_before(last, target)) is not Tensor
        case ast.Attribute(owner) | ast.Subscript(owner) if names.is_target(node):
            return _is_a_record(lookup, last, owner)
    return not isinstance(node, _STEERING)


def _calls_a_watcher(
    lookup: Lookup, last: Execution, call: ast.Call, own: dict[Frame, Execution]
) -> bool:
    func = call.func
    if isinstance(func, ast.Attribute) and func.attr == "append":
        return isinstance(lookup.value_before(last, func.value), Container)
    callee = lookup.value_before(last, func)
    if callee is None and isinstance(func, ast.Name):
        callee = lookup.run.history.callees.get(call)
    is_own_method = (
        isinstance(callee, Function) and callee.cls and _is_self(last, getattr(func, "value", None))
    )
    if not (is_own_method or is_always(last, func, callee)):
        return False
    if isinstance(callee, Class | Function):
        return any(frame.call is call for frame in own)
    return isinstance(callee, External) and purity.only_watches(callee.name)


def _is_a_record(lookup: Lookup, last: Execution, expression: ast.expr) -> bool:
    """A list, a dict or the manager itself. Another object may be a model for the next caller."""
    return _is_self(last, expression) or isinstance(
        lookup.value_before(last, expression), Container
    )


def _is_self(execution: Execution, expression: ast.expr | None) -> bool:
    frame = execution.frame
    given = frame.scope.arguments.get(getattr(expression, "id", ""))
    return isinstance(given, Object) and given is frame.receiver

"""Executes statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from autofix_backward.facts.containers import Object, Seq
from autofix_backward.facts.graph import Tensor, Unknown, plain
from autofix_backward.facts.scopes import GradMode, Import, Scope
from autofix_backward.facts.values import NONE, Call, Const, Count, Stream, Value
from autofix_backward.interpreter import (
    arithmetic,
    branches,
    contexts,
    definitions,
    loops,
    names,
    targets,
)
from autofix_backward.interpreter.expressions import EVALUATORS
from autofix_backward.interpreter.machine import Jump, Machine
from autofix_backward.syntax.calls import last_name


def _expression(m: Machine, statement: ast.Expr) -> None:
    expression = statement.value
    EVALUATORS[type(expression)](m, expression)


def _assign(m: Machine, statement: ast.Assign) -> None:
    expression = statement.value
    value = EVALUATORS[type(expression)](m, expression)
    if type(value) is Const and m.pass_start and _counts(statement):
        value = _counted(value)
    for target in statement.targets:
        targets.assign(m, target, value)


def _counts(statement: ast.Assign) -> bool:
    """`n = n + 1`"""
    value, target = statement.value, statement.targets[0]
    return isinstance(value, ast.BinOp) and any(
        ast.unparse(part) == ast.unparse(target)
        for part in ast.walk(value)
        if type(part) is type(target) and last_name(part) == last_name(target)
    )


def _counted(value: Value) -> Value:
    if not isinstance(value, Const) or not isinstance(value.value, (int, float)):
        return value
    return Count(value.value) if isinstance(value.value, int) else plain(varies=True)


def _annotated(m: Machine, statement: ast.AnnAssign) -> None:
    if statement.value:
        targets.assign(m, statement.target, m.evaluate(statement.value))


def _augmented(m: Machine, statement: ast.AugAssign) -> None:
    old, operand = m.evaluate(statement.target), m.evaluate(statement.value)
    name, _ = arithmetic.OPERATORS[type(statement.op)]
    new = old
    if isinstance(old, Seq) and old.kind != "tuple" and name == "add":
        m.call_method(old, "extend", Call(statement, [operand]))
        return
    if isinstance(old, Tensor) and (not isinstance(old, Unknown) or old.leaf or old.alias_of):
        m.library.mutate(m, name, old, operand, statement)
        if isinstance(statement.target, ast.Attribute) and statement.target.attr == "data":
            return
    else:
        new = arithmetic.binary(m, statement.op, old, operand, statement)
        if isinstance(old, Unknown):
            m.library.overwrite(m, old, new, statement)
        new = _counted(new) if m.pass_start or m.frame.depth else new
    targets.assign(m, statement.target, new)


def _delete(m: Machine, statement: ast.Delete) -> None:
    for target in statement.targets:
        targets.delete(m, target)


def _if(m: Machine, statement: ast.If) -> Jump | None:
    body = statement.body if branches.choose(m, statement) else statement.orelse
    return m.run(body) if body else None


class _Passes:
    """Runs a loop's body, and remembers how it was left."""

    def __init__(self, m: Machine, statement: ast.For | ast.AsyncFor | ast.While) -> None:
        self._m = m
        self._statement = statement
        self._exit: Jump | None = None

    def __call__(self, item: Value) -> bool:
        if not isinstance(self._statement, ast.While):
            targets.assign(self._m, self._statement.target, item)
        jump = self._m.run(self._statement.body)
        self._exit = None if jump is Jump.CONTINUE else jump
        return self._exit is None

    def finish(self) -> Jump | None:
        if self._exit is None:
            return self._m.run(self._statement.orelse)
        return None if self._exit is Jump.BREAK else self._exit


def _for(m: Machine, statement: ast.For | ast.AsyncFor) -> Jump | None:
    passes = _Passes(m, statement)
    loops.iterate(m, m.evaluate(statement.iter), statement, passes)
    return passes.finish()


def _while(m: Machine, statement: ast.While) -> Jump | None:
    passes = _Passes(m, statement)
    loops.Loop(m, statement).run(
        lambda _: NONE if branches.enters(m, statement.test) else None, passes
    )
    return passes.finish()


def _with(m: Machine, statement: ast.With | ast.AsyncWith) -> Jump | None:
    return _enter(m, statement.items, statement.body)


def _enter(m: Machine, items: Sequence[ast.withitem], body: list[ast.stmt]) -> Jump | None:
    if not items:
        return m.run(body)
    item = items[0]
    manager = m.evaluate(item.context_expr)
    frame, scope, execution = m.frame, m.scope, m.execution
    jumps: list[Jump | None] = []

    def inside(value: Value) -> None:
        outside = m.frame, m.scope, m.execution
        m.frame, m.scope, m.execution = frame, scope, execution
        try:
            if item.optional_vars:
                targets.assign(m, item.optional_vars, value)
            jumps.append(_enter(m, items[1:], body))
        finally:
            m.frame, m.scope, m.execution = outside

    call = Call(item.context_expr, [])
    if isinstance(manager, GradMode):
        before = m.grad_enabled if manager.restores is None else manager.restores
        m.grad_enabled = manager.enabled
        try:
            inside(NONE)
        finally:
            m.grad_enabled = before
    elif isinstance(manager, Stream):
        manager.drive(lambda value: None if jumps else inside(value))
    elif isinstance(manager, Object) and manager.cls and manager.cls.find("__enter__"):
        inside(m.call_method(manager, "__enter__", call))
        m.call_method(manager, "__exit__", call.given([NONE] * 3))
    elif contexts.is_unread(m, item.context_expr, manager):
        with m.assuming(contexts.leaves_gradients_on(m, item.context_expr)):
            inside(manager)
    if not jumps:
        inside(manager)
    return jumps[0]


def _try(m: Machine, statement: ast.Try | ast.TryStar) -> Jump | None:
    other_errors, missing = len(m.trace.other_errors), len(m.trace.missing)
    jump = m.run(statement.body)
    has_missed = len(m.trace.missing) > missing and _is_look_up(statement)
    if (jump is Jump.RAISE or has_missed) and statement.handlers:
        jump = m.run(statement.handlers[0].body)
    elif jump is None:
        jump = m.run(statement.orelse)
    if statement.handlers:
        del m.trace.other_errors[other_errors:]
    return m.run(statement.finalbody) or jump


def _is_look_up(statement: ast.Try | ast.TryStar) -> bool:
    """`try: return cache[key]`, with a handler for the first time."""
    value = getattr(statement.body[0], "value", None)
    return len(statement.body) == 1 and isinstance(value, (ast.Subscript, ast.Attribute))


def _match(m: Machine, statement: ast.Match) -> Jump | None:
    subject = m.evaluate(statement.subject)
    for case in statement.cases:
        pattern = case.pattern
        if isinstance(pattern, ast.MatchValue | ast.MatchSingleton):
            value = pattern.value
            constant = value if isinstance(value, ast.expr) else ast.Constant(value)
            test = ast.Compare(statement.subject, [ast.Eq()], [constant])
            branch = ast.If(ast.copy_location(test, pattern), case.body, statement.cases[-1].body)
            if not branches.choose(m, branch):
                continue
        for part in ast.walk(pattern):
            if isinstance(part, ast.MatchAs) and part.name:
                names.store(m, part.name, subject if part is pattern else m.unknown(), None)
        return m.run(case.body)
    return None


def _return(m: Machine, statement: ast.Return) -> Jump:
    m.frame.result = m.evaluate(statement.value) if statement.value else NONE
    m.frame.returned_at = m.execution
    return Jump.RETURN


def _import(m: Machine, statement: ast.Import | ast.ImportFrom) -> None:
    importer = m.frame.module
    for alias, (name, reference) in zip(
        statement.names, names.imported(importer.source.path, statement), strict=True
    ):
        if name == "*":
            importer.stars.append(reference)
        else:
            m.scope.variables[name] = reference
        if m.is_eager:
            whole = Import(reference.importer, alias.name, 0, None)
            names.run_import(m, reference if reference.member else whole)


def _declare(m: Machine, statement: ast.Global | ast.Nonlocal) -> None:
    outer = m.scope.outer = m.scope.outer or {}
    for name in statement.names:
        home: Scope | None = m.scope.parent if isinstance(statement, ast.Nonlocal) else None
        while home is not None and name not in home.variables:
            home = home.parent
        outer[name] = home or m.frame.module


def _nothing(m: Machine, statement: ast.stmt) -> None:
    return None


EXECUTORS: dict[type, Callable[[Machine, Any], Jump | None]] = {
    **dict.fromkeys(ast.stmt.__subclasses__(), _nothing),
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.If: _if,
    ast.For: _for,
    ast.AsyncFor: _for,
    ast.While: _while,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.Match: _match,
    ast.Return: _return,
    ast.Break: lambda m, statement: Jump.BREAK,
    ast.Continue: lambda m, statement: Jump.CONTINUE,
    ast.Raise: lambda m, statement: Jump.RAISE,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.FunctionDef: definitions.define_function,
    ast.AsyncFunctionDef: definitions.define_function,
    ast.ClassDef: definitions.define_class,
}

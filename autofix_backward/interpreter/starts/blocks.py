"""The last resort for a backward that no path reaches: its own block, in unknown surroundings."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from autofix_backward.facts.executions import Frame
from autofix_backward.facts.graph import UNDEFINED, Unknown
from autofix_backward.facts.scopes import Function, Module, Scope
from autofix_backward.interpreter import calls, targets
from autofix_backward.interpreter.machine import Machine
from autofix_backward.syntax.backwards import BackwardCall
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.names import parameters, writes
from autofix_backward.syntax.scanning import Definition, statements_in

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_TRAINING = ("backward", "zero_grad", "step")
_IMPORTS = (ast.Import, ast.ImportFrom)


class Block(NamedTuple):
    statements: Sequence[ast.stmt]
    functions: Sequence[Definition]  # Those around it, outermost first.
    is_whole: bool  # It is all of its function, or holds every loop around the call.
    given: ast.expr | None = None  # The loss, where the block begins with its backward.


def around(call: BackwardCall) -> Iterator[Block]:
    """From the widest to the narrowest."""
    functions: list[Definition] = []
    inside = call.within
    for depth, (_, statement) in enumerate(call.within[:-1]):
        if isinstance(statement, Definition):
            functions.append(statement)
            inside = call.within[depth + 1 :]
    loop = next((each for _, each in inside if isinstance(each, _LOOPS)), None)
    if functions:
        yield Block(inside[0].body, functions, True)
    if loop:
        yield Block([loop], functions, True)
    if len(inside) > 1:
        yield Block(inside[-1].body, functions, False)
    loss = getattr(call.syntax.func, "value", None)
    if isinstance(loss, (ast.Name, ast.Attribute, ast.Subscript)) and not call.syntax.args:
        onwards = list(takewhile(_only_trains, inside[-1].onwards))
        yield from [Block(onwards, functions, False, loss)] if onwards else []


def _only_trains(statement: ast.stmt) -> bool:
    """Any other call may compute a loss again that is kept out of sight, as `self.loss` is."""
    found = (each for each in ast.walk(statement) if isinstance(each, ast.Call))
    return all(callee(each) in _TRAINING and not each.args for each in found)


def enter(m: Machine, module: Module, block: Block) -> None:
    """Of what lies outside it, only imports and definitions are known."""
    _declare(m, module.source.tree.body, ())
    for syntax in block.functions:
        function = Function(syntax, module, m.scope)
        m.scope = Scope(m.scope)
        m.frame = Frame(module, m.scope, function, m.frame.depth + 1)
        _declare(m, syntax.body, parameters(syntax))
    if block.given:
        targets.assign(m, block.given, Unknown(UNDEFINED))  # As in a pasted fragment.
    m.run(block.statements)


def _declare(m: Machine, body: Sequence[ast.stmt], given: Sequence[str]) -> None:
    variables = {*given, *(name for statement in body for name in writes(statement))}
    m.scope.arguments = {name: calls.argument(name) for name in sorted(variables)}
    m.scope.variables.update(m.scope.arguments)
    statements = list(statements_in(body, nested=False))
    m.run([each for each in statements if isinstance(each, _IMPORTS)])
    m.run([each for each in statements if isinstance(each, (Definition, ast.ClassDef))])

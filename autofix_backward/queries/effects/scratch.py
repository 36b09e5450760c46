"""Tells a scratch tensor, whose values never outlive a call, from a table that collects."""

from __future__ import annotations

import ast

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.scopes import Scope
from autofix_backward.facts.values import Const, Value
from autofix_backward.project.syntax.aliases import bindings
from autofix_backward.queries.lookup import Lookup
from autofix_backward.queries.places import JUMPS
from autofix_backward.queries.run import Run
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import uses
from autofix_backward.syntax.nesting import nesting_of

_COUNTING = frozenset("enumerate len range zip".split())
_NEVER_SWALLOWING = frozenset("autocast enable_grad nullcontext record_function".split())


def sets_the_same_entries(run: Run, write: Execution) -> bool:
    """`for i, j in ROUTES: table[i][j] = ...`, where each call has the same `ROUTES`."""
    statement = write.syntax
    if not isinstance(statement, ast.Assign) or not write.frame.function:
        return False
    table, *others = statement.targets
    indices: list[ast.expr] = []
    while isinstance(table, ast.Subscript):
        indices.append(table.slice)
        table = table.value
    around = {x.syntax for x in write.outwards() if x.frame is write.frame} - {statement}
    around = {each for each in around if not _is_plain_block(each)}
    loops = [each for each in around if isinstance(each, ast.For)]
    if others or not indices or not isinstance(table, ast.Name) or len(loops) < len(around):
        return False
    counters = names.names_in(*(each.target for each in loops))
    body = [each for each in names.own_statements(loops) if each not in loops]
    if any(isinstance(x, JUMPS) or counters & names.writes(x) for x in body):
        return False
    if any(table.id == name.id for x in body if x is not statement for name in uses(x)):
        return False
    choosing = [*indices, *(each.iter for each in loops)]
    calls = {callee(x) for each in choosing for x in ast.walk(each) if isinstance(x, ast.Call)}
    return (
        table.id not in names.names_in(statement.value)
        and calls <= _COUNTING
        and all(_is_fixed(run, write, x) for x in names.names_in(*choosing) - counters - calls)
    )


def _is_plain_block(statement: ast.AST) -> bool:
    """A `with` whose body runs to its end, unless the error leaves it too."""
    return isinstance(statement, ast.With) and all(
        callee(each.context_expr) in _NEVER_SWALLOWING for each in statement.items
    )


def _is_fixed(run: Run, execution: Execution, name: str) -> bool:
    """A literal from outside the function, assigned once, and only counted or gone through."""
    lookup, module = Lookup(run), execution.frame.module
    slot = lookup.variable(execution.frame.scope, name, execution.start)
    value = lookup.entry(slot, execution.start)
    tree = module.source.tree
    mentions = [x for x in nesting_of(tree).named.get(name, ()) if isinstance(x, ast.Name)]
    is_outer = slot.holder is not execution.frame.scope and isinstance(slot.holder, Scope)
    if not is_outer or any(isinstance(x, ast.arg) for x in bindings(tree).get(name, ())):
        return False
    if len(run.history.stores(*slot)) > 1:
        return False
    if value is None or sum(map(names.is_target, mentions)) != 1:
        return False
    parents = nesting_of(tree).parents
    written = next(parents[x] for x in mentions if names.is_target(x))
    if slot.holder is not module and names.names_read(written):
        return False  # `rows = [task]` differs from one call of the enclosing function to the next.
    return _is_literal(value) and (
        isinstance(value, Const)
        or all(
            isinstance(parents[x], ast.For | ast.comprehension) or callee(parents[x]) in _COUNTING
            for x in mentions
            if names.is_read(x)
        )
    )


def _is_literal(value: Value) -> bool:
    if isinstance(value, Seq):
        return not value.past and all(map(_is_literal, value.items))
    return type(value) is Const

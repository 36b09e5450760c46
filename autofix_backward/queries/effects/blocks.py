"""What the syntax proves about which statements run together."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from itertools import takewhile

from autofix_backward.facts.events import Event, Zeroing
from autofix_backward.facts.executions import Execution, Frame, Syntax
from autofix_backward.facts.graph import Backward
from autofix_backward.queries.places import flow_in, walk
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import ENTRY, EXIT, header
from autofix_backward.syntax.names import is_read


def stands_alone(backward: Backward) -> bool:
    """The call is all of its statement."""
    statement = backward.execution.syntax
    return isinstance(statement, ast.Expr) and statement.value is backward.site


def is_optional(statement: Syntax, call: Syntax | None) -> bool:
    """The statement may run without its call: `due and update()`, `update() if due else None`."""
    parts: list[ast.AST] = []
    for node in header(statement):
        if isinstance(node, ast.BoolOp):
            parts += node.values[1:]
        elif isinstance(node, ast.IfExp) and callee(node.body) != callee(node.orelse):
            parts += [node.body, node.orelse]
        elif any(each.ifs for each in getattr(node, "generators", ())):
            parts.append(node)
    return call in set(walk(parts))


def is_called_optionally(backward: Backward) -> bool:
    """Itself, or one of the calls that lead to it."""
    statements = (each.syntax for each in backward.execution.outwards())
    return any(is_optional(x, call) for x in statements for call in backward.place)


def goes_with(zeroing: Zeroing, others: Sequence[Event]) -> bool:
    """It runs whenever all of the others do."""
    tests = {test for each in others for test in each.execution.open_tests}
    is_skipped = _may_be_left_out(zeroing.execution, zeroing.site, [each.time for each in others])
    return zeroing.execution.open_tests <= tests and not is_skipped


def _may_be_left_out(execution: Execution, call: Syntax | None, times: Collection[int]) -> bool:
    """Other than by an `if` around it, in a run that does what happened at those times."""
    for each in takewhile(lambda x: not any(map(x.covers, times)), execution.outwards()):
        statement, frame = each.syntax, each.frame
        is_counted = isinstance(statement, ast.For) and callee(statement.iter) == "range"
        if isinstance(statement, ast.While | ast.Try) or (is_counted and not has_a_pass(each)):
            return True
        if is_optional(statement, call):
            return True
        if each.parent and each.parent.frame is not frame:
            if isinstance(statement, ast.stmt) and not leads_to(frame, ENTRY, [statement]):
                return True
            call = frame.call
    return False


def statements_from(first: Execution, last: Execution) -> list[ast.stmt] | None:
    """Those from one to the other, if both are in one run of one block."""
    if not first.is_beside(last):
        return None
    owner = first.parent.syntax if first.parent and first.parent.frame is first.frame else None
    scope = first.frame.function.syntax if first.frame.function else first.source.tree
    for holder in (owner, scope):
        for name in ("body", "orelse", "finalbody"):
            block = getattr(holder, name, None)
            if isinstance(block, list) and first.syntax in block and last.syntax in block:
                return block[block.index(first.syntax) : block.index(last.syntax) + 1]
    return None


def runs_through(frame: Frame, statements: list[ast.stmt]) -> bool:
    """Once the first has run, nothing leaves before the last: no jump, handler or `yield`."""
    inside = set(walk(statements))
    leaves = any(isinstance(x, ast.Raise | ast.Yield | ast.YieldFrom | ast.Await) for x in inside)
    return not leaves and flow_in(frame).after(statements[0], statements[-1:]) <= inside


def statement_in(frame: Frame, execution: Execution) -> ast.stmt | None:
    """The statement of that frame by which the execution came about."""
    own = (each.syntax for each in execution.outwards() if each.frame is frame and not each.is_pass)
    return next((each for each in own if isinstance(each, ast.stmt)), None)


def leads_to(frame: Frame, start: ast.stmt, goals: Collection[ast.stmt]) -> bool:
    """After `start`, one of the goals runs before the function ends or `start` runs again."""
    return {EXIT, start}.isdisjoint(flow_in(frame).after(start, goals))


def comes_after(frame: Frame, statement: ast.stmt, first: ast.stmt) -> bool:
    """Each time that the statement runs, `first` has run since the last time."""
    flow = flow_in(frame)
    return statement not in flow.after(ENTRY, [first]) | flow.after(statement, [first])


def _is_never_empty(iterable: ast.expr) -> bool:
    match iterable:
        case ast.Tuple(items) | ast.List(items):
            return any(not isinstance(each, ast.Starred) for each in items)
        case ast.Call(ast.Name("range"), [ast.Constant(int(count))]):
            return count > 0
        case ast.Call(ast.Name("enumerate" | "reversed"), [inner, *_]):
            return _is_never_empty(inner)
        case ast.Call(ast.Name("zip"), inners):
            return bool(inners) and all(map(_is_never_empty, inners))
        case ast.Call(ast.Attribute(_, "chunk" | "split" | "tensor_split"), [_, *_]):
            return True  # Even an empty tensor has one part.
    return False


def runs_in_every_pass(loop: Execution, statement: ast.stmt) -> bool:
    """And nothing leaves the function from within the loop."""
    assert isinstance(loop.syntax, ast.For)
    flow, body = flow_in(loop.frame), loop.syntax.body
    inside = set(walk(body))
    before = set() if statement is body[0] else flow.after(body[0], [statement])
    leaves = any(isinstance(x, ast.Return | ast.Yield | ast.YieldFrom) for x in inside)
    is_handled = not set(flow.successors[statement]) <= {*inside, loop.syntax}
    return before <= inside and not (leaves or is_handled or loop.syntax.orelse)


def has_a_pass(loop: Execution) -> bool:
    """Going by what it iterates over, or by the one assignment of that."""
    assert isinstance(loop.syntax, ast.For)
    return _is_never_empty(_spelt_out(loop, loop.syntax.iter))


def _spelt_out(loop: Execution, expression: ast.expr) -> ast.expr:
    match expression:
        case ast.Call(ast.Name("range" | "enumerate" | "zip" | "reversed") as function, args, []):
            return ast.Call(function, [_spelt_out(loop, each) for each in args], [])
        case ast.Name(name):
            return _only_value(loop, name) or expression
    return expression


def _only_value(loop: Execution, name: str) -> ast.expr | None:
    """A list counts only if nothing but the loop gets at it."""
    nodes = list(ast.walk(loop.source.tree))
    named = [x for x in nodes if name in (getattr(x, "id", None), getattr(x, "arg", None))]
    sets = [x for x in named if not is_read(x)]
    for node in nodes:
        if isinstance(node, ast.Assign) and node.targets == sets:
            return None if isinstance(node.value, ast.List) and len(named) > 2 else node.value
    return None

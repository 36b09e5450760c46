"""Which code of a training loop runs also in a pass that puts its backward off.

A run shows such a pass only where it knows that a test changes. So this goes by the syntax, and
trusts only the tests that constants have decided.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import takewhile

from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import Backward
from autofix_backward.queries.effects import blocks
from autofix_backward.queries.history import History
from autofix_backward.queries.places import body_of, walk
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import ENTRY, EXIT, NEW, Flow, header, reachable


def runs_while_waiting(
    history: History, backward: Backward, new: tuple[Execution, str] | None
) -> bool:
    """Whether a new statement, "before" or "after" that one, would. None stands for any place."""
    step = backward.execution.innermost_pass
    if step is None or (new and step.parent and not _is_within(new[0], step.parent)):
        return False
    inside = list(takewhile(lambda x: x is not step, backward.execution.outwards()))
    ran = history.started(step.start, backward.time)
    call: Syntax | None = backward.site
    for frame in dict.fromkeys(each.frame for each in inside):
        around = [each for each in inside if each.frame is frame]
        if blocks.is_optional(around[0].syntax, call):
            return True
        is_here = new is not None and new[0].frame is frame
        flow = Flow(body_of(frame), (new[0].syntax, new[1]) if new and is_here else None)
        start, end = (step.syntax, step.syntax) if frame is step.frame else (ENTRY, EXIT)
        if isinstance(start, ast.stmt) and start in flow.successors:
            waiting = _without_backward(flow, start, around, [x for x in ran if x.frame is frame])
            if end in waiting and (not is_here or NEW in waiting):
                return True
            if is_here and NEW not in waiting:
                return False
        call = frame.call
    return False


def _is_within(execution: Execution, loop: Execution) -> bool:
    return execution is not loop and loop.covers(execution.start)


def _without_backward(
    flow: Flow, start: ast.stmt, around: Sequence[Execution], ran: Sequence[Execution]
) -> set[ast.stmt]:
    """What one pass or call can get to, short of the backward that is in these statements."""
    branches = [each.syntax for each in around if isinstance(each.syntax, ast.If)]
    stops = {around[0].syntax, *(x for x in walk(branches) if calls_backward(x))}
    taken = {NEW, *(each.syntax for each in ran)}
    fixed = {x.syntax for x in ran if isinstance(x.syntax, ast.If)}
    fixed -= {x.syntax for x in ran if x.guessed or x.changes}
    fixed -= {each for each in branches if any(map(calls_backward, walk(each.orelse)))}
    handlers = {x.body[0] for x in walk([y.syntax for y in around]) if type(x) is ast.ExceptHandler}

    def following(statement: ast.stmt) -> list[ast.stmt]:
        if statement in stops or statement is start:
            return []
        ways = flow.successors[statement]
        if statement in fixed:
            return [each for each in ways if each in taken]
        return ways if isinstance(statement, ast.Assert | ast.Raise) else [*{*ways} - handlers]

    return reachable(flow.successors[start][:1], following)


def calls_backward(statement: ast.AST) -> bool:
    return any(callee(each) == "backward" for each in header(statement))

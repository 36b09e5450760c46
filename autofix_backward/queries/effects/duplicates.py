"""Whether a backward call is needless wherever it runs: on every branch, and for every caller."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.events import Zeroing
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.graph import Backward, Node
from autofix_backward.queries.effects import blocks
from autofix_backward.queries.lookup import is_always
from autofix_backward.queries.places import Location, flow_in, frames
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import arguments, last_name
from autofix_backward.syntax.flow import ENTRY
from autofix_backward.syntax.names import own_statements


def statement_for(backward: Backward) -> Execution:
    """Its own; or `differentiate(loss)`, if that function does nothing but make the call."""
    own, frame = backward.execution, backward.execution.frame
    function, caller = frame.definition, own.parent
    if not (isinstance(function, ast.FunctionDef) and caller and blocks.stands_alone(backward)):
        return own
    body = function.body[ast.get_docstring(function) is not None :]
    match caller.syntax:
        case ast.Expr(ast.Call(ast.Name(function.name)) as call) if body == [own.syntax]:
            is_fixed = not function.decorator_list and is_always(caller, call.func, frame.function)
            is_plain = all(isinstance(each, ast.Name | ast.Attribute) for each in arguments(call))
            return caller if call is frame.call and is_fixed and is_plain else own
    return own


def is_same_call(first: Backward, second: Backward) -> bool:
    return first.site is second.site and statement_for(first).syntax is statement_for(second).syntax


def pairs(
    paths: Sequence[Run], needless: Backward
) -> Iterator[tuple[Run, Backward, Backward | None]]:
    """Each run of that call, with another that differentiates its loss too."""
    for run in paths:
        reached_by, backwards = run.lifetimes.reached_by, run.lifetimes.backwards
        for each in backwards:
            if is_same_call(each, needless) and each.roots:
                loss = unscaled(each.roots[0][1])
                others = (x for x in reached_by.get(loss, ()) if not is_same_call(x, each))
                other = next((x for x in others if not x.returns), None)
                if other or not (run.trace.gave_up and each is backwards[-1]):
                    yield run, each, other


def unscaled(root: Node) -> Node:
    return root.parents[0][1] if root.operation == "scale" and root.parents else root


def counted_twice(paths: Sequence[Run], backward: Backward) -> Iterator[Backward]:
    """On any path, the other calls that add the gradient of its loss for the same step."""
    for run, own, other in pairs(paths, backward):
        if other and not (own.returns or own.is_weighted or own.inputs or other.inputs):
            clears = run.history.events(Zeroing, *sorted((own.time, other.time)))
            leaves = run.lifetimes.leaves_of(own)
            is_stepped = not leaves.isdisjoint(run.lifetimes.ownership.updates)
            if is_stepped and not clears:
                yield other


def run_together(needless: Backward, kept: Sequence[Backward]) -> bool:
    """On the syntax: whenever the needless call runs, so does one of the others."""
    ours = frames(needless.execution)
    theirs = [_handing_over(each, ours) for each in kept]
    common = next((each for each in ours if each in frames(theirs[0])), None)
    if common is None or not all(_always_runs(each, common) for each in theirs):
        return False
    if any(map(blocks.is_called_optionally, kept)):
        return False
    if not _always_runs(needless.execution, common):
        return False  # A helper that picks its losses may mean to skip the others.
    start = blocks.statement_in(common, needless.execution)
    goals = {_statement_in(common, each) for each in theirs}
    if start is None:
        return False
    if needless.time > kept[0].time:
        return any(each and blocks.comes_after(common, start, each) for each in goals)
    calls = {statement_for(each).syntax for each in kept if blocks.stands_alone(each)}
    if start is statement_for(needless).syntax and calls & flow_in(common).in_a_row_with(start):
        return True  # A handler gets the error of the other call, in place of this one's.
    return blocks.leads_to(common, start, [each for each in goals if each])


def may_be_called_off(run: Run, needless: Backward, kept: Backward) -> bool:
    """A `raise` or an `assert` stands before the later call, and a handler goes on without it."""
    around = (each.syntax for each in needless.execution.outwards())
    if not any(isinstance(each, ast.Try) and each.handlers for each in around):
        return False
    between = run.history.started(needless.time, kept.time) if needless.time < kept.time else ()
    statements = own_statements(each.syntax for each in between)
    return any(isinstance(each, ast.Raise | ast.Assert) for each in statements)


def _handing_over(backward: Backward, callees: Sequence[Frame]) -> Execution:
    """A framework gets the loss from a `return`. One of `return step(batch)` only passes it on."""
    execution = backward.execution
    for frame in reversed(callees) if isinstance(backward.site, ast.Return) else ():
        if frame.call is execution.expression and frame.returned_at:
            execution = frame.returned_at
    return execution


def _is_alike(first: Frame, second: Frame) -> bool:
    """They may be of different runs."""
    return first.definition is second.definition


def _statement_in(frame: Frame, execution: Execution) -> ast.stmt | None:
    own = next((each for each in frames(execution) if _is_alike(each, frame)), None)
    return blocks.statement_in(own, execution) if own else None


def _always_runs(execution: Execution, common: Frame) -> bool:
    """Within the helpers that the common frame calls for it."""
    for frame in frames(execution):
        if _is_alike(frame, common):
            break
        statement = blocks.statement_in(frame, execution)
        if statement is None or not blocks.leads_to(frame, ENTRY, [statement]):
            return False
    return True


def unseen_callers(paths: Sequence[Run], needless: Backward, kept: Backward) -> Iterator[Location]:
    """Mentions of the helpers around the needless call, other than the calls that were followed."""
    theirs = frames(kept.execution)
    helpers = [each for each in frames(statement_for(needless)) if each not in theirs]
    names = {each.function_name for each in helpers if each.function}
    followed = {
        getattr(frame.call, "func", None)
        for _, each, _ in pairs(paths, needless)
        for frame in frames(each.execution)
    }
    sources = {module.source for run in paths for module in run.modules} if names else ()
    for source in sources:
        for node in ast.walk(source.tree):
            if isinstance(node, ast.Name | ast.Attribute) and node not in followed:
                if last_name(node) in names:
                    yield Location(source, node)

"""What a new statement must prove about its place between two backwards."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import FOREVER, Frame
from autofix_backward.facts.graph import Backward
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.queries.callers import CallSites
from autofix_backward.queries.effects import blocks, waiting
from autofix_backward.queries.gaps import statements_run
from autofix_backward.queries.history import Hop
from autofix_backward.queries.places import body_of, flow_in, is_same, walk
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Obligation
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import ENTRY, EXIT, header, reachable
from autofix_backward.syntax.nesting import nesting_of


def _statement_of(backward: Backward, frame: Frame) -> ast.stmt | None:
    """The statement of that function which makes the call, or leads to it."""
    flow = flow_in(frame)
    around = (each.syntax for each in backward.execution.outwards() if not each.is_pass)
    return next((x for x in around if isinstance(x, ast.stmt) and x in flow.successors), None)


def _next_ones(point: InsertionPoint) -> list[ast.stmt]:
    """What may run right after the new statement."""
    statement, flow = point.execution.syntax, flow_in(point.execution.frame)
    assert isinstance(statement, ast.stmt)
    if point.side == "before":
        return [statement]
    inside = set(ast.walk(statement))
    ends = (x for x in inside if isinstance(x, ast.stmt) and not isinstance(x, ast.Return))
    return [x for each in ends for x in flow.successors.get(each, ()) if x not in inside]


def _passes_it(point: InsertionPoint, statement: ast.stmt, following: ast.stmt) -> bool:
    """Whether the new statement runs between these two."""
    anchor, nesting = point.execution.syntax, nesting_of(point.execution.source.tree)
    is_within = anchor in nesting.outwards(statement)
    if point.side == "before":
        return following is anchor and not is_within
    if not is_within or anchor in nesting.outwards(following):
        return False
    handlers = (x for x in nesting.outwards(following) if isinstance(x, ast.ExceptHandler))
    if any(x not in nesting.outwards(anchor) and x.body[0] is following for x in handlers):
        return False
    if isinstance(statement, ast.Break | ast.Continue):
        loops = (x for x in nesting.outwards(statement) if isinstance(x, ast.For | ast.While))
        return anchor in nesting.outwards(next(loops))
    return not isinstance(statement, ast.Return | ast.Raise)


def _interrupts_itself(evidence: ReuseEvidence) -> bool:
    """A program that raises KeyboardInterrupt uses it as any other error."""
    sources = {module.source for run in evidence.paths for module in run.modules}
    return any(re.search(r"\braise +KeyboardInterrupt\b", each.code) for each in sources)


def _bypassing(
    evidence: ReuseEvidence, point: InsertionPoint, start: ast.stmt, stops: Collection[object] = ()
) -> set[ast.stmt]:
    """All that can run after `start`, and before the new statement or one of `stops` does."""
    flow = flow_in(point.execution.frame)
    # No place is proof against Ctrl-C, which may come between any two statements.
    excused = () if flow.interrupted and _interrupts_itself(evidence) else flow.interrupted

    def following(statement: ast.stmt) -> list[ast.stmt]:
        ways = flow.successors[statement]
        ways = [x for x in ways if x not in excused or isinstance(statement, ast.Raise)]
        return [x for x in ways if x not in stops and not _passes_it(point, statement, x)]

    return reachable(following(start), following)


def _yields_once_per_backward(evidence: ReuseEvidence, point: InsertionPoint) -> bool:
    """It is the generator's only `yield`, and the loop over it always calls backward."""
    step, statement = evidence.earlier.execution.innermost_pass, evidence.earlier.execution.syntax
    if step is None or not isinstance(step.syntax, ast.For) or statement not in step.syntax.body:
        return False
    code = walk(body_of(point.execution.frame))
    return (
        sum(isinstance(each, ast.Yield | ast.YieldFrom) for each in code) == 1
        and isinstance(statement, ast.stmt)
        and blocks.runs_in_every_pass(step, statement)
        and point.execution.covers(step.start)
        and point.execution.frame.call is step.syntax.iter
    )


def is_reached(evidence: ReuseEvidence, point: InsertionPoint) -> Obligation:
    frame = point.execution.frame
    earlier, later = (_statement_of(each, frame) for each in (evidence.earlier, evidence.backward))
    if point.side == "after" and isinstance(point.execution.expression, ast.Yield):
        is_proved = _yields_once_per_backward(evidence, point)
    elif point.side == "after":
        is_proved = earlier is not None and _bypassing(evidence, point, earlier).isdisjoint(
            (later, EXIT)
        )
    elif later is not None:
        is_proved = later not in _bypassing(evidence, point, earlier or ENTRY)
    else:  # It is in a callee, above the statement that takes the old graph up.
        is_proved = point.execution in evidence.first_use.execution.outwards()
    is_proved = is_proved and not any(_untried_backwards(evidence, point, earlier, later))
    return Obligation(is_proved, "every pass that calls backward reaches the new line")


def _untried_backwards(
    evidence: ReuseEvidence, point: InsertionPoint, earlier: ast.stmt | None, later: ast.stmt | None
) -> Iterator[ast.stmt]:
    """Twins of the earlier call that go round the new line, and that no replay sees at work."""
    frame, hop = point.execution.frame, evidence.held_by
    around = (x.syntax for x in evidence.earlier.execution.outwards() if x.frame is frame)
    branches = set(walk([each for each in around if isinstance(each, ast.If)]))
    working = (x for run in evidence.paths for x in run.lifetimes.backwards if x.roots)
    tried = {each.syntax for backward in working for each in backward.execution.outwards()}
    starts = (x for x in evidence.history.stores(*hop.slot) if not x.had_graph) if hop else ()
    restarts = {blocks.statement_in(frame, each.execution) for each in starts}
    for each in filter(waiting.calls_backward, flow_in(frame).successors.keys() - tried):
        if each in branches or (earlier and ast.dump(each) == ast.dump(earlier)):
            if _bypassing(evidence, point, each, restarts) & {each, later}:
                yield each


def serves_only_training(evidence: ReuseEvidence, point: InsertionPoint) -> Obligation:
    """In a callee, a reset also happens for each other caller, such as a loop that generates."""
    frame = point.execution.frame
    function = frame.definition
    is_proved = _statement_of(evidence.earlier, frame) is not None
    if not is_proved and isinstance(function, ast.FunctionDef):
        calls = CallSites(evidence.paths).of(function)
        is_models = function.name in ("forward", "__call__")  # Any file may call it, by any name.
        is_proved = not is_models and calls is not None and len(calls) <= 1
    return Obligation(is_proved, f"only the training step calls `{getattr(function, 'name', '')}`")


def has_no_other_way(evidence: ReuseEvidence) -> Obligation:
    """For a cut within an expression. Replay covers the paths, so the rest must not touch it."""
    ran, hops = statements_run(evidence.paths), evidence.hops(evidence.later_uses)
    accesses: list[tuple[Frame, ast.AST]]
    accesses = [(hop.load.execution.frame, hop.load.expression) for hop in hops]
    stores = (hop.store for hop in hops if hop.store)
    accesses += [(each.execution.frame, each.target) for each in stores if each.target]
    is_touched = any(
        is_same(node, variable)
        for frame, variable in set(accesses)
        for statement in flow_in(frame).successors.keys() - ran
        for node in header(statement)
        if not _only_reports(statement)
    )
    return Obligation(not is_touched, f"no other branch hands {evidence.name} on with its graph")


def _only_reports(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and callee(statement.value) in REPORTING


def waits_for_the_backward(evidence: ReuseEvidence, point: InsertionPoint | None) -> Obligation:
    """A pass that puts its backward off must hand its graph on. Without a point, any pass edits."""
    is_early = waiting.runs_while_waiting(evidence.history, evidence.earlier, point)
    return Obligation(
        not is_early, f"no pass that skips its backward has to hand {evidence.name} on"
    )


def follows_a_backward(evidence: ReuseEvidence, point: InsertionPoint, name: str) -> Obligation:
    """A pass that puts its backward off must keep its terms."""
    earlier = _statement_of(evidence.earlier, point.execution.frame)
    is_proved = waits_for_the_backward(evidence, point).is_proved
    if (
        is_proved
        and point.side == "before"
        and earlier
        and isinstance(point.execution.syntax, ast.stmt)
    ):
        flow, anchor = flow_in(point.execution.frame), point.execution.syntax
        inside = set(ast.walk(anchor))
        left = flow.after(anchor, [earlier]) - inside - {earlier}
        is_proved = not any(anchor in flow.successors[each] for each in left)
    return Obligation(is_proved, f"no pass goes on with {name} after skipping its backward")


def is_unread(
    evidence: ReuseEvidence, point: InsertionPoint, hops: Iterable[Hop], name: str
) -> Obligation:
    """Between a restart and the next use, a reader would get the first value and not the last."""
    is_read = any(
        any(_reads_in_runs(evidence, point, hop)) or any(_reads_in_text(evidence, point, hop))
        for hop in hops
        if point.side == "after" or point.execution not in evidence.first_use.execution.outwards()
    )
    return Obligation(not is_read, f"nothing needs the old {name} after the new line")


def _renewals(evidence: ReuseEvidence, hop: Hop) -> list[Store]:
    """Of the variable, or of the entries of what it holds."""
    stores = evidence.trace.stores
    return [s for s in stores if (s.holder, s.key) == hop.slot or s.holder is hop.load.value]


def _feeding(evidence: ReuseEvidence) -> set[ast.AST]:
    """The statements that take the value to the backward."""
    executions = [node.execution for node in evidence.path]
    executions += (each.load.execution for each in evidence.route(evidence.first_use))
    executions += (each.execution for each in evidence.lifetimes.backwards)
    return {execution.syntax for execution in executions}


def _reads_in_runs(evidence: ReuseEvidence, point: InsertionPoint, hop: Hop) -> Iterator[ast.expr]:
    stores = _renewals(evidence, hop)
    feeding = _feeding(evidence) | {store.execution.syntax for store in stores}
    for since in point.times(evidence.history):
        until = next((store.time for store in stores if store.time > since), FOREVER)
        for load in evidence.history.loads_of(*hop.slot):
            # A test sees that it has started afresh, and a call may get it only to add to it.
            is_exempt = hasattr(load.execution.syntax, "test") or load.execution.covers(until)
            if since < load.time < until and load.execution.syntax not in feeding and not is_exempt:
                yield load.expression


def _reads_in_text(evidence: ReuseEvidence, point: InsertionPoint, hop: Hop) -> Iterator[ast.stmt]:
    """On any way through the function that gets the new line."""
    frame = point.execution.frame
    name = evidence.history.name(frame, point.time, *hop.slot)
    if name is None:
        return
    variable = ast.parse(name.text, mode="eval").body
    flow, nesting = flow_in(frame), nesting_of(point.execution.source.tree)
    around = set(nesting.outwards(nesting.parents[point.execution.syntax]))

    def mentions(statement: ast.stmt, context: type) -> bool:
        nodes = (x for x in header(statement) if isinstance(getattr(x, "ctx", None), context))
        return any(is_same(each, variable) for each in nodes)

    def is_for_a_backward(statement: ast.stmt) -> bool:
        """Such as the one for the terms that are left over after the loop."""
        branches = (x for x in nesting.outwards(statement) if isinstance(x, ast.If))
        whole = next((each for each in branches if each not in around), statement)
        return any(callee(node) == "backward" for node in ast.walk(whole))

    ran = {x.syntax for store in _renewals(evidence, hop) for x in store.execution.outwards()}
    renewing = {x for x in flow.successors if x in ran or mentions(x, ast.Store)} - around
    following = set(_next_ones(point))
    for each in following - renewing:
        following = following | flow.after(each, renewing)
    for each in following - renewing - _feeding(evidence):
        if mentions(each, ast.Load) and not hasattr(each, "test") and not is_for_a_backward(each):
            yield each

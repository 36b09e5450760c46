"""What a step computes or applies to no end. Then its crash may be the only sign of a slip."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator

from autofix_backward.facts.containers import tensors_in
from autofix_backward.facts.events import Store, Update
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import Node, Tensor, Unknown
from autofix_backward.facts.values import Value
from autofix_backward.queries.guesses import misses
from autofix_backward.queries.lookup import Lookup, assigned
from autofix_backward.queries.places import frames
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.running import LINEAR
from autofix_backward.queries.values.same_forward import inputs_of
from autofix_backward.syntax import names

_ABOUT = ("grad", "shape", "size", "device", "dtype")  # These do not read a tensor's values.


def idle_steps(evidence: ReuseEvidence) -> Iterator[Update]:
    """Those after the later backward, whose weights no loss since their last one reaches."""
    backwards, steps = evidence.lifetimes.backwards, evidence.history.events(Update)
    now = evidence.backward.time
    until = next((each.time for each in backwards if each.time > now), FOREVER)
    for step in steps if not evidence.backward.returns else ():
        if step.optimizer and now < step.time < until:
            own = (x.time for x in steps if x.optimizer is step.optimizer and x.time < now)
            since = max(own, default=0)
            if misses(step, [each for each in backwards if since < each.time <= now]):
                yield step


def unused_results(evidence: ReuseEvidence) -> Iterator[Store]:
    """Forwards and losses that no backward reaches, and that no loss takes as data."""
    lifetimes, stores = evidence.lifetimes, _stores(evidence)
    differentiated = {
        (store.target, node.site)
        for run in evidence.paths
        for store in run.trace.stores
        for node in _graphs(store)
        if node in run.lifetimes.reached_by
    }
    calls = {target for target, _ in differentiated}
    # `logits, aux = model(x)` has a use, if either result has.
    serving = set(filter(_is_one_call, (_origin(evidence, x) for x in stores if x.target in calls)))
    trained = {
        x for step in evidence.history.events(Update) for x in step.leaves or ()
    } | lifetimes.ownership.updates.keys()
    losses = {root for each in lifetimes.backwards for _, root in each.roots}
    is_old_loss = any(root.time < evidence.earlier.time for _, root in evidence.backward.roots)
    for store in stores:
        for node in _graphs(store):
            if (store.target, node.site) in differentiated or store.key == "_":
                continue
            behind = lifetimes.behind([node])
            own = {each for each in behind if each not in lifetimes.reached_by}
            is_forward = not trained.isdisjoint(lifetimes.leaves(own))
            is_forward = is_forward and _origin(evidence, store) not in serving
            sources = {parent for each in own for _, parent in each.parents} - own
            is_loss = is_old_loss and not evidence.repeats and not (sources and sources <= losses)
            is_loss = is_loss and any(each.operation not in LINEAR for each in own)
            if (is_forward or is_loss) and not _is_data(evidence, store):
                if is_old_loss or not _is_evaluation(evidence, store):
                    yield store


def _is_evaluation(evidence: ReuseEvidence, store: Store) -> bool:
    """It has inputs and labels of its own, which the later loss does not read."""
    lookup = Lookup(evidence.run)

    def data(executions: Iterable[Execution]) -> set[Value]:
        values = (
            lookup.value_before(x, name) for x in executions for name in names.reads(x.syntax)
        )
        tensors = (x for x in values if isinstance(x, Tensor) and not (x.node or x.leaf))
        return {x for x in tensors if not (isinstance(x, Unknown) and (x.weights or x.is_plain))}

    loads = (
        x for each in tensors_in(store.value, store.time) for x in evidence.history.loads(each)
    )
    own = data([_origin(evidence, store), *(each.execution for each in loads)])
    graph = (x for node in evidence.graph for x in node.execution.outwards())
    return len(own) > 1 and own.isdisjoint(data(x for x in graph if not hasattr(x.syntax, "body")))


def unused_inputs(evidence: ReuseEvidence) -> Iterator[Store]:
    """New versions of the shared forward's input, which no forward reads."""
    lookup = Lookup(evidence.run)
    given = inputs_of(lookup, list(evidence.behind), is_module=True, selects=True)
    lifetimes, trained = evidence.lifetimes, evidence.ownership.updates.keys()
    operands = (each for node in evidence.behind for each in node.operands)
    given |= {x for x in operands if x.leaf and not x.leaf.is_parameter and x.leaf not in trained}
    since = min(node.time for node in evidence.behind)
    for store in _stores(evidence):
        value, execution = store.value, store.execution
        if not isinstance(value, Tensor) or value.scalar or value in given:
            continue
        if not (isinstance(execution.syntax, ast.Assign) and since < execution.start):
            continue
        about = {x.value for x in names.attributes(execution.syntax, ast.Load) if x.attr in _ABOUT}
        read = [x for x in (*names.reads(execution.syntax), store.target) if x not in about]
        values = (lookup.value_before(execution, x) for x in read if isinstance(x, ast.expr))
        made = (node for node in evidence.trace.nodes if execution.covers(node.time))
        behind = lifetimes.leaves(lifetimes.behind(made))
        is_input = not given.isdisjoint(values) and trained.isdisjoint(behind)
        if is_input and not flows_into(evidence.run, execution, evidence.graph):
            yield store


def _origin(evidence: ReuseEvidence, store: Store) -> Execution:
    """The statement that computed what is stored, which may have passed through variables."""
    while isinstance(name := assigned(store), ast.Name):
        execution = store.execution
        earlier = evidence.history.last_store(execution.frame.scope, name.id, execution.start)
        if earlier is None or assigned(earlier) is None:
            break
        store = earlier
    return store.execution


def _graphs(store: Store) -> list[Node]:
    if isinstance(store.value, Tensor):
        return [store.node] if store.node else []
    return [x.node for x in tensors_in(store.value, store.time) if x.node]


def _is_one_call(execution: Execution) -> bool:
    return isinstance(execution.expression, ast.Call)


def _stores(evidence: ReuseEvidence) -> list[Store]:
    """The assignments of the step that holds the later backward, outside the models."""
    later = evidence.backward.execution
    step = later.innermost_pass
    both = (x for x in later.outwards() if x.covers(evidence.earlier.time))
    start = min(node.time for node in evidence.behind)
    around = step if evidence.repeats else next((x for x in both if x.start < start), step)
    since = around.start if around else start
    homes = {*frames(later), *frames(evidence.first_use.execution)}
    return [
        store
        for store in evidence.trace.stores
        if since < store.time < evidence.backward.time and store.execution.frame in homes
        if isinstance(store.target, ast.Name | ast.Attribute | ast.Subscript)
    ]


def _is_data(evidence: ReuseEvidence, store: Store) -> bool:
    return flows_into(evidence.run, store.execution, evidence.lifetimes.reached_by)


def flows_into(run: Run, source: Execution, nodes: Collection[Node]) -> bool:
    """By way of variables, what that statement assigns goes into one that makes such a node."""
    times = [node.time for node in nodes if node.time > source.end]
    derived = _assigned(source.syntax)
    for execution in run.history.started(source.end, max(times, default=0)):
        statement = execution.syntax
        if execution.frame is not source.frame:
            continue
        if isinstance(statement, ast.For):
            targets = names.names_in(statement.target)
            is_derived = not derived.isdisjoint(names.names_in(statement.iter))
            derived = derived | targets if is_derived else derived - targets
        elif not hasattr(statement, "body"):
            read = names.names_read(statement)
            read |= {ast.unparse(each) for each in names.attributes(statement, ast.Load)}
            if not read & derived:
                derived -= names.writes(statement)
            elif any(map(execution.covers, times)):
                return True
            else:
                derived |= _assigned(statement)
    return False


def _assigned(statement: ast.AST) -> set[str]:
    return names.affected(statement) | set(map(ast.unparse, names.attributes(statement, ast.Store)))

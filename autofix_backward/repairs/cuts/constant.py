"""Ways to make a reused value a constant: at the model's output where possible, else at its use."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, takewhile

from autofix_backward.facts.containers import Seq, tensors_in
from autofix_backward.facts.events import Store, Update
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import LOSS, Backward, Node
from autofix_backward.queries.places import frames, locate, place_of, torch_name
from autofix_backward.queries.reuse import ReuseEvidence, above
from autofix_backward.repairs import insertion, weights
from autofix_backward.repairs.cuts import detach
from autofix_backward.repairs.repair import (
    Ignores,
    Obligation,
    Plans,
    Repair,
    cut_at,
    under_no_grad,
)
from autofix_backward.syntax.calls import callee, last_name
from autofix_backward.syntax.flow import header

_ADDING = ("add", "sub", "neg", "scale")
_CONSUMING = ("list", "tuple", "dict", "sum", "max", "min", "sorted")


def repairs(evidence: ReuseEvidence, meaning: str) -> Iterator[Repair]:
    yield from _repairs(evidence, meaning, [weights.untrained(evidence)])


def references(evidence: ReuseEvidence, is_shown: bool) -> Iterator[Repair]:
    """A reference is compared with a fresh result, and stays that of the old weights."""
    meaning = "it stays the old weights' result, and no gradient passes through it"
    claim = f"{evidence.name} is meant to stay the result of the old weights"
    owed = [Obligation(not evidence.owner_basis, claim), _leaves_every_term(evidence)]
    yield from _repairs(evidence, meaning, [*owed, Obligation(is_shown, claim)])


def _repairs(evidence: ReuseEvidence, meaning: str, owed: list[Obligation]) -> Iterator[Repair]:
    for plans in chain(_at_the_source(evidence), at_the_use(evidence, evidence.backward)):
        is_leaf = any(getattr(plan, "shape", None) == detach.LEAF for _, plan in plans)
        title = f"make {evidence.name} a {'new leaf' if is_leaf else 'constant'}"
        yield Repair(title, meaning, plans, owed, through(evidence, evidence.nodes))


def _leaves_every_term(evidence: ReuseEvidence) -> Obligation:
    """In each step, the first too, a reference only stands beside a result that learns."""
    is_void = False
    for backward in (each for each in evidence.backwards if each.site is evidence.backward.site):
        own = evidence.own_nodes(backward)
        learning = above({node for node in own if node.leaves}, own)
        terms = [root for _, root in backward.roots]
        for term in terms:
            is_scaled = term.operation in ("mul", "div") and len(term.parents) == 1
            if term not in learning:
                is_void |= not learning or term not in evidence.behind or term.operation == LOSS
            elif term.operation in _ADDING or is_scaled:
                terms += [parent for _, parent in term.parents if parent not in terms]
    return Obligation(not is_void, f"no term of the loss is meant to train through {evidence.name}")


def through(evidence: ReuseEvidence, nodes: Iterable[Node]) -> Ignores:
    """A reference is a constant from its first use."""
    places = set(map(place_of, nodes))
    return lambda each, node: each.site is evidence.backward.site and place_of(node) in places


def _at_the_source(evidence: ReuseEvidence) -> Iterator[Plans]:
    history, until = evidence.history, evidence.earlier.time
    stores = [
        store
        for store in evidence.trace.stores
        if store.time < until
        and any(each.node in evidence.behind for each in tensors_in(store.value, store.time))
    ]
    around = frames(evidence.backward.execution)
    listed = [s for s in stores if isinstance(s.holder, Seq) and _outlives(s, evidence)]
    yield from detach.at_stores(history, listed)
    if plans := _without_grad(evidence, stores):
        yield plans
    where_made = list(_where_made(evidence.nodes))
    if all(isinstance(x.execution.expression, ast.Yield) for x in evidence.nodes):
        yield from where_made  # What takes a generator's items may keep them, with their graphs.
    routes = map(evidence.route, evidence.uses(until))
    earlier = [[x.store for x in route if x.store and x.store.time < until] for route in routes]
    if all(earlier):
        near = [next((s for s in each if s.execution.frame in around), each[0]) for each in earlier]
        yield from detach.at_stores(history, near)
        yield from detach.at_stores(history, [each[-1] for each in earlier])
    yield from detach.at_stores(history, [x for x in stores if x.node in evidence.nodes])
    yield from where_made


def _where_made(nodes: Collection[Node]) -> Iterator[Plans]:
    """No expression stands for the result of `x += y`, or for the input that a class is lent."""
    if all(isinstance(each.site, ast.expr) for each in nodes):
        yield [cut_at(locate(each.execution, each.site), detach.DETACH) for each in nodes]


def _outlives(store: Store, evidence: ReuseEvidence) -> bool:
    """A rollout's list, not one that a model fills and returns."""
    frame = store.execution.frame
    if not frame.depth or frame in frames(evidence.backward.execution):
        return True
    made = (x.execution for x in evidence.trace.stores if x.value is store.holder)
    return not any(x.frame is frame and isinstance(x.expression, ast.List) for x in made)


def _without_grad(evidence: ReuseEvidence, stores: list[Store]) -> Plans:
    busy = [e.time for e in evidence.trace.events if isinstance(e, Backward | Update)]
    storing = {x.execution for x in stores if isinstance(x.execution.syntax, ast.Assign)}
    chosen: dict[ast.AST, Execution] = {}
    for node in evidence.behind:
        statements = (each for each in node.execution.outwards() if each in storing)
        around = [each for each in statements if not any(map(each.covers, busy))]
        if not around or not torch_name(around[-1]):
            return []
        chosen[around[-1].syntax] = around[-1]
    if any(_asks_for_the_mode(evidence, execution) for execution in chosen.values()):
        return []
    if any(map(_may_run_later, chosen)):
        return []
    plans: Plans = []
    done: set[ast.AST] = set()
    for execution in sorted(chosen.values(), key=lambda each: each.start):
        if execution.syntax not in done:
            block = insertion.siblings(evidence, execution)
            run = list(takewhile(lambda each: each.syntax in chosen, block))
            done.update(each.syntax for each in run)
            plans.append(under_no_grad(locate(execution), locate(run[-1])))
    return plans


def _may_run_later(statement: ast.AST) -> bool:
    """`cycle(net(x) for x in data)` computes its items outside any `with` around it."""
    nodes = list(ast.walk(statement))
    calls = (x for x in nodes if isinstance(x, ast.Call) and callee(x) in _CONSUMING)
    consumed = {argument for call in calls for argument in call.args}
    lazy = (x for x in nodes if isinstance(x, ast.GeneratorExp) or callee(x) == "map")
    return not consumed.issuperset(lazy)


def _asks_for_the_mode(evidence: ReuseEvidence, statement: Execution) -> bool:
    """Code that tests whether it is recorded may compute something else under `no_grad`."""
    inside = evidence.history.started(statement.start, statement.end + 1)
    nodes = (node for each in inside for node in header(each.syntax))
    return any(last_name(node) in ("is_grad_enabled", "requires_grad") for node in nodes)


def at_the_use(evidence: ReuseEvidence, backward: Backward) -> Iterator[Plans]:
    """Cuts every path from that backward's own nodes into the shared part."""
    others = {
        each
        for other in evidence.backwards
        if other.place != backward.place
        for node in evidence.own_nodes(other)
        for each in node.execution.outwards()
    }
    routes = []
    for use in evidence.taken_up_by(backward):
        mine = set(use.execution.outwards())
        route = evidence.route(use)
        routes.append([h for h in route if h.load.execution in mine - others] or route[:1])
    yield from detach.along(evidence.history, routes)
    yield from detach.along(evidence.history, [route[:1] for route in routes], detach.LEAF)

"""Where to cut a leak, and whether a number will do or a tensor is needed."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.containers import Container
from autofix_backward.facts.events import Load, Store
from autofix_backward.facts.graph import Tensor
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries.history import Hop
from autofix_backward.queries.mistakes.growth import Leak
from autofix_backward.queries.places import Location, is_same, locate, summands, total_of
from autofix_backward.queries.values.needs import Need
from autofix_backward.repairs.cuts import detach
from autofix_backward.repairs.cuts.cut_types import types_of
from autofix_backward.repairs.repair import Obligation, Plans, Repair, cut_at
from autofix_codemods.plans import One


def arrivals(leak: Leak) -> list[list[Hop]]:
    """For each term, its reads in the storing statement and in the calls that led there."""
    routes = [leak.run.history.route(tensor, time) for tensor, time in leak.terms]
    return [
        [hop for hop in route if _is_passed_on(hop.load, leak.store)]
        or [hop for hop in route[:1] if isinstance(hop.load.execution.expression, ast.Yield)]
        for route in routes
    ]


def _is_passed_on(load: Load, store: Store) -> bool:
    if load.execution not in store.execution.outwards() or load.value is store.holder:
        return False
    return load.execution is store.execution or not hasattr(load.execution.syntax, "body")


def repairs(leak: Leak, kept: Location) -> Iterator[Repair]:
    types = types_of(leak.paths or [leak.run])
    for cut in (detach.ITEM, detach.DETACH):
        starts = _cuts_of_first_values(leak, cut)
        for plans in (both for own in _cuts(leak, cut) for both in (own + starts, own)):
            is_item = any(getattr(plan, "shape", None) == detach.ITEM for _, plan in plans)
            if types.take_numbers(plans):
                yield Repair(
                    f"store {'a number' if is_item else 'a detached tensor'} in {kept.quoted}",
                    "the values are the same, and each step's graph is released",
                    types.fitted(plans),
                    [_is_only_recorded(leak, types.need_on(plans), kept)],
                )


def _is_only_recorded(leak: Leak, need: Need, kept: Location) -> Obligation:
    """A backward has freed its graph, so that none could use it; or else all its uses are seen."""
    is_freed = leak.backward is not None and not leak.backward.retains
    is_seen = need <= (Need.OUTSIDE if leak.run.start == MAIN else Need.TENSOR)
    return Obligation(is_freed or is_seen, f"nothing differentiates {kept.quoted} later")


def _cuts_of_first_values(leak: Leak, cut: One) -> Plans:
    """`smooth = loss if smooth is None else ...` holds one graph for ever."""
    history, store = leak.run.history, leak.store
    plans: Plans = []
    for each in history.stores(store.holder, store.key):
        if each.node in leak.run.lifetimes.reached_by and isinstance(each.value, Tensor):
            for hop in history.route(each.value, each.time)[:1]:
                if hop.load.execution is each.execution and not isinstance(each.target, ast.Call):
                    plans += detach.at_load(history, hop.load, cut) or ()
    return plans


def _cuts(leak: Leak, cut: One) -> Iterator[Plans]:
    store, history = leak.store, leak.run.history
    yield from detach.along(history, arrivals(leak), cut)
    statement = store.execution.syntax
    total = total_of(statement)
    if total:
        assert isinstance(statement, ast.Assign | ast.AugAssign)
        value = statement.value
        terms = [value] if isinstance(statement, ast.AugAssign) else summands(value)
        terms = [each for each in terms if not is_same(each, total)]
        shape = detach.shape_of(history, store.value, store.time, cut)
        if len(terms) == 1 and shape:
            yield [cut_at(locate(store.execution, terms[0]), shape)]
    if isinstance(statement, ast.Assign) and isinstance(store.holder, Tensor):
        yield [cut_at(locate(store.execution, statement.value), detach.DETACH)]
    elif cut == detach.DETACH or isinstance(store.holder, Container):
        if plans := detach.at_store(history, store, cut):
            yield plans
    yield from detach.along(history, [history.route(*term) for term in leak.terms], cut)

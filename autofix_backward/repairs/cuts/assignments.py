"""Cuts a carrier's graph by a statement of its own: `state = state.detach()`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from autofix_backward.facts.containers import Container, Seq, tensors_in
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.values import Value
from autofix_backward.queries.history import AccessPath, History, Hop, Slot, scopes
from autofix_backward.queries.places import Location
from autofix_backward.repairs.cuts.detach import DETACH, LEAF, shape_of
from autofix_backward.repairs.holders import unshadowed
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Plans
from autofix_backward.syntax.names import parameters, writes
from autofix_codemods.plans import (
    Anchor,
    CutVariable,
    Fields,
    Insert,
    One,
    Shape,
)


def by_statement(history: History, point: InsertionPoint, hops: Iterable[Hop]) -> Iterator[Plans]:
    """For each carrier: plain, and then as a new leaf."""
    carriers = {hop.slot for hop in hops}
    for cut in (DETACH, LEAF):
        plans: list[CutVariable] = []
        declared: Plans = []
        for holder, key in carriers:
            name = history.name(point.execution.frame, point.time, holder, key)
            if name is None and (declaration := _declared(history, point, Slot(holder, key))):
                name, declared = AccessPath(str(key)), [*declared, *declaration]
            value = history.held(holder, point.time).get(key)
            shape = shape_of(history, value, point.time, cut) if value else None
            if name is None or shape is None:
                return
            name = unshadowed(point, name)
            for target, part in _targets(history, name.text, value, shape, point.time):
                plans.append(CutVariable(point.anchor, target, part, name.each))
        plans.sort(key=lambda plan: plan.target)
        yield [*declared, *((point.execution.source, plan) for plan in dict.fromkeys(plans))]


def _targets(
    history: History, name: str, value: Value | None, shape: Shape, time: int
) -> list[tuple[str, Shape]]:
    """A container that is updated in place, and has other names, gets its entries assigned."""
    if not isinstance(value, Container) or not any(until > time for until, _ in value.past):
        return [(name, shape)]
    if len({(load.holder, load.key) for load in history.trace.loads if load.value is value}) < 2:
        return [(name, shape)]
    entries = value.entries_at(time)
    if value.open or (isinstance(value, Seq) and len(entries) > 2):
        return [(f"{name}[:]" if isinstance(value, Seq) else name, shape)]
    cut = getattr(shape, "part", DETACH)
    shapes = {
        key: shape_of(history, each, time, cut if isinstance(cut, One) else DETACH)
        for key, each in entries.items()
        if any(tensor.node for tensor in tensors_in(each, time))
    }
    return [(f"{name}[{key!r}]", part) for key, part in shapes.items() if part]


def _declared(history: History, point: InsertionPoint, slot: Slot) -> Plans:
    """Lets the function assign a tensor from outside it, which so far it only writes into."""
    frame, name = point.execution.frame, str(slot.key)
    function = frame.definition
    if not isinstance(function, ast.FunctionDef) or slot.holder not in {*scopes(frame.scope)}:
        return []
    value = history.held(slot.holder, point.time).get(name)
    is_local = name in parameters(function) or any(name in writes(x) for x in function.body)
    # Under another name, the old tensor would go on, and miss the graph of later writes.
    loads = [each for each in history.trace.loads if each.value is value]
    has_one_name = all(Slot(each.holder, each.key) == slot for each in loads)
    is_rebound = (
        len({x.target for x in history.stores(*slot) if isinstance(x.target, ast.Name)}) > 1
    )
    if is_local or is_rebound or not has_one_name or type(value) is not Tensor or value.base:
        return []
    kept = (each for each in history.trace.stores if not isinstance(each.holder, Tensor))
    if any(x.base is value for each in kept for x in tensors_in(each.value, each.time)):
        return []
    source = point.execution.source
    top = Anchor(Location(source, function.body[0]).range, "before")
    keyword = "global" if slot.holder is frame.module else "nonlocal"
    return [(source, Insert(top, f"{keyword} {name}"))]


def in_one_loop(plans: Plans) -> Plans:
    """Two plain cuts under the same `for` become one assignment."""
    merged: Plans = []
    for source, plan in plans:
        last = merged[-1][1] if merged else None
        if (
            isinstance(plan, CutVariable)
            and isinstance(last, CutVariable)
            and plan.each
            and (last.anchor, last.each, last.shape) == (plan.anchor, plan.each, plan.shape)
            and plan.shape == DETACH
        ):
            both = f"{last.target}, {plan.target}"
            merged[-1] = source, CutVariable(plan.anchor, both, Fields((DETACH, DETACH)), plan.each)
        else:
            merged.append((source, plan))
    return merged

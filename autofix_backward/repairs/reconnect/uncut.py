"""Lets the gradient through a cut, and proves that nothing else needed that cut."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from autofix_backward.facts.containers import Container
from autofix_backward.facts.graph import (
    ASKS,
    NUMBER,
    Computation,
    Unknown,
    ancestors,
)
from autofix_backward.findings import quoted
from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.queries import gaps
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import Severed, among, intended, is_explicit
from autofix_backward.queries.cut.modes import Region
from autofix_backward.queries.cut.revival import Revival
from autofix_backward.queries.cut.trail import TO_NUMBER, WRAPPING, weights_lost
from autofix_backward.queries.inplace.writers import is_within_forward, may_mix_dtypes
from autofix_backward.queries.places import Location, flow_in, frames, is_forward, locate, total_of
from autofix_backward.queries.run import Run
from autofix_backward.repairs.reconnect import expressions, intent, regions
from autofix_backward.repairs.repair import Plans, Repair, none_of, replacing
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.names import closure_readers
from autofix_backward.syntax.nesting import nesting_of
from autofix_codemods.plans import Declined


def repairs(found: Severed, paths: Sequence[Run], meaning: str) -> Iterator[Repair]:
    if not found.is_removable:
        return
    with suppress(Declined):
        repair = _repair(found, paths, intent.mistaken_cuts(found), meaning)
        yield repair.owing(*intent.obligations(found))


def _repair(
    found: Severed, paths: Sequence[Run], cuts: Sequence[Computation], meaning: str
) -> Repair:
    run, trail = found.run, found.trail
    route = trail.route(cuts)
    steps = list({each.site: each for each in route if is_explicit(each)}.values())
    plans = expressions.undone(trail, steps, route)
    titles = [_title(each) for each in steps]
    without_grad = [each for each in route if not each.grad_enabled]
    freed: dict[Region, Sequence[ast.stmt]] = {}
    for step in without_grad:
        around = modes.regions(step.execution)
        if not around:
            raise Declined("gradients are off for another reason")
        for region in (each for each in around if each not in freed):
            others = [x for x in run.trace.computations if x.lost and x not in route]
            freed[region] = regions.leaving(region, route, others)
            plans += regions.plans(region, freed[region])
            is_whole = len(freed[region]) == len(region.statement.body)
            titles.append(
                f"{'remove' if is_whole else 'move the forward out of'} {region.location.quoted}"
            )
    numbers, kept = _other_reads(found, route)
    users = [x for each in paths for x in Revival(each, found, route, freed).objections(paths)]
    obligations = [
        none_of(users, "does not need the value without its graph"),
        none_of(kept, "takes a tensor in place of a number"),
        none_of(
            _first_stages(found, without_grad),
            "is meant to learn, and is no fixed stage",
        ),
        none_of(_signs_of_inference(found, route, freed), "is meant for training too"),
        none_of(_casts(found, steps), "is not needed to change the dtype"),
    ]
    title = ", and ".join(dict.fromkeys(titles))
    return Repair(title, meaning, plans + numbers, obligations, remakes_leaves=True)


def _signs_of_inference(
    found: Severed, route: Sequence[Computation], freed: Mapping[Region, Sequence[ast.stmt]]
) -> list[Location]:
    """A block or helper that sets a module up, or gives probabilities, was written for that."""
    parts = {x for body in freed.values() for each in body for x in ast.walk(each)}
    helpers = {x for cut in found.removable for x in frames(cut.execution) if not is_forward(x)}
    helpers.difference_update(frames(found.backward.execution))
    signs = []
    for execution, call, receiver in found.run.trace.calls:
        if callee(call) == "eval" and is_module(receiver):
            is_sign = any(x.syntax in parts or x.frame in helpers for x in execution.outwards())
        else:
            is_statement = isinstance(execution.syntax, ast.Expr) and execution.syntax.value is call
            is_sign = is_statement and call in parts and is_module(receiver)
        if is_sign:
            signs.append(locate(execution, call))
    return signs + [
        locate(each.execution, each.site)
        for each in intent.steps_around(found, route)
        if each.operation in ("softmax", "sigmoid") and each.execution.frame in helpers
        if not is_within_forward(each) and isinstance(each.execution.syntax, ast.Return)
    ]


def _casts(found: Severed, steps: Sequence[Computation]) -> list[Location]:
    """These choose the dtype themselves, which matters to all but plain arithmetic."""
    has_numbers = any(each.operation in TO_NUMBER or each.listed for each in steps)
    return [
        locate(each.execution, each.site)
        for each in steps
        if each.operation in WRAPPING and not intent.is_only_summed(found, each)
        if callee(each.site) in ("Tensor", "new_tensor")
        or (has_numbers and callee(each.site) in WRAPPING)
        if may_mix_dtypes(found.run)
    ]


def _first_stages(found: Severed, without_grad: Sequence[Computation]) -> list[Location]:
    """A block that runs stepped weights in several statements may be meant for the first."""
    wanted = intended(found.run, found.backward)
    stages = {
        Location(region.source, statement): None
        for step in without_grad
        if among(weights_lost(step), wanted)
        for region in modes.regions(step.execution)
        if isinstance(region.statement, ast.With) and (statement := region.statement_of(step))
    }
    return list(stages)[:-1]


def _title(step: Computation) -> str:
    if step.operation == ASKS:
        return "drop the request for a gradient"
    name = callee(step.site)
    if step.operation in WRAPPING:
        return (
            f"use `torch.stack` for `{name}`" if step.listed else f"unwrap {quoted(f'{name}(...)')}"
        )
    if name == "float":
        return "remove `float(...)`"
    return f"remove `.{name}()`" if name else "remove `.data`"


def _other_reads(found: Severed, route: Sequence[Computation]) -> tuple[Plans, list[Location]]:
    """A variable that held a number will hold a tensor, so its other readers get the number."""
    run = found.run
    graph = ancestors(node for _, node in found.backward.roots)
    on_route = {each.execution.syntax for each in route}
    values = {each.result for each in route}
    on_route |= {x.execution.syntax for x in graph if not values.isdisjoint(x.operands)}
    numbers = {x for x in values if isinstance(x, Unknown) and x.origin is NUMBER}
    lists = {x.value for x in run.trace.loads if x.execution.syntax in on_route}
    on_route |= {x.execution.syntax for x in run.trace.stores if x.holder in lists}
    plans: Plans = []
    kept = [
        locate(each.execution, each.expression)
        for each in run.trace.loads
        if isinstance(each.value, Container) and each.execution.syntax not in on_route
        if not numbers.isdisjoint(gaps.within_reach(run, [each.value], each.time))
    ]
    takes_a_format = all(x.scalar for each in route for x, _ in each.lost)
    for store in (each for each in run.trace.stores if each.value in numbers):
        execution, statement = store.execution, store.execution.syntax
        if not isinstance(store.target, ast.Name) or not isinstance(statement, ast.stmt):
            if isinstance(store.target, ast.Attribute):
                kept.append(locate(execution, store.target))
            continue
        flow = flow_in(execution.frame)
        is_shared = store.holder is not execution.frame.scope
        if is_shared or closure_readers(flow.successors, store.target.id):
            kept.append(locate(execution, store.target))
        for reader, name in flow.reads_after(statement, store.target.id):
            parent = nesting_of(execution.source.tree).parents[name]
            is_formatted = isinstance(parent, ast.FormattedValue)
            if isinstance(reader, ast.Return) or reader in on_route:
                continue
            if not (takes_a_format and is_formatted):
                text = f"float({name.id})" if total_of(statement) else f"{name.id}.item()"
                plans.append(replacing(locate(execution, name), text))
    return list(dict.fromkeys(plans)), kept

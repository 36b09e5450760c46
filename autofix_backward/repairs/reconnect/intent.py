"""Whether a cut is the mistake, or may be meant: to make a target, a weight or a fixed stage."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence

from autofix_backward.facts.graph import (
    LOSS,
    Computation,
    Node,
    ancestors,
    in_order,
)
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import Severed, intended, is_explicit
from autofix_backward.queries.cut.trail import WRAPPING
from autofix_backward.queries.places import Location, flow_in, frames, is_forward, locate
from autofix_backward.repairs.repair import Obligation, none_of

_ADDING = WRAPPING | {"add", "sub", "sum", "stack", "cat"}
_ARITHMETIC = _ADDING | {"mean", "mul", "div", "neg"}
_ROUNDING = ("round", "floor", "ceil", "trunc", "sign")


def obligations(found: Severed) -> list[Obligation]:
    unused = [*_unused_results(found), *_unused_losses(found)]
    return [
        Obligation(is_one_cut(found), f"{found.location.quoted} is the cut that you did not mean"),
        Obligation(_is_training(found), "this backward is meant to run, and is in no evaluation"),
        none_of(unused, "is not what the loss was meant to use"),
        none_of(_roundings(found), "is meant to pass no gradient on"),
        none_of(_joins(found), "is meant to pass a gradient to all its operands"),
    ]


def mistaken_cuts(found: Severed) -> Sequence[Computation]:
    """All that can be removed; or the first, where another may make a target."""
    groups = _alike(found.removable)
    return groups[0] if _are_rivals(found, groups) else found.removable


def is_one_cut(found: Severed) -> bool:
    """There is no other that could be the mistake, while this one makes a target."""
    cuts = [each for each in found.cuts if each in found.trail.passable]
    is_only = cuts == found.removable and not _are_rivals(found, _alike(cuts))
    return is_only and _is_of_the_prediction(found)


def _is_of_the_prediction(found: Severed) -> bool:
    """A loss function says so, or nothing else in the loss comes from weights."""
    route = found.trail.route(found.removable)
    others = [each for each in found.trail.inputs if each not in route]
    if any(x.operation == LOSS for x in route) and found.trail.predictions >= set(found.removable):
        return True
    return not any(
        step.lost or step.operation == LOSS or any(x.leaf for x in step.operands) for step in others
    )


def _alike(cuts: Sequence[Computation]) -> list[list[Computation]]:
    """Those that one piece of code makes in one call of its function."""
    groups: dict[object, list[Computation]] = defaultdict(list)
    for cut in cuts:
        own: ast.AST = cut.execution.syntax
        if not is_explicit(cut) and (around := modes.regions(cut.execution)):
            own = around[0].statement_of(cut) or own
        execution = next(each for each in cut.execution.outwards() if each.syntax is own)
        site = cut.site if is_explicit(cut) else own
        groups[site, *(each.call for each in frames(execution))].append(cut)
    return list(groups.values())


def _are_rivals(found: Severed, groups: Sequence[Sequence[Computation]]) -> bool:
    """One of them may be a target. Parts of one sum, or a forward's layers, go together."""
    routes = [set(found.trail.route(each)) for each in groups]
    follows = all(
        any(x in route for x in group) for route, group in zip(routes, groups[1:], strict=False)
    )
    are_terms = all(x.scalar for group in groups for cut in group for x, _ in cut.lost)

    def is_join(step: Computation) -> bool:
        origins = {tuple(x in each for each in routes) for x in found.trail.inputs[step]}
        return sum(map(any, origins)) > 1

    joins = filter(is_join, set().union(*routes))
    return not (follows or (are_terms and all(x.operation in _ADDING for x in joins)))


def _graph_behind(found: Severed) -> set[Node]:
    return ancestors(node for cut in found.removable for _, node in cut.lost if node)


def steps_around(found: Severed, route: Sequence[Computation]) -> list[Node | Computation]:
    """Those behind the cuts, and then those after them."""
    return [*in_order(_graph_behind(found)), *route]


def _roundings(found: Severed) -> list[Location]:
    """Their gradient is zero, so the cut may be half of a straight-through estimator."""
    steps = steps_around(found, found.trail.route(found.removable))
    return [locate(x.execution, x.site) for x in steps if x.operation in _ROUNDING]


def _joins(found: Severed) -> list[Location]:
    """Where two ways from one cut join: one of them may make a target, a weight or a scale.

    The ways are known to be alike only as terms of a sum, or in a forward that has no cut.
    """
    origins: dict[Computation, set[Computation]] = {}
    joins = []
    for step in found.trail.route(found.removable):
        ways = [origins[x] for x in set(found.trail.inputs[step]) if x in origins]
        origins[step] = {step}.union(*ways)
        do_join = sum(map(len, ways)) >= len(origins[step])
        if do_join and not (_adds_terms(found, step) or _is_in_uncut_forward(found, step)):
            joins.append(locate(step.execution, step.site))
    return joins


def _adds_terms(found: Severed, step: Computation) -> bool:
    """`(-target + value) ** 2` is a difference."""
    if step.operation == "add":
        return step.result.scalar or is_only_summed(found, step)
    return step.operation in _ADDING - {"sub"}


def is_only_summed(found: Severed, step: Computation) -> bool:
    return all(each.operation in _ARITHMETIC for each in found.trail.route([step]))


def _is_in_uncut_forward(found: Severed, step: Computation) -> bool:
    """It was written for values with a graph, so it would detach its own targets."""
    forward = next((x for x in frames(step.execution) if is_forward(x)), None)
    for cut in found.removable:
        blocks = {each.statement for each in modes.regions(cut.execution)}
        around = (x for x in cut.execution.outwards() if x.syntax in blocks)
        if any(forward in frames(x) for x in ([cut.execution] if is_explicit(cut) else around)):
            return False
    return forward is not None


def _unused_losses(found: Severed) -> list[Location]:
    """This step's losses that keep their graph, and that no backward would reach."""
    run, behind = found.run, _graph_behind(found)
    since = min((each.time for each in behind), default=found.backward.time)
    return [
        locate(node.execution, node.site)
        for node in reversed(run.trace.nodes)
        if since < node.time < found.backward.time
        and node not in behind
        and node not in run.lifetimes.reached_by
        and any(each.operation == LOSS for each in ancestors([node]))
    ]


def _is_training(found: Severed) -> bool:
    """A backward with gradients off may itself be the mistake, unless nothing else trains."""
    run, backward = found.run, found.backward
    if not modes.regions(backward.execution):
        return True
    others = (each for each in run.lifetimes.backwards if each.place != backward.place)
    return intended(run, backward) is not None and not any(each.roots for each in others)


def _unused_results(found: Severed) -> list[Location]:
    """Variables with a graph that nothing reads."""
    return [
        locate(each.execution, each.target)
        for each in found.run.trace.stores
        if each.node and each.time < found.backward.time and isinstance(each.target, ast.Name)
        if isinstance(statement := each.execution.syntax, ast.Assign)
        and each.target in statement.targets
        and each.holder is each.execution.frame.scope
        and not flow_in(each.execution.frame).reads_after(statement, each.target.id)
    ]

"""Detaches a shared value in the one loss that does not train what made it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from autofix_backward.facts.containers import Seq, tensors_in
from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.executions import FOREVER
from autofix_backward.facts.graph import LOSS, Backward
from autofix_backward.queries import gaps
from autofix_backward.queries.effects import blocks, gradients
from autofix_backward.queries.places import Location, locate, unused_name
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.queries.run import Run
from autofix_backward.queries.values import roles
from autofix_backward.repairs.cuts import constant
from autofix_backward.repairs.repair import (
    Obligation,
    Plans,
    Repair,
    keeps_everything,
    none_of,
    replacing,
    unproved,
)
from autofix_codemods.plans import Cut, Range


def repairs(evidence: ReuseEvidence, non_owner: Backward, where: Location) -> Iterator[Repair]:
    meant = is_not_meant_to_train(evidence, non_owner, where)
    unobserved = _is_unobserved(evidence, non_owner, where)
    # Without this loss, the repaired program may give no reason to guess that these are models.
    guessed = {x.callee for x in evidence.behind if x.callee and not x.callee.is_model}
    for plans in chain(constant.at_the_use(evidence, non_owner), _all_but_own(evidence, non_owner)):
        yield Repair(
            f"detach {where.quoted} in this loss",
            "each loss trains only what its own optimizer updates",
            plans,
            [meant, unobserved, _spares_the_others(evidence, plans, where)],
            (lambda _, node: node.callee in guessed) if guessed else keeps_everything,
        )


def despite_the_step(evidence: ReuseEvidence, backward: Backward) -> Iterator[Repair]:
    """A step would apply that gradient. The loss must have other weights left to train."""
    own = evidence.lifetimes.leaves(evidence.own_nodes(backward))
    taken = {use.tensor for use in evidence.taken_up_by(backward)}  # Of several, some may learn.
    if not own or not own.isdisjoint(evidence.leaves) or len(taken) > 1:
        return
    where, shared = evidence.read_by(backward), {node.site for node in evidence.behind}
    call = backward_location(backward).quoted
    for plans in constant.at_the_use(evidence, backward):
        yield Repair(
            f"detach {where.quoted} in this loss",
            f"{call} does not train what made {where.quoted}",
            plans,
            [unproved(_is_not_meant(backward, where))],
            lambda each, node: each.site is backward.site and node.site in shared,
        )


def is_meant_to_train(evidence: ReuseEvidence, backward: Backward) -> Obligation:
    call, value = backward_location(backward).quoted, evidence.read_by(backward).quoted
    return unproved(f"{call} is meant to train what made {value} too")


def _all_but_own(evidence: ReuseEvidence, backward: Backward) -> Iterator[Plans]:
    """In pass `i`, agent `i` trains on a list of all the agents' outputs."""
    loop = backward.execution.innermost_pass
    target = getattr(loop.syntax, "target", None) if loop else None
    index = target.elts[0] if isinstance(target, ast.Tuple) else target
    hop = evidence.carrier(evidence.first_use, evidence.earlier.time)
    if isinstance(index, ast.Name) and hop and isinstance(hop.load.value, Seq):
        read = hop.location
        item, other = unused_name(read.source, "t", "item"), unused_name(read.source, "j", "k")
        others = f"{item} if {other} == {index.id} else {item}.detach()"
        yield [replacing(read, f"[{others} for {other}, {item} in enumerate({read.text})]")]


def is_not_meant_to_train(
    evidence: ReuseEvidence, non_owner: Backward, where: Location
) -> Obligation:
    """The gradient that it leaves there is thrown away, or is plainly a stray one."""
    names = {leaf.name for leaf in evidence.leaves}
    # One call may serve several optimizers in turn. Each turn keeps the gradient that is its own.
    turns = (each for each in evidence.backwards if each.place == non_owner.place)
    takes_turns = len({frozenset(evidence.ownership.seen_owner(each)) for each in turns}) > 1
    is_kept = False
    for run in evidence.paths:
        lifetimes = run.lifetimes
        for each in lifetimes.backwards:
            if each.place == non_owner.place:
                behind = {x for x in lifetimes.leaves(lifetimes.executed[each]) if x.name in names}
                behind -= lifetimes.ownership.seen_owner(each) if takes_turns else set()
                is_kept |= lifetimes.ownership.is_used(each, behind, blocks.goes_with)
    is_harmless = not is_kept or _is_stray(evidence, non_owner)
    is_proved = is_harmless and not _may_be_stepped_unseen(evidence, non_owner)
    return Obligation(is_proved, _is_not_meant(non_owner, where))


def _is_not_meant(backward: Backward, where: Location) -> str:
    call = backward_location(backward).quoted
    return f"{call} is not meant to train what made {where.quoted} too"


def _may_be_stepped_unseen(evidence: ReuseEvidence, non_owner: Backward) -> bool:
    """An unread call is given the optimizer of those weights while they hold that gradient."""
    optimizers = {each.optimizer for each in evidence.updates_of(evidence.leaves)}
    events = evidence.trace.events
    later = (e.time for e in events if isinstance(e, Backward | Update) and e.time > non_owner.time)
    found = gaps.reaching(evidence.run, filter(None, optimizers), non_owner.time, next(later, 0))
    forwards = {node.site for node in evidence.trace.nodes}
    return any(isinstance(gap.site, ast.Call) and gap.site not in forwards for gap in found)


def _is_unobserved(evidence: ReuseEvidence, non_owner: Backward, where: Location) -> Obligation:
    """Even a gradient that no step applies is seen by a hook, and counts in a norm."""
    found = gradients.hooks(evidence.paths) or list(_clippings(evidence, non_owner))
    return none_of(found, f"does not need this loss's gradient of {where.quoted}")


def _clippings(evidence: ReuseEvidence, non_owner: Backward) -> Iterator[Location]:
    """Those that get the weights behind the shared value while they hold that gradient."""
    run = evidence.run
    clears = run.history.events(Zeroing, non_owner.time)
    ends = (each.time for each in clears if evidence.leaves <= set(each.leaves or ()))
    later = (each.time for each in evidence.lifetimes.backwards if each.time > non_owner.time)
    until = min(next(ends, FOREVER), next(later, FOREVER))
    for touch in gradients.touches(run, evidence.leaves, non_owner.execution.end, until):
        if gradients.is_clip(evidence.paths, touch.syntax):
            given = gradients.values_named(run, touch.execution, touch.syntax)
            if evidence.leaves & gaps.leaves_within(run, given, touch.execution.end):
                yield touch.place


def _is_stray(evidence: ReuseEvidence, non_owner: Backward) -> bool:
    """The loss takes the value as an advantage, or as a sample to tell from real ones.

    In any other role, even as a criterion's second side, it may be meant to learn from it.
    """
    meetings = roles.as_a_reference(evidence, non_owner)
    is_advantage = bool(meetings) and all(each.operation != LOSS for each in meetings)
    return is_advantage or roles.is_a_sample(evidence, non_owner)


def _spares_the_others(evidence: ReuseEvidence, plans: Plans, where: Location) -> Obligation:
    """On no path does a backward reach what it trains through a read that is cut."""
    cuts = {(source.path, plan.expression) for source, plan in plans if isinstance(plan, Cut)}
    harmed = [backward_location(each) for run in evidence.paths for each in _needing(run, cuts)]
    return none_of(harmed, f"does not need the graph of {where.quoted} there")


def _needing(run: Run, cuts: set[tuple[Path, Range]]) -> Iterator[Backward]:
    lifetimes, is_cut = run.lifetimes, {}
    for load in run.trace.loads:
        if load.expression not in is_cut:
            read = locate(load.execution, load.expression)
            is_cut[load.expression] = (read.source.path, read.range) in cuts
    loads = [load for load in run.trace.loads if is_cut[load.expression]]
    cut = {tensor for load in loads for tensor in tensors_in(load.value, load.time)}
    for backward, nodes in lifetimes.executed.items():
        served = lifetimes.ownership.seen_owner(backward)
        for node in nodes:
            for tensor, parent in node.parents:
                if tensor in cut and served & lifetimes.leaves(lifetimes.behind([parent])):
                    route = run.history.route(tensor, node.time)
                    if any(is_cut[hop.load.expression] for hop in route):
                        yield backward

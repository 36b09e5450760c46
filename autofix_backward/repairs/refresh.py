"""Gives a backward a fresh forward, or keeps the old result as a constant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from autofix_backward.facts.graph import LAYER
from autofix_backward.queries.mistakes import sharing
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values import roles
from autofix_backward.queries.values.same_forward import comparison
from autofix_backward.repairs.backwards import reorder, together
from autofix_backward.repairs.cuts import constant
from autofix_backward.repairs.forwards import caches, recompute
from autofix_backward.repairs.forwards.recompute import Recomputation
from autofix_backward.repairs.repair import Repair, unproved
from autofix_codemods.plans import Repeat

_CURRENT = "the gradient is that of the current weights"
_SIDE_EFFECTS = "; BatchNorm and dropout run again"


def _repairs(
    evidence: ReuseEvidence, found: Iterable[Recomputation], purpose: str, meaning: str
) -> Iterator[Repair]:
    for how, plans, obligations in found:
        if how == "existing":
            title, effect = f"use the fresh result in place of {evidence.name}", meaning
        else:
            title, effect = f"compute {evidence.name} {purpose}", meaning + _SIDE_EFFECTS
        yield Repair(
            title,
            effect,
            plans,
            [*obligations, together.counts_once(evidence), together.all_train(evidence)],
        )


def recomputes(evidence: ReuseEvidence, made_before: int | None = None) -> Iterator[Repair]:
    changes = {
        leaf: [u.time for u in updates if node.time < u.time < evidence.backward.time]
        for node in evidence.behind
        for leaf in node.leaves
        if (updates := evidence.ownership.updates.get(leaf))
    }
    changed = {leaf for leaf, times in changes.items() if times}
    since = max([evidence.earlier.time, *(time for times in changes.values() for time in times)])
    found = recompute.recomputations(evidence, changed or evidence.leaves, since, made_before)
    yield from _repairs(evidence, found, "again for this backward", _CURRENT)


def own_passes(evidence: ReuseEvidence) -> Iterator[Repair]:
    """The later loss gets a forward of its own, whether or not an update lies in between."""
    if evidence.update:
        yield from recomputes(evidence)
        return
    passed = evidence.lifetimes.leaves(evidence.nodes) or evidence.leaves
    found = recompute.recomputations(evidence, passed, evidence.earlier.time)
    meaning = "each loss differentiates its own forward"
    yield from _repairs(evidence, found, "again for this loss", meaning)


def meanings(evidence: ReuseEvidence, fresh: Iterator[Repair]) -> list[Iterator[Repair]]:
    """An old result may be a fixed target or anchor, unless it is shown to learn from this loss."""
    compared = comparison(evidence)
    is_forward = any(node.operation == LAYER for node in evidence.behind)
    guides = roles.guides(evidence, evidence.backward) if is_forward else []
    is_copy = roles.is_overwritten(evidence)
    if not (compared.may_be_fixed or guides or is_copy):
        return [fresh]
    both = [following(evidence, fresh), constant.references(evidence, is_shown=False)]
    is_target = not compared.may_be_fixed and any(map(roles.is_a_target_at, guides))
    # Computed again from the same inputs, it would only be compared with itself.
    return both[::-1] if compared.has_same_inputs or is_target or (is_copy and guides) else both


def following(evidence: ReuseEvidence, repairs: Iterable[Repair]) -> Iterator[Repair]:
    follows = unproved(f"{evidence.name} is meant to follow the weights, and to train them")
    return (repair.owing(follows) for repair in repairs)


def after_the_update(evidence: ReuseEvidence) -> Iterator[Repair]:
    for how, plans, obligations in recompute.below_the_update(evidence):
        if how == "move":
            title, effect = f"move {evidence.made_at.quoted} below the update", ""
        else:
            title, effect = f"compute {evidence.name} again after the update", _SIDE_EFFECTS
        yield Repair(title, _CURRENT + effect, plans, obligations)


def is_cached(evidence: ReuseEvidence) -> bool:
    is_kept = caches.guard_of(evidence) or sharing.caching_decorator(evidence)
    return bool(is_kept) or sharing.is_left_by_later_calls(evidence)


def with_fewest_forwards(evidence: ReuseEvidence, recomputes: Iterable[Repair]) -> Iterator[Repair]:
    """A forward is copied only if it cannot be moved, nor both backwards come before the steps."""
    copies: list[Repair] = []
    for repair in recomputes:
        if all(isinstance(plan, Repeat) and plan.move for _, plan in repair.plans) and not copies:
            yield repair
        else:
            copies.append(repair)
    yield from reorder.repairs(evidence)
    yield from copies
